"""Which weights to load, and what to run them on. docs/python.md describes each option."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from nanoinfer.kernels.backend import Backend
from nanoinfer.kernels.choosing import check_options, choose_backend
from nanoinfer.loading.overrides import checked_overrides
from nanoinfer.validation import flag, one_of, whole_number

LOAD_FORMATS = ["auto", "safetensors", "pt", "dcp", "gguf", "dummy"]


@dataclass(frozen=True)
class LoadConfig:
    """Making one checks it, so that a mistake is found before a long download."""

    model: str | os.PathLike[str] = "gpt2"
    dtype: str | torch.dtype = "auto"
    kernels: str = "auto"
    device: str | torch.device = "auto"
    quantization: str | None = None
    load_format: str = "auto"
    epoch: int | str | None = None
    use_ema: bool = False
    kv_cache_dtype: str = "auto"
    tokenizer: str | os.PathLike[str] | None = None
    head_is_optional: bool = False  # for a caller that can embed: see checkpoints/missing_head.py
    hf_overrides: Mapping[str, Any] | None = None
    show_progress: bool = True  # of a split model's ranks, only the first does

    def __post_init__(self) -> None:
        check_options(self.kernels, self.dtype, self.device, self.quantization)
        one_of("load_format", self.load_format, LOAD_FORMATS)
        one_of("kv_cache_dtype", self.kv_cache_dtype, ["auto", "int8"])
        if not isinstance(self.tokenizer, str | os.PathLike | None):
            raise ValueError(f"tokenizer must be a name or a folder, not {type(self.tokenizer)}.")
        flag("use_ema", self.use_ema)
        if not isinstance(self.epoch, str | None):
            whole_number("epoch", self.epoch, 0)
        if self.epoch is not None and self.load_format not in ("auto", "dcp"):
            raise ValueError(
                f"The format {self.load_format} has no epochs. Leave epoch or the format out."
            )
        if self.use_ema and self.load_format == "dummy":
            raise ValueError("Random weights have no EMA. Leave use_ema or load_format out.")
        if self.hf_overrides is not None:
            object.__setattr__(self, "hf_overrides", checked_overrides(self.hf_overrides))

    def without_weights(self) -> "LoadConfig":
        """Return the options that fetch and open only the model's small files."""
        return replace(self, load_format="dummy", epoch=None, use_ema=False)

    def backend(self, stored_as: torch.dtype, head_dim: int) -> Backend:
        """Return the back end for a checkpoint of that dtype, whose heads are of that width."""
        backend = choose_backend(
            self.kernels, self.dtype, self.device, stored_as, head_dim, self.quantization
        )
        return replace(backend, kv_cache_dtype=self.kv_cache_dtype)
