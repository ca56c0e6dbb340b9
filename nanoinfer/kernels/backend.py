"""What a model runs on. choosing.py makes one from a user's options."""

from dataclasses import dataclass, field

import torch

from nanoinfer.kernels.reference import Kernels

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


@dataclass(frozen=True)
class Backend:
    """Which kernels compute, and in what format and place the weights and the cache are stored."""

    kernels: Kernels = field(default_factory=Kernels)
    dtype: torch.dtype = torch.float32
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    quantization: str | None = None  # the matrices' format, if that is not `dtype`
    kv_cache_dtype: str = "auto"  # the cache is in `dtype`, unless this is "int8"
