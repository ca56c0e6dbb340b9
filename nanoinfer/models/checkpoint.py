"""A checkpoint, whatever its format: a config, and tensors that are read only when asked for.

loading/ makes one from files. A family of models reads it, and renames its tensors with the
functions at the end.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nanoinfer.kernels.backend import DTYPES

# What torch.compile, DistributedDataParallel, FSDP and activation checkpointing put into names.
WRAPPERS = re.compile(
    r"(?<![^.])(_orig_mod|module|_fsdp_wrapped_module|_checkpoint_wrapped_module)\."
)

StoredAs = dict[str, list[str]]  # each of our names, and the checkpoint's names for its parts


class Stored(NamedTuple):
    """A tensor that has not been read yet."""

    shape: tuple[int, ...]
    dtype: torch.dtype | None  # None for one that cannot be read
    read: Callable[[], Tensor]


class Checkpoint:
    """With None for `tensors`, it is a dummy: a model made from it gets random weights."""

    adapter: Path | None = None  # the folder of a LoRA adapter that is to be added to the weights

    def __init__(
        self,
        config: dict[str, Any],
        tensors: Mapping[str, Stored] | None,
        folder: Path,
        files: Sequence[Path] = (),
    ) -> None:
        self.config, self.is_dummy = config, tensors is None
        self.folder, self.files = folder, files  # where the tokenizer is, and where the weights are
        self.tensors = {unwrapped(name): stored for name, stored in (tensors or {}).items()}
        # The largest comes first, so that it is read while the model is still empty.
        self.names = sorted(self.tensors, key=lambda name: -math.prod(self.tensors[name].shape))

    @property
    def dtype(self) -> torch.dtype:
        """That of the largest tensor. A dummy has only the config's word for it."""
        stored = [self.tensors[name].dtype for name in self.names]
        claimed = DTYPES.get(str(self.config.get("dtype") or self.config.get("torch_dtype")))
        candidates = [claimed] if self.is_dummy else stored
        return next((d for d in candidates if d and d in DTYPES.values()), torch.float32)

    def read(self, name: str) -> Tensor:
        return self.tensors[name].read()


def unwrapped(name: str) -> str:
    """Return a weight's name as it would be with no training code wrapped around the model."""
    return WRAPPERS.sub("", name)


def damaged(path: Path, error: object) -> ValueError:
    cause = str(error).strip().partition("\n")[0][:200] or type(error).__name__
    return ValueError(f"{path} is missing or damaged ({cause}). Download or save it again.")


def full_name(layer: str | None, part: str, kind: str) -> str:
    """Return a name such as `blocks.0.mlp.up.bias`, or `head.weight` outside the layers."""
    return f"blocks.{layer}.{part}.{kind}" if layer else f"{part}.{kind}"


def siblings(checkpoint: Checkpoint, name: str, part: str, parts: list[str]) -> list[str]:
    """Return `name` with each of `parts` in the place of `part`: with q_proj, also k and v."""
    before, _, after = name.rpartition(part)
    names = [before + other + after for other in parts]
    if missing := [other for other in names if other not in checkpoint.tensors]:
        raise ValueError(f"The checkpoint lacks {missing[0]}. Download or save it again.")
    return names


def stack(checkpoint: Checkpoint, names: list[str]) -> Tensor:
    """Read the parts of one of our weights, and put them one under another."""
    parts = [checkpoint.read(name) for name in names]
    if len(parts) == 1:
        return parts[0]
    # Keys and values are of one size, and so are gate and up. The total is checked on loading.
    fit = parts[-2].shape == parts[-1].shape and len({part.shape[1:] for part in parts}) == 1
    if not (fit and all(part.ndim and part.is_floating_point() for part in parts)):
        found = (f"{n} is {tuple(p.shape)} of {p.dtype}" for n, p in zip(names, parts, strict=True))
        raise ValueError(f"These do not belong together: {', '.join(found)}. Save them again.")
    return torch.cat(parts)


def tie_head(checkpoint: Checkpoint, stored_as: StoredAs) -> bool:
    """Keep a tied head only as the token table. Return False if the two differ after all."""
    if "head.weight" not in stored_as:
        return True
    head = stored_as["head.weight"]
    table = stored_as.setdefault("token_embedding.weight", head)
    if tied := torch.equal(stack(checkpoint, head), stack(checkpoint, table)):
        del stored_as["head.weight"]
    return tied
