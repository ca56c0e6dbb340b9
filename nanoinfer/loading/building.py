"""Building a model from a checkpoint of floats. One that is quantised already builds its own."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import torch

from nanoinfer.kernels.backend import Backend
from nanoinfer.loading.adapters.matching import merged, read_adapter
from nanoinfer.loading.config import LoadConfig
from nanoinfer.loading.fit import check_fit
from nanoinfer.loading.progress import with_progress
from nanoinfer.loading.unread import LazyWeights, Unread, unread_weights
from nanoinfer.models.checkpoint import Checkpoint
from nanoinfer.models.gpt2 import GPT
from nanoinfer.models.model import Model, NamedTensors

Family = TypeVar("Family", bound=Model)
Cut = Callable[[Any, LazyWeights], LazyWeights]  # from a config and its weights, to a rank's share


class QuantisedCheckpoint(Checkpoint):
    """A checkpoint whose matrices can be loaded with no second rounding: see gguf/ and saved/."""

    def build(self, family: type[Family], config: LoadConfig, cut: Cut | None) -> Family:
        """Do for this format what `build_from_floats` does."""
        raise NotImplementedError


def build_from_floats(
    family: type[Family], checkpoint: Checkpoint, config: LoadConfig, cut: Cut | None
) -> Family:
    sizes, whole = family.read(checkpoint)
    backend = config.backend(checkpoint.dtype, sizes.head_dim)
    check_fit(family, sizes, backend)
    weights: LazyWeights = whole
    if checkpoint.adapter:
        weights = with_adapter(whole, family, checkpoint, backend)
    elif cut and not issubclass(family, GPT):  # GPT-2 stacks nothing, so its cut is just a view
        weights = unread_weights(family, checkpoint, sizes.tie_word_embeddings)
    if cut:
        weights = cut(sizes, weights)
    if checkpoint.is_dummy:
        return family(sizes, backend=backend, weights=None)
    with with_progress(read(weights), family, sizes, config) as tensors:
        return family(sizes, backend=backend, weights=tensors)


def with_adapter(
    weights: NamedTensors, family: type[Model], checkpoint: Checkpoint, backend: Backend
) -> NamedTensors:
    assert checkpoint.adapter
    adapter = read_adapter(checkpoint.adapter, family, checkpoint)
    return merged(weights, adapter, torch.float32 if backend.quantization else backend.dtype)


def read(weights: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    for name, weight in weights:
        yield name, weight.read() if isinstance(weight, Unread) else weight
        del weight  # before the next is read
