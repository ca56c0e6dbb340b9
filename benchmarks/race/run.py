"""One model in one format: every engine is loaded, and they take turns at each workload.

A peer that fails is recorded with the reason, and the race goes on without it in that cell.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from benchmarks.race.baselines import IK, OURS
from benchmarks.race.cost import Sizes, cost_per_token
from benchmarks.race.results import Cell, Entry
from benchmarks.race.work_folder import WorkFolder
from benchmarks.race.worker import EngineFailed, Worker
from benchmarks.race.workloads import (
    WARM_UP,
    WORKLOADS,
    Request,
    Run,
    StoppedEarly,
    cells_of,
    check_lengths,
    draw_requests,
    tokens_per_second,
)
from nanoinfer.bench.machine import memory_bandwidth, multiply_add_rate


@contextmanager
def excusing(entry: Entry, workload: str | None = None) -> Iterator[None]:
    """If a peer fails in here, record why it misses that workload, or with none, all of them."""
    try:
        yield
    except (EngineFailed, StoppedEarly) as failure:
        if entry.engine == OURS:
            raise
        print(f"{failure}\nThe race goes on without {entry.engine} there.", file=sys.stderr)
        if workload:
            entry.gaps[workload] = failure.reason
        else:
            entry.absent = failure.reason


def run_model(
    work_folder: WorkFolder, entries: list[Entry], rounds: dict[str, int]
) -> Iterator[list[Cell]]:
    """Run each workload for its number of rounds. Yield the cells so far, after each run of all."""
    model, bits, cells, workers = entries[0].model, entries[0].bits, {}, {}
    with ExitStack() as stack:

        def load_those_not_running(entries: list[Entry]) -> None:
            for entry in entries:
                if entry.engine not in workers or workers[entry.engine].has_ended():
                    with excusing(entry):
                        settings = entry.settings["load"]
                        worker = stack.enter_context(
                            work_folder.load(entry.engine, model, settings)
                        )
                        worker.call("generate", draw_requests(WARM_UP, "warm-up"), settings)
                        workers[entry.engine] = worker

        load_those_not_running([e for e in entries if any(map(e.takes_part_in, rounds))])
        sizes = Sizes(**workers[OURS].call("sizes")) if OURS in workers else None
        for number in range(max(rounds.values())):
            limits = {"operations": multiply_add_rate(), "bytes": memory_bandwidth()}
            for workload in (name for name in rounds if number < rounds[name]):
                load_those_not_running([e for e in entries if e.takes_part_in(workload)])
                requests = draw_requests(WORKLOADS[workload], (workload, number))
                runs, bandwidth = take_turns(entries, workers, workload, requests, first=number)
                for name, phase in cells_of(workload).items():
                    cell = cells.setdefault(name, Cell(model, bits, name))
                    cell.cost = cost_per_token(phase, requests, sizes) if sizes else {}
                    rates = {e: tokens_per_second(phase, requests, runs[e]) for e in runs}
                    cell.add_round(rates, limits | {"bytes": bandwidth or limits["bytes"]})
                    latest = ", ".join(f"{engine} {rate:.1f}" for engine, rate in rates.items())
                    print(f"{model}, {bits}, {name}: {latest}", file=sys.stderr)
                yield [cell for cell in cells.values() if cell.rates]


def take_turns(
    entries: list[Entry],
    workers: dict[str, Worker],
    workload: str,
    requests: list[Request],
    first: int,
) -> tuple[dict[str, Run], float | None]:
    """Return the run of each engine that finishes, in the entries' order. Record their memory.

    A shared machine's bandwidth changes within a minute. So for a decode at batch 1, which is
    judged by it, also return the bandwidth as it was just after nanoinfer's run.
    """
    is_one_decode, bandwidth = len(requests) == 1 and "decode" in WORKLOADS[workload].phases, None
    present, runs = [entry for entry in entries if entry.takes_part_in(workload)], {}
    for turn in range(len(present)):
        entry = present[(first + turn) % len(present)]
        with excusing(entry, workload):
            worker = workers[entry.engine]
            run = worker.run(workload, requests, entry.settings[workload])
            check_lengths(requests, run)
            entry.peak_memory = max(entry.peak_memory or 0, worker.call("peak_memory"))
            runs[entry.engine] = run
        if is_one_decode and entry.engine == OURS:
            bandwidth = memory_bandwidth()
    if entries[0].bits == 32:
        check_answers({engine: run for engine, run in runs.items() if not engine.startswith(IK)})
    return {e.engine: runs[e.engine] for e in present if e.engine in runs}, bandwidth


def check_answers(runs: dict[str, Run]) -> None:
    """In float32 all engines choose the same tokens, except at rare ties. Report any others."""
    for engine, run in list(runs.items())[1:]:
        first, expected = next(iter(runs.items()))
        if differing := sum(a != b for a, b in zip(expected.outputs, run.outputs, strict=True)):
            print(
                f"{first} and {engine} differ in {differing} of {len(run.outputs)} answers.",
                file=sys.stderr,
            )
