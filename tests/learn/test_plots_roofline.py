"""The roofline and the drawings of chapter 9 show the numbers that they were given."""

import pytest

from nanoinfer import LLM, SamplingParams
from nanoinfer.bench.roofline import Cost, Limits, Timing, step_timing
from nanoinfer.learn.plots import roofline as plots
from nanoinfer.learn.plots.roofline import roofline, trace_roofline
from nanoinfer.learn.plots.tiles import packing_diagram, tile_diagram
from nanoinfer.plugins.tracing.trace import Trace

LIMITS = Limits(operations_a_second=200e9, bytes_a_second=20e9)


def drawn(picture):
    """Render a picture, and return the points of each named line."""
    assert picture._repr_png_()[0].startswith(b"\x89PNG")
    return {line.get_label(): line.get_xydata().tolist() for line in picture.axes[0].lines}


def numbers_in(axes):
    return [int(text.get_text()) for text in axes.texts if text.get_text().isdigit()]


@pytest.fixture(scope="module")
def trace(tiny_model):
    """A run with chunks that need no logits, mixed steps, forks and preemption."""
    llm = LLM(tiny_model, kernels="reference", block_size=4, num_blocks=9, max_num_batched_tokens=8)
    params = SamplingParams(n=2, max_tokens=12, ignore_eos=True, seed=0)
    with llm.observe(Trace()) as trace:
        llm.generate(["a prompt of some length", "short", "another"], params, use_tqdm=False)
    assert any(step.preempted for step in trace.steps)
    return trace


def test_the_roof_rises_with_the_bandwidth_and_is_flat_from_the_ridge_on():
    (left, low), corner, (_, high) = next(iter(drawn(roofline(LIMITS, {}, title="")).values()))
    assert (low / left, corner, high) == (pytest.approx(20), [10, 200], 200)


def test_a_dot_lies_at_its_intensity_and_its_speed():
    timings = [Timing(Cost(10**9, 2 * 10**9), 0.25), Timing(Cost(8 * 10**9, 10**9), 0.5)]
    picture = roofline(LIMITS, {"ours": timings}, title="", rows=[1, 16])
    assert drawn(picture)["ours"] == [[0.5, 4], [8, 16]]
    (top,) = picture.axes[0].child_axes
    ticks = [(label.get_position()[0], label.get_text()) for label in top.get_xticklabels()]
    assert ticks == [(0.5, "1"), (8, "16")]


def test_dots_far_from_the_roof_are_still_in_the_picture():
    timings = [Timing(Cost(1000, 10**6), 1), Timing(Cost(10**13, 10**9), 1)]
    picture = roofline(LIMITS, {"odd": timings}, title="")
    assert all(picture.axes[0].viewLim.contains(*dot) for dot in drawn(picture)["odd"])


def test_every_step_of_a_run_is_one_dot(trace):
    lines = drawn(trace_roofline(trace, LIMITS))
    dots = [dot for kind in ("decode", "prefill", "prefill and decode") for dot in lines[kind]]
    timings = [step_timing(step) for step in trace.steps]
    assert sorted(dots) == sorted([t.cost.intensity, t.operations_a_second / 1e9] for t in timings)
    decodes = [step for step in trace.steps if {work.kind for work in step.batch} == {"decode"}]
    assert len(lines["decode"]) == len(decodes)


def test_a_saved_trace_gives_the_same_picture(trace, tmp_path):
    trace.save(tmp_path / "run.json")
    loaded = Trace.load(tmp_path / "run.json")
    assert drawn(trace_roofline(loaded, LIMITS)) == drawn(trace_roofline(trace, LIMITS))


def test_one_step_is_enough_and_with_no_limits_they_are_measured(trace, monkeypatch):
    monkeypatch.setattr(plots, "measure_limits", lambda: LIMITS)
    picture = trace_roofline(Trace(trace.steps[:1]))
    assert [10, 200] in next(iter(drawn(picture).values()))
    assert numbers_in(picture.axes[0]) == [8], "the dot is labelled with its tokens"


def test_what_is_not_a_run_is_refused_with_the_way_to_get_one():
    with pytest.raises(ValueError, match=r"empty.*observe"):
        trace_roofline(Trace(), LIMITS)
    with pytest.raises(ValueError, match=r"Trace\.load"):
        trace_roofline("run.json", LIMITS)


def test_packing_makes_neighbouring_outputs_neighbours_in_memory():
    before, after = packing_diagram(inputs=2, panels=2, panel_width=2).axes
    assert numbers_in(before) == [0, 2, 4, 6, 1, 3, 5, 7]
    assert numbers_in(after) == [0, 1, 4, 5, 2, 3, 6, 7]


def test_the_tiles_sums_grow_into_the_product():
    first, second = tile_diagram(x=[[1, 2], [3, 4]], panel=[[5, 6], [7, 8]]).axes
    assert numbers_in(first)[-4:] == [5, 6, 15, 18]
    assert numbers_in(second)[-4:] == [19, 22, 43, 50]
