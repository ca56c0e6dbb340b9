"""Turning `kernels`, `dtype`, `quantization` and `device` into what a model runs on."""

import logging
import os

import torch

from nanoinfer.cgroups import cpu_quota
from nanoinfer.kernels.backend import DTYPES, Backend
from nanoinfer.kernels.cpu.build import BuildError, load_library
from nanoinfer.kernels.cpu.calls import CpuKernels
from nanoinfer.kernels.cpu.gguf.calls import GgufCpuKernels, load_gguf_library
from nanoinfer.kernels.cpu.packed_bf16.calls import (
    PackedBf16Kernels,
    gains_from_bf16,
    load_packed_bf16_library,
)
from nanoinfer.kernels.cpu.quantised.calls import QuantisedCpuKernels, load_quantised_library
from nanoinfer.kernels.gguf.reference import GgufKernels
from nanoinfer.kernels.gpu.loading import gpu_kernels
from nanoinfer.kernels.quantised.bfloat16 import Bfloat16Kernels
from nanoinfer.kernels.quantised.reference import QuantisedKernels
from nanoinfer.kernels.reference import Kernels
from nanoinfer.validation import one_of

KERNELS = ["auto", "reference", "cpu", "triton", "cuda"]
AS_IN_THE_FILE = -1  # each matrix of a GGUF file has its own format
BITS = {"int8": 8, "int4": 4, "bf16": 16, "gguf": AS_IN_THE_FILE}  # in a weight
DTYPE_ALIASES = {"float": "float32", "half": "float16"}


def check_options(
    kernels: str, dtype: str | torch.dtype, device: str | torch.device, quantization: str | None
) -> None:
    """Raise a ValueError for an unknown or unsupported name."""
    choose_device(device, kernels)
    choose_dtype(dtype)
    one_of("kernels", kernels, KERNELS)
    choose_bits(quantization, kernels)


def choose_backend(
    kernels: str,
    dtype: str | torch.dtype,
    device: str | torch.device,
    stored_as: torch.dtype,
    head_dim: int,
    quantization: str | None = None,
) -> Backend:
    """Return the back end for a checkpoint that is `stored_as` some dtype."""
    place, asked_for = choose_device(device, kernels), choose_dtype(dtype)
    storage = asked_for or stored_as
    if storage == torch.bfloat16 and lacks_bfloat16(place):
        if asked_for:
            raise ValueError("This GPU has no bfloat16. Set dtype to float16, or leave it on auto.")
        storage = torch.float16
    keep_threads_within_quota()
    chosen = choose_kernels(kernels, place, storage, head_dim, quantization)
    return Backend(chosen, storage, place, quantization)


def keep_threads_within_quota() -> None:
    """torch counts the host's cores. Threads past a container's quota only get it throttled."""
    quota = cpu_quota()
    if quota and quota < torch.get_num_threads() and "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(quota)


def lacks_bfloat16(device: torch.device) -> bool:
    """GPUs before the A100, such as Colab's T4, have only float16."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 0)


def choose_dtype(dtype: str | torch.dtype) -> torch.dtype | None:
    """Return the torch dtype of that name, or None for "auto", which is the checkpoint's own."""
    name = str(dtype).removeprefix("torch.")
    return DTYPES.get(one_of("dtype", DTYPE_ALIASES.get(name, name), ["auto", *DTYPES]))


def choose_bits(quantization: str | None, kernels: str) -> int | None:
    """Return the bits in a weight of that format, or None for weights that stay in `dtype`."""
    if quantization is None:
        return None
    bits = BITS[one_of("quantization", quantization, BITS)]
    if bits != AS_IN_THE_FILE and (kernels == "cuda" or (kernels == "triton" and bits == 16)):
        raise ValueError(
            f"The {kernels} kernels cannot multiply {quantization} weights. Leave out "
            "quantization, or leave kernels on auto."
        )
    return bits


def choose_device(name: str | torch.device, kernels: str) -> torch.device:
    """Return the device of that name. "auto" is a CUDA GPU if there is one, or else the CPU."""
    if name == "auto":
        name = "cuda" if kernels != "cpu" and torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise ValueError(f"torch cannot use the device {name!r} here. Try auto or cpu.") from error
    return device


def choose_kernels(
    name: str,
    device: torch.device,
    dtype: torch.dtype = torch.float32,
    head_dim: int = 64,
    quantization: str | None = None,
) -> Kernels:
    """Return the kernels of that name. Only "auto" may fall back to slower ones, with a warning."""
    chosen, bits = one_of("kernels", name, KERNELS), choose_bits(quantization, name)
    if name == "auto":
        chosen = {"cpu": "cpu", "cuda": "triton"}.get(device.type, "reference")
    if chosen == "reference":
        return reference_kernels(bits)
    if chosen == "cpu" and device.type != "cpu":
        raise ValueError(f"The cpu kernels cannot run on {device}. Leave one of the two on auto.")
    try:
        if chosen == "cpu":
            return cpu_kernels(bits)
        if bits == 16:
            raise BuildError("On a GPU, leave out quantization bf16, and set dtype to bfloat16.")
        return gpu_kernels(chosen, device, dtype, head_dim, bits)
    except BuildError as error:
        if name != "auto":
            raise
        logging.getLogger("nanoinfer").warning("Using the slower reference kernels. %s", error)
        return reference_kernels(bits)


def reference_kernels(bits: int | None) -> Kernels:
    if bits == AS_IN_THE_FILE:
        return GgufKernels()
    if bits == 16:
        return Bfloat16Kernels()
    return QuantisedKernels(bits) if bits else Kernels()


def cpu_kernels(bits: int | None) -> CpuKernels:
    if bits is None:
        return CpuKernels(load_library())
    if bits == 16:
        return PackedBf16Kernels(load_packed_bf16_library())
    kernels = (
        GgufCpuKernels(load_gguf_library())
        if bits == AS_IN_THE_FILE
        else QuantisedCpuKernels(load_quantised_library(), bits)
    )
    kernels.narrow_attention = gains_from_bf16()
    return kernels


def unquantised(backend: Backend) -> Backend:
    """Return the same back end, for a part of a model whose weights are to stay floats."""
    if not backend.quantization:
        return backend
    kernels = backend.kernels
    floats = CpuKernels(kernels.launcher.library) if isinstance(kernels, CpuKernels) else Kernels()
    return Backend(floats, backend.dtype, backend.device)
