"""The kernels for packed bfloat16 (two numbers in 32 bits), called from Python."""

import ctypes
from pathlib import Path

import torch
from torch import Tensor

from nanoinfer.kernels.cpu.build import KERNELS, cpu_features, load_library
from nanoinfer.kernels.cpu.calls import CpuKernels, linear_arguments
from nanoinfer.kernels.cpu.checks import address, sizes
from nanoinfer.kernels.cpu.memory import empty
from nanoinfer.kernels.reference import Activation

SOURCES = tuple(sorted(Path(__file__).parent.glob("*.c")))
NARROW_ATTENTION = Path(__file__).with_name("attention.c")  # which quantised weights use too
BF16_FLAG = "-mavx512bf16"
# torch holds two packed numbers as one int32. The code is the format's number in storage.h.
PACKED_BF16, PACKED_BF16_CODE = torch.int32, 3


def has_bf16_dot_product() -> bool:
    """Return whether the CPU has AVX-512 BF16. Without it these kernels work, but no faster."""
    is_wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return is_wide and bool(cpu_features().get("avx512_bf16"))


def gains_from_bf16() -> bool:
    """On AMD's CPUs that dot product does twice the work of float32's, but on Intel's, half."""
    return has_bf16_dot_product() and bool(cpu_features().get("sse4a"))  # only AMD has SSE4a


def load_packed_bf16_library() -> ctypes.CDLL:
    return load_library([*KERNELS, *SOURCES], [[BF16_FLAG], []] if has_bf16_dot_product() else [[]])


class PackedBf16Kernels(CpuKernels):
    """A matrix is packed like any other, as if each pair of its inputs were one."""

    experts_kernel = "packed_bf16_experts"
    narrow_attention = True

    def empty_weight(
        self, outputs: int, inputs: int, dtype: torch.dtype, device: torch.device
    ) -> Tensor:
        if inputs % 2:
            raise ValueError(
                f"The bf16 kernels take inputs in pairs, but a matrix has {inputs}. Leave out "
                "quantization, and set dtype to bfloat16."
            )
        return super().empty_weight(outputs, inputs // 2, PACKED_BF16, device)

    def fill_weight(self, weight: Tensor, values: Tensor) -> None:
        rounded = torch.empty_like(
            values, dtype=torch.bfloat16, memory_format=torch.contiguous_format
        )
        super().fill_weight(weight, rounded.copy_(values).view(PACKED_BF16))

    def _weight(self, weight: Tensor, outputs: int, inputs: int) -> tuple[int, int]:
        shape = self._panels(outputs), inputs // 2, self.panel
        return address("weight", weight, shape, PACKED_BF16), PACKED_BF16_CODE

    def _matrix(self, stack: Tensor, outputs: int, inputs: int) -> tuple[tuple[int, ...], int]:
        if stack.dtype != PACKED_BF16 or inputs % 2:
            raise ValueError("Make the stack of experts with these kernels' empty_stack.")
        return (self._panels(outputs), inputs // 2, self.panel), PACKED_BF16_CODE

    def embed(
        self, ids: Tensor, weight: Tensor, size: int, residual: Tensor | None = None
    ) -> Tensor:
        width = 2 * sizes("weight", weight, 3)[1]
        out, arguments = self._embed_arguments(ids, size, width, residual)
        self.launch("packed_bf16_embed", *arguments, *self._weight(weight, size, width))
        return out

    def linear(
        self,
        x: Tensor,
        weight: Tensor,
        outputs: int,
        bias: Tensor | None = None,
        activation: Activation = None,
        residual: Tensor | None = None,
    ) -> Tensor:
        out, arguments = linear_arguments(x, outputs, bias, activation, residual)
        rows, pairs = len(x), sizes("weight", weight, 3)[1]
        address("x", x, (rows, 2 * pairs))
        matrix, rounded = self._weight(weight, outputs, 2 * pairs), empty(rows, pairs)
        self.launch("packed_bf16_linear", *arguments, *matrix, rounded.data_ptr())
        return out
