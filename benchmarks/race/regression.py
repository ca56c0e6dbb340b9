"""Race this checkout against another one, cell by cell, to see whether a change has cost speed.

git worktree add ../before COMMIT
python -m benchmarks.race.regression ../before
"""

import argparse
import os
import statistics
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.race.baselines import BASELINES, FORMATS, OURS, Format, read_format
from benchmarks.race.engines import engine_options
from benchmarks.race.schedule import ALL_MODELS, IMPOSSIBLE, SMALL_MODELS, UP_TO_896
from benchmarks.race.work_folder import WorkFolder
from benchmarks.race.worker import ROOT, Worker
from benchmarks.race.workloads import WARM_UP, WORKLOADS, cells_of, draw_requests, tokens_per_second
from nanoinfer.bench.machine import describe_machine


def speed_ratios(workers: list[Worker], workload: str, number: int) -> list[float]:
    """Run the same requests on both, in alternating order. Return our rates over the other's."""
    requests, rates = draw_requests(WORKLOADS[workload], (workload, number)), {}
    for worker in workers[:: -1 if number % 2 else 1]:
        run = worker.run(workload, requests, {})
        rates[worker] = [tokens_per_second(p, requests, run) for p in WORKLOADS[workload].phases]
    return [a / b for a, b in zip(rates[workers[0]], rates[workers[1]], strict=True)]


def compare(arguments: argparse.Namespace, model: str, bits: Format) -> list[float]:
    """Return the median ratio of each cell, or NaN for one that the model cannot run."""
    settings, threads = BASELINES[OURS].settings(bits), len(os.sched_getaffinity(0))
    folder, medians = WorkFolder(arguments.home).files(OURS, model, settings), []
    with ExitStack() as stack:
        logs, workers = Path(stack.enter_context(tempfile.TemporaryDirectory())), []
        for i, root in enumerate([ROOT, arguments.other]):
            worker = Worker(Path(sys.executable), OURS, {}, logs / f"{i}.log", root)
            workers.append(stack.enter_context(worker))
            worker.call("load", folder, engine_options(settings), threads)
            worker.call("generate", draw_requests(WARM_UP, "warm-up"), {})
        for workload in arguments.workloads:
            if (model, workload) in IMPOSSIBLE:
                medians += [float("nan")] * len(cells_of(workload))
            else:
                rounds = [speed_ratios(workers, workload, n) for n in range(arguments.rounds)]
                medians += map(statistics.median, zip(*rounds, strict=True))
    return medians


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("other", type=Path, help="the other checkout")
    parser.add_argument("--models", nargs="+", choices=ALL_MODELS, default=SMALL_MODELS)
    parser.add_argument(
        "--bits", nargs="+", type=read_format, choices=FORMATS, default=[32, 16, 8, 4]
    )
    parser.add_argument("--workloads", nargs="+", choices=list(WORKLOADS), default=UP_TO_896)
    parser.add_argument("--home", type=Path, default=ROOT / "build/race", help="the work folder")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if not (arguments.other / "benchmarks/race/worker.py").is_file():
        parser.error(f"{arguments.other} is not a checkout of nanoinfer.")

    print(f"{describe_machine()}\nThis checkout's rate over the other's. Above 1 is faster.")
    print(" " * 18, *(f"{cell:>12}" for name in arguments.workloads for cell in cells_of(name)))
    for model in arguments.models:
        for bits in arguments.bits:
            ratios = compare(arguments, model, bits)
            print(f"{model:11} {bits:>6}", *(f"{ratio:12.3f}" for ratio in ratios), flush=True)


if __name__ == "__main__":
    main()
