"""How busy the C kernels would keep many threads, worked out on one.

    python -m benchmarks.threads [--threads 16] [--models llama-1b] [--formats int4] [--operations]
    python -m benchmarks.threads --models FILE.gguf

A step is recorded, and run on counting_pool.c, which times each task of each job alone. Each task
is then given to the first thread that is free, as the real pool does. The result is an upper bound:
it leaves out memory bandwidth, the time to post a job, and Python's part of the step.

A named model has random weights and only a few layers, which count for all of its layers. A GGUF
file is run whole, in its own format. This needs Linux or macOS.
"""

import argparse
import ctypes
import heapq
import json
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks.random_models import GRANITE_MOE, LLAMA_1B, Settings
from nanoinfer.batch import Chunk, build_batch
from nanoinfer.bench.machine import describe_machine
from nanoinfer.graphs.cpu_graph import CpuGraph
from nanoinfer.kernels.cpu import build
from nanoinfer.kernels.cpu.quantised.calls import dot_product_flags
from nanoinfer.kernels.fast_paths import SamplingMetadata
from nanoinfer.loading.checkpoints.opening import open_checkpoint
from nanoinfer.loading.config import LoadConfig
from nanoinfer.loading.load import build_model
from nanoinfer.loading.registry import model_class
from nanoinfer.models.model import Model

SMOLLM2: Settings = LLAMA_1B | {
    "vocab_size": 49_152,
    "max_position_embeddings": 8192,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
}
MODELS = {"llama-1b": LLAMA_1B, "smollm2": SMOLLM2, "granite-moe": GRANITE_MOE}
FORMATS = {"float16": None, "int8": "int8", "int4": "int4"}
COUNTING_POOL = Path(__file__).with_name("counting_pool.c")
JOB, TASK, END = range(3)  # as in counting_pool.c
BLOCK_SIZE = 16


class Step(NamedTuple):
    requests: int
    new_tokens: int  # of each request
    length: int  # of each request, with those


STEPS = {
    "decode 1": Step(1, 1, 128),
    "decode 8": Step(8, 1, 128),
    "decode at 4,096": Step(1, 1, 4096),
    "prefill 512": Step(1, 512, 512),
}


@dataclass
class Cost:
    """What some work takes: its times in nanoseconds, and its counts of jobs and tasks."""

    work: float = 0  # on one thread
    best: float = 0  # on all the threads
    serial: float = 0  # the part of both that is outside every job
    jobs: float = 0
    tasks: float = 0

    def add(self, other: "Cost", times: float = 1) -> None:
        for name, value in vars(other).items():
            vars(self)[name] += times * value


def finishing_time(durations: Iterable[float], threads: int) -> float:
    """Return when the last task ends, if each in turn goes to the first thread that is free."""
    free_at = [0.0] * threads
    for duration in durations:
        heapq.heapreplace(free_at, free_at[0] + duration)
    return max(free_at)


def task_cost(log: Iterator[Sequence[int]], first_interval: float) -> Cost:
    """Read a log up to the end of the task that has just begun.

    An entry is a mark, a job's threads, and the time until the next entry. A task may post jobs of
    its own, on a smaller pool.
    """
    cost, alone = Cost(), first_interval
    while (entry := next(log))[0] == JOB:
        tasks = []
        while (inner := next(log))[0] == TASK:
            tasks.append(task_cost(log, inner[2]))
        alone += inner[2]  # from the job's end on
        if tasks:
            cost.work += sum(task.work for task in tasks)
            cost.best += finishing_time((task.best for task in tasks), entry[1])
            cost.jobs += 1 + sum(task.jobs for task in tasks)
            cost.tasks += sum(1 + task.tasks for task in tasks)
    cost.add(Cost(work=alone, best=alone, serial=alone))
    return cost


def launch_cost(logs: Sequence[NDArray[np.int64]]) -> Cost:
    """Return one call's cost from several runs, taking the least time between each two entries."""
    intervals = np.min([np.diff(log[:, 2], append=log[-1, 2]) for log in logs], axis=0)
    entries = iter(np.column_stack([logs[0][:, :2], intervals]).tolist())
    return task_cost(entries, next(entries)[2])


def counting_library(kernels: Iterable[str]) -> ctypes.CDLL:
    """Build the sources that these kernels need, with the engine's flags and the counting pool."""
    sources = [source for source in build.KERNELS if source not in build.THREADS]
    formats = {kernel.partition("_")[0] for kernel in kernels} & {"quantised", "gguf"}
    sources += [source for name in formats for source in sorted(build.SOURCES.glob(f"{name}/*.c"))]
    flags = dot_product_flags(torch.backends.cpu.get_cpu_capability(), build.cpu_features())
    library = build.load_library([*sources, COUNTING_POOL], flags if formats else [[]])
    library.launch.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64]
    library.log_entries.restype = ctypes.POINTER(ctypes.c_int64)
    library.log_length.restype = ctypes.c_int64
    return library


def run_logged(library: ctypes.CDLL, kernel: str, arguments: bytes, threads: int) -> NDArray:
    library.launch(getattr(library, kernel), arguments, threads)
    if library.log_length() < 0:
        raise ValueError(f"{kernel} has too many tasks. Raise MOST_ENTRIES in counting_pool.c.")
    return np.ctypeslib.as_array(library.log_entries(), (library.log_length(), 3)).copy()


def record(model: Model, step: Step, layers: int) -> tuple[CpuGraph, list[float]]:
    """Record a step up to its logits. Return it, and how many times each of its calls counts.

    A call inside the model's few layers counts for several, so that they add up to `layers`.
    """
    blocks, launcher = -(-step.length // BLOCK_SIZE), model.backend.kernels.launcher
    cache = model.new_kv_cache(step.requests * blocks, BLOCK_SIZE)
    for pool in *cache.keys, *cache.values:
        pool.fill_(0.01)  # memory that was never written is all one page of zeros
    ids = torch.randint(model.config.vocab_size, (step.requests, step.new_tokens)).tolist()
    start = step.length - step.new_tokens
    chunks = [Chunk(own, start, range(i * blocks, (i + 1) * blocks)) for i, own in enumerate(ids)]
    batch, edges = build_batch(chunks, BLOCK_SIZE), []
    # Picking the rows that need logits is torch's work, so the head is given rows of its own.
    hidden = torch.randn(step.requests, model.config.n_embd)

    def note_edge(*_: object) -> None:
        edges.append(len(launcher.recording.calls))

    def forward() -> torch.Tensor:
        model(batch, cache)
        return model.head.scores(hidden)

    first, last = model.blocks[0], model.blocks[-1]
    with first.register_forward_pre_hook(note_edge), last.register_forward_hook(note_edge):
        graph = CpuGraph(model.backend.kernels, forward)
    calls, scale = range(len(graph.recording.calls)), layers / len(model.blocks)
    return graph, [scale if call in range(*edges) else 1 for call in calls]


@torch.inference_mode()
def measure(model: Model, step: Step, layers: int, threads: int, rounds: int) -> dict[str, Cost]:
    """Return the cost of each operation in a step, if the model had that many `layers`."""
    kernels, logs = model.backend.kernels, []
    sampling = [SamplingMetadata(row, 0, row, 1.0, 0.9, 0.0) for row in range(step.requests)]

    def run(kernel: str, arguments: bytes, threads: int) -> None:
        logs[-1].append((kernel, run_logged(library, kernel, arguments, threads)))

    # The calls size their scratch memory by this count. torch's own threads do not change.
    with mock.patch.object(torch, "get_num_threads", return_value=threads):
        graph, scales = record(model, step, layers)
        library = counting_library(kernel for kernel, _ in graph.recording.calls)
        with mock.patch.object(kernels.launcher, "run", run):
            for _ in range(rounds):
                logs.append([])
                for kernel, arguments in graph.recording.calls:
                    run(kernel, arguments, threads)
                kernels.sample(graph.output, sampling)
                kernels.log_softmax(graph.output)

    costs: dict[str, Cost] = defaultdict(Cost)
    for call, runs in enumerate(zip(*logs, strict=True)):
        cost = launch_cost([log for _, log in runs])
        costs[runs[0][0]].add(cost, scales[call] if call < len(scales) else 1)
    return costs


def total_of(costs: dict[str, Cost]) -> Cost:
    """Return a step's cost. It leaves out `log_softmax`, which most requests do not need."""
    total = Cost()
    for name in costs.keys() - {"log_softmax"}:
        total.add(costs[name])
    return total


def load(path: Path | str, **options: str | None) -> Model:
    config = LoadConfig(path, kernels="cpu", device="cpu", **options)
    checkpoint = open_checkpoint(config)
    return build_model(model_class(checkpoint), checkpoint, config)


def random_model(settings: Settings, layers: int, quantization: str | None) -> Model:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(settings | {"num_hidden_layers": layers}))
        return load(folder, load_format="dummy", dtype="float16", quantization=quantization)


def each_model(arguments: argparse.Namespace) -> Iterator[tuple[str, Model, int]]:
    """Yield a title, a model, and the number of layers that it stands for."""
    for name in arguments.models:
        if name not in MODELS:
            model = load(name)
            yield Path(name).name, model, len(model.blocks)
            continue
        for form in arguments.formats:
            model = random_model(MODELS[name], arguments.layers, FORMATS[form])
            yield f"{name} {form}", model, MODELS[name]["num_hidden_layers"]


def print_operations(title: str, costs: dict[str, Cost], threads: int) -> None:
    print(f"\n{title}")
    print(f"{'':20}{'jobs':>7}{'tasks':>8}{'work, us':>11}{'serial':>9}{'best':>9}{'idle':>9}")
    for name, cost in [*costs.items(), ("the step", total_of(costs))]:
        work, best, serial, jobs, tasks = astuple(cost)
        times = "".join(f"{time / 1000:9.0f}" for time in (serial, best, best - work / threads))
        print(f"{name:20}{jobs:7.0f}{tasks:8.0f}{work / 1000:11.0f}{times}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    names = f"any of {', '.join(MODELS)}, and GGUF files"
    parser.add_argument("--models", nargs="+", default=list(MODELS), help=names)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--threads", type=int, default=16)
    parser.add_argument("--layers", type=int, default=4, help="of a model with random weights")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--operations", action="store_true", help="show each operation's counts")
    arguments = parser.parse_args()
    if min(arguments.threads, arguments.layers, arguments.rounds) < 1:
        parser.error("--threads, --layers and --rounds must each be at least 1.")
    if unknown := [n for n in arguments.models if n not in MODELS and not Path(n).is_file()]:
        parser.error(f"There is no model {unknown[0]}. Name {names}.")

    torch.manual_seed(0)
    print(describe_machine())
    table = [f"| Model | {' | '.join(STEPS)} |", "|---" * (1 + len(STEPS)) + "|"]
    for title, model, layers in each_model(arguments):
        cells = []
        for name, step in STEPS.items():
            costs = measure(model, step, layers, arguments.threads, arguments.rounds)
            total = total_of(costs)
            cells.append(f"{total.work / total.best:.1f} ({total.serial / total.work:.1%})")
            if arguments.operations:
                print_operations(f"{title}, {name}", costs, arguments.threads)
        table.append(f"| {title} | {' | '.join(cells)} |")
    print(f"\nThe best speed-up on {arguments.threads} threads, and the serial share of the work:")
    print(*table, sep="\n")


if __name__ == "__main__":
    main()
