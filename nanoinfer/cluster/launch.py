"""Starting a cluster, and waiting until all of its replicas have loaded the model."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nanoinfer.api.setup import check_blocks_can_move
from nanoinfer.engine.engine import Engine
from nanoinfer.engine.stats import Stats
from nanoinfer.loading.checkpoints.opening import open_checkpoint
from nanoinfer.loading.config import LoadConfig
from nanoinfer.loading.gguf.finding import gguf_file
from nanoinfer.loading.hub import find_model, full_path
from nanoinfer.loading.registry import registered_names
from nanoinfer.parallel.config import ParallelConfig
from nanoinfer.parallel.placement import connect, share_of
from nanoinfer.text.tokenizer import Tokenizer
from nanoinfer.validation import config_from, whole_number

if TYPE_CHECKING:
    from nanoinfer.cluster.cluster import Cluster

MOST_REPLICAS = 1024


@contextmanager
def launch(
    options: dict[str, Any],
    replicas: int,
    prefill_replicas: int = 0,
    ray_address: str | None = None,
) -> Iterator["Cluster"]:
    """Each replica is an AsyncLLM(**options). The `prefill_replicas` are additional ones."""
    count = whole_number("--replicas", replicas, 1, MOST_REPLICAS)
    count += whole_number("--prefill-replicas", prefill_replicas, 0, MOST_REPLICAS)
    if prefill_replicas and not options.get("enable_prefix_caching", True):
        raise ValueError("KV transfer needs the prefix cache. Leave it on.")
    parallel = config_from(ParallelConfig, options)
    if parallel.distributed_executor_backend == "ray":
        raise ValueError(
            "A replica's ranks are on one machine. Leave out --distributed-executor-backend."
        )
    if names := registered_names():
        raise ValueError(
            f"A class is registered for {', '.join(names)} only in this process, so a replica "
            "would not load it. Run one engine, or install the class under an entry point: see "
            '"Adding a model" in docs/models.md.'
        )
    ray = connect(ray_address, count)
    from nanoinfer.cluster.cluster import Cluster
    from nanoinfer.cluster.link import result_of
    from nanoinfer.cluster.replica import Replica

    machines = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    use_gpus = options.get("device") != "cpu" and options.get("kernels") != "cpu"
    share = share_of(machines, count, use_gpus, parallel.tensor_parallel_size)
    actor_class = ray.remote(Replica).options(**share, max_restarts=-1, max_concurrency=100_000)
    actors = [actor_class.remote(with_full_paths(options)) for _ in range(count)]

    async def started() -> list[tuple[Path, dict[str, Any], Stats]]:
        if prefill_replicas:
            await result_of(actors[0].run.remote(check_transfer))
        return await asyncio.gather(*(result_of(actor.run.remote(introduce)) for actor in actors))

    try:
        folder, sampling_defaults, stats = asyncio.run(started())[0]
        if not folder.exists():  # the replica downloaded it on another machine
            folder = find_model(options.get("tokenizer") or options["model"], weights=False)
            if gguf_file(folder):
                folder = open_checkpoint(LoadConfig(folder)).folder
        tokenizer = Tokenizer(folder)
        tokenizer.sampling_defaults = sampling_defaults  # the model's folder may be another
        yield Cluster(actors, prefill_replicas, tokenizer, stats, options.get("seed"))
    finally:
        for actor in actors:
            ray.kill(actor)


def introduce(engine: Engine) -> tuple[Path, dict[str, Any], Stats]:
    return engine.tokenizer.folder, engine.tokenizer.sampling_defaults, engine.stats()


def check_transfer(engine: Engine) -> None:
    check_blocks_can_move(engine.runner.model, "--prefill-replicas")


def with_full_paths(options: dict[str, Any]) -> dict[str, Any]:
    """A replica may not start in our working folder."""
    paths = {name: full_path(options[name]) for name in ("model", "tokenizer") if options.get(name)}
    store = options.get("kv_store")
    if store and "://" not in str(store):
        paths["kv_store"] = os.path.abspath(os.path.expanduser(store))
    return options | paths
