"""Running several real engines on one time axis, although they run one after the other.

Each engine's clock starts at 0, and counts the time of its own steps. Requests arrive at given
times on that clock. So a request can reach one engine at the time when it left another:

    prefill replica    . . . |b: prefill      |
    decode replica     |a|a|a|a|a|a|a|a|a|a|a|a|a b|a b|
"""

from collections import deque
from collections.abc import Mapping

from nanoinfer.engine.engine import Engine
from nanoinfer.learn.traffic import Arrival, Run, add, renamed
from nanoinfer.plugins.tracing.recorder import recorder_of
from nanoinfer.plugins.tracing.step import Phase, Step


def play_at(engine: Engine, script: Mapping[str, Arrival], times: Mapping[str, float]) -> Run:
    """Step an idle engine through a script, in which each request arrives at its time in seconds.

    A request joins the first step that starts at or after its time. `Arrival.step` is not used.
    Time in which the engine has no request appears in the trace as a step with an empty batch.
    """
    if engine.groups or any("." in name for name in script) or times.keys() != script.keys():
        raise ValueError(
            "play_at needs an engine with no requests, names without a full stop, "
            "and one time for each name in the script."
        )
    run, due = Run(), deque(sorted(script, key=times.__getitem__))
    names: dict[str, str] = {}
    recorder = recorder_of(engine)
    recorder.observers.append(lambda step: run.record(renamed(step, names), times))
    try:
        while due or engine.groups:
            if not engine.groups and times[due[0]] > run.seconds:
                idle = Phase("idle", run.seconds, times[due[0]] - run.seconds, memory=0)
                step = Step(len(run.trace.steps), recorder.setup, phases=[idle])
                step.cached_blocks = list(engine.scheduler.allocator.cached)
                run.trace(step)
                run.seconds = times[due[0]]
            while due and times[due[0]] <= run.seconds:
                name = due.popleft()
                names[str(add(engine, script[name]))] = name
            engine.step()
            recorder.publish()
    finally:
        recorder.observers.pop()
    return run
