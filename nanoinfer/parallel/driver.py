"""Rank 0, which is in the engine's own process: it starts the other ranks, and leads them.

    the engine's thread     schedule | wait, and watch the other ranks | sample
    rank 0's thread                  | send | its share of the pass    |
    each other rank                     | receive | its share          |

Ranks that fell out of step would add up the wrong tensors. So rank 0 computes on a thread of its
own, where Ctrl-C cannot stop it halfway, and any other failure ends them all.
"""

import time
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import asdict, replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from nanoinfer.kernels.choosing import choose_device
from nanoinfer.loading.checkpoints.opening import open_checkpoint
from nanoinfer.loading.config import LoadConfig
from nanoinfer.loading.fit import check_fit
from nanoinfer.loading.gguf.finding import gguf_file
from nanoinfer.loading.hub import full_path, local_model
from nanoinfer.loading.load import tokenizer_for
from nanoinfer.loading.registry import model_class, registered_class
from nanoinfer.loading.saved.reading import SavedCheckpoint, needs_floats
from nanoinfer.loading.tokenizers import named_tokenizer
from nanoinfer.models.model import Model
from nanoinfer.parallel.config import ParallelConfig
from nanoinfer.parallel.group import Group, open_store
from nanoinfer.parallel.messages import MessageWriter
from nanoinfer.parallel.on_ray import RayTasks
from nanoinfer.parallel.processes import Processes, Workers
from nanoinfer.parallel.shard import load_shard
from nanoinfer.parallel.sizes import checked_share
from nanoinfer.parallel.worker import Assignment, identity_of
from nanoinfer.text.tokenizer import Tokenizer

Result = TypeVar("Result")
SECONDS_BETWEEN_LOOKS, SECONDS_TO_FIND_THE_CAUSE = 0.1, 2


class RankFailed(OSError):
    """A rank has ended, so the model cannot run any more."""


def load_parallel(config: LoadConfig, parallel: ParallelConfig) -> tuple[Model, Tokenizer]:
    """As `load`. The other ranks end when the model is garbage, or when this process ends."""
    size, device = parallel.tensor_parallel_size, choose_device(config.device, config.kernels)
    on_ray = parallel.distributed_executor_backend == "ray"
    check_splittable(config, size, shares_memory=device.type == "cpu" and not on_ray)
    named = None if config.tokenizer is None else named_tokenizer(config.tokenizer)
    checkpoint = open_checkpoint(config)

    workers = RayTasks(size, device) if on_ray else Processes(size, device)
    driver = Driver(workers)
    try:
        group = driver.start(config, size, identity_of(checkpoint))
        own = replace(config, device=workers.devices[0])
        model = driver.watch(lambda: load_shard(checkpoint, own, group))
        driver.wait_for_all("loaded")
        tokenizer = tokenizer_for(model, checkpoint, named)
    except BaseException:
        driver.stop()
        raise
    model.lead, model.messages = driver.lead, MessageWriter()
    model.failure = lambda: driver.failure
    weakref.finalize(model, driver.stop)
    return model, tokenizer


def check_splittable(config: LoadConfig, size: int, shares_memory: bool) -> None:
    """The model's config tells all of this, before any weight is downloaded."""
    outline = open_checkpoint(config if local_model(config.model) else config.without_weights())
    if isinstance(outline, SavedCheckpoint):
        raise needs_floats(outline)
    family = model_class(outline)
    if not family.__module__.startswith("nanoinfer.models."):
        raise ValueError(
            f"{family.__name__} has layers that nanoinfer does not know how to split. Leave "
            "tensor_parallel_size at 1."
        )
    if registered_class(outline):
        raise ValueError(
            f"{family.__name__} was registered for this model only in this process, so the other "
            "ranks would not load it. Leave tensor_parallel_size at 1."
        )
    sizes, _ = family.read(outline)
    checked_share(sizes, size)
    # Each rank will check its own share, which is not enough if they are on one machine.
    if shares_memory and not any(map(gguf_file, outline.files[:1])):  # that one stays quantised
        check_fit(family, sizes, config.backend(outline.dtype, sizes.head_dim))


class Driver:
    def __init__(self, workers: Workers) -> None:
        self.workers, self.store = workers, open_store(workers.host)
        self.thread = ThreadPoolExecutor(1, "nanoinfer-rank-0")
        self.group: Group | None = None
        self.failure: str | None = None

    def start(self, config: LoadConfig, size: int, identity: str) -> Group:
        workers, threads = self.workers, torch.get_num_threads()
        for rank in range(1, size):
            options = as_json(config) | {"device": str(workers.devices[rank])}
            address = workers.host, self.store.port
            workers.start(Assignment(rank, size, *address, workers.threads, options))
        self.wait_for_all("started")
        for rank in range(1, size):
            if self.store.get(f"started {rank}").decode() != identity:
                raise ValueError(
                    f"Rank {rank} has found other weights or another config under {config.model} "
                    "than rank 0. Give every machine the same files. If a trainer is still "
                    "writing there, name one epoch."
                )
        self.store.set("all started", "")

        def join() -> Group:
            # torch resets a thread's count when that thread first reads it, so we read it first.
            torch.get_num_threads()
            torch.set_num_threads(workers.threads)
            return Group(self.store, 0, size, workers.host, workers.devices[0])

        self.group = self.watch(join)
        torch.set_num_threads(threads)  # for any thread that starts later
        return self.group

    def lead(self, message: bytes, own_part: Callable[[], Tensor]) -> Tensor:
        def run() -> Tensor:
            assert self.group
            self.group.send(message)
            return own_part()

        if self.failure:
            raise RankFailed(self.failure)
        try:
            return self.watch(run)
        except RankFailed:
            raise
        except Exception as error:
            raise self.fail({0: f"{type(error).__name__}: {error}"}) from error

    def watch(self, action: Callable[[], Result]) -> Result:
        """Run `action` on rank 0's thread. NCCL would wait for a dead rank, so we look for one."""
        future = self.thread.submit(action)
        while not wait([future], SECONDS_BETWEEN_LOOKS).done:
            self.check_workers()
        if isinstance(future.exception(), RuntimeError):  # such as a connection that has closed
            time.sleep(SECONDS_TO_FIND_THE_CAUSE)
            self.check_workers()
        return future.result()

    def wait_for_all(self, event: str) -> None:
        keys = [f"{event} {rank}" for rank in range(1, len(self.workers.devices))]
        while not self.store.check(keys):
            self.check_workers()
            time.sleep(SECONDS_BETWEEN_LOOKS)

    def check_workers(self) -> None:
        if causes := self.workers.failures():
            raise self.fail(causes)

    def fail(self, causes: dict[int, str]) -> RankFailed:
        """When one rank ends, its neighbours lose their connections. We name the first."""
        rank = min(causes, key=lambda rank: "gloo" in causes[rank].lower())
        self.failure = (
            f"Rank {rank} of {len(self.workers.devices)} has failed, so all were stopped. "
            f"{causes[rank].rstrip('.')}. Load the model again."
        )
        self.stop()
        return RankFailed(self.failure)

    def stop(self) -> None:
        self.workers.stop()
        if self.group and self.group.nccl:
            self.group.nccl.abort()
        self.thread.shutdown(wait=False, cancel_futures=True)


def as_json(config: LoadConfig) -> dict[str, Any]:
    """A rank on Ray does not start in our working folder."""
    names = {name: getattr(config, name) for name in ("model", "tokenizer")}
    paths = {option: full_path(name) for option, name in names.items() if name}
    return asdict(config) | paths | {"dtype": str(config.dtype), "show_progress": False}
