"""Playing scripted traffic to an engine, for the chapters' experiments.

    script = {"a": Arrival("Hello", max_tokens=8), "b": Arrival("The sea", max_tokens=4, step=3)}
    run = play(new_engine(llm, max_num_seqs=2), script)

Requests arrive at given steps, not at given times, so that a run takes the same course on every
machine. Its trace calls them by their names in the script.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple

from nanoinfer.api.llm import LLM
from nanoinfer.engine.engine import Engine
from nanoinfer.plugins.tracing.recorder import recorder_of
from nanoinfer.plugins.tracing.step import Step
from nanoinfer.plugins.tracing.trace import Trace
from nanoinfer.sampling.params import SamplingParams


class Arrival(NamedTuple):
    """One request of a script. It is sampled with a fixed seed, and gets exactly `max_tokens`."""

    prompt: str | Sequence[int]
    max_tokens: int
    step: int = 0  # it arrives just before this step
    n: int = 1  # the samples of "a" are called "a", "a.1", "a.2" and so on


@dataclass
class Run:
    """The results of a script. The dicts have an entry for each request."""

    trace: Trace = field(default_factory=Trace)
    seconds: float = 0  # the total time of the steps
    tokens: dict[str, list[int]] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)
    token_times: dict[str, list[float]] = field(default_factory=dict)  # seconds since it arrived

    @property
    def tokens_a_second(self) -> float:
        return sum(map(len, self.tokens.values())) / self.seconds

    @property
    def num_computed(self) -> int:
        """How many tokens went through the model."""
        return sum(work.num_tokens for step in self.trace.steps for work in step.batch)

    def first_token_ms(self, name: str) -> float:
        return 1000 * self.token_times[name][0]

    def gaps_ms(self, name: str) -> list[float]:
        """Return how long a request waited for each token after its first."""
        return [1000 * (late - early) for early, late in pairwise(self.token_times[name])]

    def record(self, step: Step, arrival_times: Mapping[str, float]) -> None:
        self.trace(step)
        self.seconds += step.seconds
        for name, token_ids in step.new_token_ids.items():
            self.tokens.setdefault(name, []).extend(token_ids)
            self.texts[name] = self.texts.get(name, "") + step.new_text[name]
            waited = self.seconds - arrival_times[name.partition(".")[0]]
            self.token_times.setdefault(name, []).extend([waited] * len(token_ids))


def new_engine(llm: LLM, **limits: Any) -> Engine:
    """Return an empty engine on the weights of `llm`, with its limits except for those given."""
    engine = llm.engine
    return Engine(engine.runner.model, engine.tokenizer, replace(engine.config, **limits))


def play(engine: Engine, script: Mapping[str, Arrival]) -> Run:
    """Step an idle engine through a script. Steps with no requests are not recorded."""
    if engine.groups or any("." in name for name in script):
        raise ValueError("play needs an engine with no requests, and names without a full stop.")
    run, clock = Run(), 0
    due = deque(sorted(script, key=lambda name: script[name].step))
    names: dict[str, str] = {}
    arrival_times: dict[str, float] = {}
    recorder_of(engine).observers.append(
        lambda step: run.record(renamed(step, names), arrival_times)
    )
    try:
        while due or engine.groups:
            while due and script[due[0]].step <= clock:
                name = due.popleft()
                names[str(add(engine, script[name]))], arrival_times[name] = name, run.seconds
            engine.step()
            recorder_of(engine).publish()
            clock += 1
    finally:
        recorder_of(engine).observers.pop()
    return run


def add(engine: Engine, arrival: Arrival) -> int:
    """Queue a request, and return the number that the engine gives it."""
    prompt, max_tokens, _, n = arrival
    ids = engine.tokenizer.encode(prompt) if isinstance(prompt, str) else list(prompt)
    if not ids:
        raise ValueError("An Arrival needs a prompt of at least one token.")
    params = SamplingParams(n=n, max_tokens=max_tokens, top_k=20, seed=1, ignore_eos=True)
    return engine.add(ids, params).number


def renamed(step: Step, names: Mapping[str, str]) -> Step:
    """Return a step in which, if `names` is {"7": "a"}, request "7.1" is called "a.1"."""

    def name(request_id: str) -> str:
        number, dot, sample = request_id.partition(".")
        return names[number] + dot + sample

    changes: dict[str, Any] = {
        "batch": [replace(work, request_id=name(work.request_id)) for work in step.batch],
        "waiting": list(map(name, step.waiting)),
        "preempted": list(map(name, step.preempted)),
    }
    outcomes = "drafts", "num_accepted", "new_tokens", "new_text", "finished"
    for part in "block_tables", "num_computed", *outcomes:
        changes[part] = {name(key): value for key, value in getattr(step, part).items()}
    return replace(step, **changes)
