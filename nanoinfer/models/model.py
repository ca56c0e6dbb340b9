"""What every model has in common, and all that an engine knows of one.

    Batch --forward--> hidden states --logits--> a score for each token of the vocabulary

A family of models says how to `read` its checkpoints, how to `build` its layers, and how a batch
goes `forward` through them.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, Self, TypeVar

import torch
from torch import Tensor, nn

from nanoinfer.batch import Batch
from nanoinfer.cache.kv_cache import KVCache
from nanoinfer.kernels.backend import Backend
from nanoinfer.models.caches import cache_for
from nanoinfer.models.checkpoint import Checkpoint
from nanoinfer.models.layers import Embedding
from nanoinfer.models.weights import load_weights, random_weights

NamedTensors = Iterable[tuple[str, Tensor]]
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def for_inference(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """As `torch.inference_mode()`, which is slow to enter even when the caller has entered it."""

    @wraps(function)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if torch.is_inference_mode_enabled():
            return function(*args, **kwargs)
        with torch.inference_mode():
            return function(*args, **kwargs)

    return run


class Model(nn.Module):
    """A language model. Without `weights`, it gets random ones.

    Its `config` is a dataclass with at least vocab_size, n_positions (the longest text), n_embd,
    n_layer, n_head, n_kv_head and head_dim.
    """

    head: Embedding
    settings: Mapping[str, Any] = {}  # the config of its checkpoint, as that was saved
    folders: Sequence[Path] = ()  # those of its merged adapter, if any, and of its checkpoint
    known_settings: frozenset[str] | None = None  # those that it reads; others get a warning
    wrapper: Any = None  # gives what `forward` and `run` give, sooner: see graphs/

    def __init__(
        self, config: Any, *, backend: Backend | None = None, weights: NamedTensors | None = None
    ) -> None:
        super().__init__()
        self.config, self.backend = config, backend or Backend()
        self.build(config, self.backend)
        load_weights(self, random_weights(self) if weights is None else weights)

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> tuple[Any, NamedTensors]:
        """Return a checkpoint's config, and its tensors under our names, read one at a time."""
        raise NotImplementedError

    def build(self, config: Any, backend: Backend) -> None:
        """Make the layers, `self.head` among them. Their weights are filled in afterwards."""
        raise NotImplementedError

    def forward(self, batch: Batch, kv_cache: KVCache | None = None) -> Tensor:
        """Return the hidden state of each token in the batch, as [tokens, n_embd]."""
        raise NotImplementedError

    def logits(self, hidden: Tensor) -> Tensor:
        """Score every token of the vocabulary as the next one: [rows, vocab_size].

        This is the model's largest product, so callers pass only the rows that they need.
        """
        return self.head.scores(hidden)

    @for_inference
    def run(self, batch: Batch, kv_cache: KVCache) -> Tensor:
        """Return the logits of `batch.logit_rows`. This is the call that an engine makes."""
        if self.wrapper and (logits := self.wrapper.logits(self, batch, kv_cache)) is not None:
            return logits
        return self.logits(self.hidden_states(batch, kv_cache))

    @for_inference
    def hidden_states(self, batch: Batch, kv_cache: KVCache) -> Tensor:
        """Return the hidden states of `batch.logit_rows`. The next call may overwrite them."""
        hidden = self.wrapper(self, batch, kv_cache) if self.wrapper else self(batch, kv_cache)
        return hidden[batch.logit_rows] if len(batch.logit_rows) < len(hidden) else hidden

    def new_kv_cache(self, total_blocks: int, block_size: int) -> KVCache:
        """Return an empty cache with room for what each layer keeps."""
        return cache_for(self, self.config, self.backend, total_blocks, block_size)

    def new_image_cache(self) -> Any:
        """A model that takes images returns the object that puts them into a step's batch."""
        return None

    @classmethod
    def from_pretrained(
        cls,
        model: str | os.PathLike[str] = "gpt2",
        *,
        dtype: str | torch.dtype = "auto",
        kernels: str = "reference",
        device: str | torch.device = "cpu",
        quantization: str | None = None,
    ) -> Self:
        """Load a model from the Hugging Face hub by name, or from a folder.

        On the reference kernels it is an ordinary torch module, which can be trained.
        """
        from nanoinfer.loading.load import load_as  # which itself imports this file

        return load_as(cls, locals())
