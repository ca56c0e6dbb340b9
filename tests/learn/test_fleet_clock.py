"""Requests that arrive at times, so that two engines can be drawn on one time axis."""

from itertools import accumulate

import pytest

from nanoinfer import LLM
from nanoinfer.learn.fleet.clock import play_at
from nanoinfer.learn.plots.frames import frame
from nanoinfer.learn.plots.step_map import blocks_of, kind_of
from nanoinfer.learn.plots.timeline import timeline
from nanoinfer.learn.traffic import Arrival, new_engine, play

SCRIPT = {"a": Arrival("ab", 6), "b": Arrival("cd", 2)}


@pytest.fixture
def llm(tiny_model):
    return LLM(tiny_model, device="cpu", num_blocks=16, block_size=4)


def first_step_of(name, run):
    """Return the index of a request's first step, and the time at which that step starts."""
    starts = [0, *accumulate(step.seconds for step in run.trace.steps)]
    index = next(i for i, step in enumerate(run.trace.steps) if name in step.block_tables)
    return index, starts[index]


def test_a_request_that_arrives_during_a_step_joins_the_next(llm):
    run = play_at(new_engine(llm), SCRIPT, {"a": 0, "b": 1e-9})
    assert first_step_of("b", run)[0] == 1
    assert run.tokens == play(new_engine(llm), SCRIPT).tokens


def test_an_idle_engine_waits_for_the_next_request_and_the_timeline_shows_the_wait(llm):
    run = play_at(new_engine(llm), SCRIPT, {"b": 1000, "a": 0})
    assert first_step_of("b", run) == (7, pytest.approx(1000)), "six steps of a, and the idle time"
    assert run.first_token_ms("b") == pytest.approx(1000 * run.trace.steps[7].seconds, abs=1e-3)
    [axes] = timeline(run.trace).axes
    assert axes.get_xlim() == pytest.approx((0, run.seconds))


def test_an_idle_step_is_drawn_with_the_blocks_that_are_still_cached(llm):
    run = play_at(new_engine(llm), SCRIPT, {"a": 0, "b": 1000})
    [idle] = [step for step in run.trace.steps if not step.batch]
    assert "blocks in use 0 of 16" in frame(idle)
    assert [kind_of(block) for block in blocks_of(idle)].count("cached") == 1, "a filled one block"


def test_every_request_needs_a_time(llm):
    with pytest.raises(ValueError, match="one time for each name"):
        play_at(new_engine(llm), SCRIPT, {"a": 0})
