"""Reading each adapter once, for all the requests that name it."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakValueDictionary

from nanoinfer.loading.adapters.matching import LayerAdapter, read_adapter
from nanoinfer.loading.adapters.peft_folder import (
    ADVICE_TO_MERGE,
    adapter_config_file,
    adapter_file,
    read_factors,
)
from nanoinfer.loading.hub import find_model
from nanoinfer.models.checkpoint import Checkpoint
from nanoinfer.models.model import Model
from nanoinfer.plugins.lora.request import LoRARequest

MOST_KEPT = 16  # adapters that stay in memory when no request needs them


@dataclass(frozen=True, eq=False)
class Adapter:
    layers: Mapping[str, LayerAdapter]
    digest: bytes  # of its numbers, so equal adapters share their blocks, and no others do

    def cache_ids(self, token_ids: list[int]) -> list[int]:
        """An adapter changes every key. A block's hash covers all earlier ids, so one is enough."""
        first = hashlib.sha256(self.digest + str(token_ids[0]).encode()).digest()
        return [int.from_bytes(first[:8], "little", signed=True), *token_ids[1:]]


class Library:
    """Any thread may call `get`. An adapter whose files have changed is read again."""

    def __init__(
        self, model: Model, base: Checkpoint, ranks: Mapping[str, int], max_lora_rank: int
    ) -> None:
        self.family, self.dtype, self.base = type(model), model.backend.dtype, base
        self.ranks, self.max_lora_rank = ranks, max_lora_rank
        self.by_version: WeakValueDictionary[object, Adapter] = WeakValueDictionary()
        self.kept: OrderedDict[object, Adapter] = OrderedDict()  # the longest unused comes first
        self.lock = threading.Lock()

    def get(self, request: LoRARequest) -> Adapter:
        try:
            folder = find_model(request.lora_path, weights=False)  # an adapter's come anyway
            with self.lock:
                key = version_of(folder)
                adapter = self.by_version.get(key) or self.read(folder)
                self.by_version[key] = self.kept[key] = adapter
                self.kept.move_to_end(key)
                if len(self.kept) > MOST_KEPT:
                    self.kept.popitem(last=False)
                return adapter
        except (ValueError, OSError) as error:
            raise ValueError(
                f"The adapter {request.lora_name!r} cannot be used. {error}"
            ) from error

    def read(self, folder: Path) -> Adapter:
        rank = max(factors.a.shape[0] for factors in read_factors(folder).values())
        if rank > self.max_lora_rank:
            raise ValueError(f"Its rank is {rank}. Raise max_lora_rank from {self.max_lora_rank}.")
        layers, digest = {}, hashlib.sha256()
        for name, (a, b) in sorted(read_adapter(folder, self.family, self.base).items()):
            if name not in self.ranks:
                raise ValueError(
                    f"It changes {name}, which cannot have adapters here. {ADVICE_TO_MERGE}"
                )
            if len(b) > self.ranks[name]:
                raise ValueError(f"Its ranks in {name} add up to {len(b)}. Raise max_lora_rank.")
            layers[name] = LayerAdapter(a.to(self.dtype), b.to(self.dtype))
            if not all(matrix.isfinite().all() for matrix in layers[name]):
                raise ValueError(f"Its numbers for {name} are too large for {self.dtype}.")
            digest.update(f"{name} {len(b)}".encode() + a.numpy().tobytes() + b.numpy().tobytes())
        return Adapter(layers, digest.digest())


def version_of(folder: Path) -> object:
    files = (path.stat() for path in (adapter_config_file(folder), adapter_file(folder)))
    return folder.resolve(), *((file.st_mtime_ns, file.st_ctime_ns, file.st_size) for file in files)
