"""The quantised C kernels, called from Python.

They are built into one library with all the others, so that there is still one pool of threads.
"""

import ctypes
import math
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from nanoinfer.kernels.cpu.build import KERNELS, Extras, cpu_features, load_library
from nanoinfer.kernels.cpu.calls import CpuKernels, linear_arguments
from nanoinfer.kernels.cpu.checks import DTYPE_CODES, address
from nanoinfer.kernels.cpu.memory import empty, empty_in_huge_pages
from nanoinfer.kernels.cpu.packed_bf16.calls import BF16_FLAG, NARROW_ATTENTION, gains_from_bf16
from nanoinfer.kernels.quantised.layout import DTYPE_OF, Layout, layout_of, write_header
from nanoinfer.kernels.quantised.reference import QuantisedKernels
from nanoinfer.kernels.reference import Activation

SOURCES = tuple(sorted(Path(__file__).parent.glob("*.c")))
INPUT_GROUP_WORDS, REMAINDER_WORDS = 10, 11  # in 4 bytes each: see inputs.h and pair_limit.h
BAND, STRIP = 16, 128  # the rows, or the columns, that one task adds up, as in columns.c


def load_quantised_library() -> ctypes.CDLL:
    return load_with_dot_products([*KERNELS, *SOURCES])


def load_with_dot_products(sources: Sequence[Path]) -> ctypes.CDLL:
    """Build for the CPU's dot product of bytes, and with narrow attention if that is faster."""
    extras = dot_product_flags(torch.backends.cpu.get_cpu_capability(), cpu_features())
    if gains_from_bf16():
        return load_library([*sources, NARROW_ATTENTION], [[*extras[0], BF16_FLAG], *extras])
    return load_library(sources, extras)


def dot_product_flags(vectors: str, features: Mapping[str, object]) -> Extras:
    """Return the flags for the best dot product that this CPU has, and then for the next best."""
    if vectors == "AVX512":
        older = [["-mavx512bw"]]
        return [["-mavx512vnni"], *older] if features.get("avx512_vnni") else older
    if vectors == "AVX2" and features.get("avx_vnni"):
        return [["-mavxvnni"], []]
    if features.get("dot"):  # on Arm
        # Apple's cores take as long for one SMMLA as for two SDOTs, and so gain nothing from i8mm.
        gains = features.get("i8mm") and sys.platform != "darwin"
        return [*(arm_flags("dotprod+i8mm") if gains else []), *arm_flags("dotprod"), []]
    return [[]]


def arm_flags(extensions: str) -> Extras:
    """Return gcc's and clang's spelling of some extensions, and then zig's."""
    return [[f"-march=armv8.2-a+{extensions}"], [f"-mcpu=baseline+{extensions}"]]


class QuantisedCpuKernels(QuantisedKernels, CpuKernels):
    """Weights have the reference's codes and scales, in panels as wide as C asks for."""

    experts_kernel = "quantised_experts"

    def __init__(self, library: ctypes.CDLL, bits: int) -> None:
        CpuKernels.__init__(self, library)
        self.bits, self.panel = bits, library.quantised_panel_width()

    def _empty_matrix(self, layout: Layout, device: torch.device) -> Tensor:
        return empty_in_huge_pages(*layout.shape, dtype=DTYPE_OF[layout.bits])

    def fill_weight(self, weight: Tensor, values: Tensor) -> None:
        """Write the bytes that `write_matrix` would. That still takes whatever C cannot read."""
        if not (values.is_cpu and values.dtype in DTYPE_CODES and values.numel()):
            return super().fill_weight(weight, values)
        layout = self.layout(weight, len(values))
        matrix = address("weight", weight, layout.shape, weight.dtype)
        if 1 not in values.stride():  # C reads along the rows, or else down the columns
            values = values.clone(memory_format=torch.contiguous_format)
        shape, strides = (layout.outputs, layout.inputs), values.stride()
        start = address("values", values, shape, values.dtype, strides)
        source = start, *shape, *strides, DTYPE_CODES[values.dtype]  # the fields of source.h

        write_header(weight, layout, *self._mean_and_spread(source, layout))
        self.launch("quantised_codes", *source, matrix, layout.bits)

    def _mean_and_spread(self, source: tuple[int, ...], layout: Layout) -> tuple[Tensor, Tensor]:
        outputs, inputs, slab_rows = layout.outputs, layout.inputs, layout.slab_rows
        mean, variance = empty(inputs), empty(inputs)
        shares, slab_sums = empty(outputs), empty(math.ceil(outputs / slab_rows), inputs)
        room = max(outputs, BAND * inputs, min(slab_rows, outputs) * min(STRIP, inputs))
        scratch = empty(torch.get_num_threads(), room)
        self.launch(
            "quantised_columns",
            *source,
            *(tensor.data_ptr() for tensor in (mean, variance, shares, slab_sums, scratch)),
            *(room, slab_rows),
        )
        return mean, variance.sqrt()  # here, since torch's root and C's can differ in the last bit

    def _matrix(self, stack: Tensor, outputs: int, inputs: int) -> tuple[tuple[int, ...], int]:
        if stack.dtype != DTYPE_OF[self.bits]:
            raise ValueError("Make the stack of experts with these kernels' empty_stack.")
        return Layout(outputs, inputs, self.bits, self.panel).shape, self.bits

    def embed(
        self, ids: Tensor, weight: Tensor, size: int, residual: Tensor | None = None
    ) -> Tensor:
        layout = layout_of(weight, size, self.panel)
        out, arguments = self._embed_arguments(ids, size, layout.inputs, residual)
        table = address("weight", weight, weight.shape, weight.dtype)
        self.launch("quantised_embed", *arguments, table, layout.bits)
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
        rows, layout = len(x), layout_of(weight, outputs, self.panel)
        address("x", x, (rows, layout.inputs))
        row_words = layout.blocks[1] * INPUT_GROUP_WORDS + REMAINDER_WORDS
        groups, offsets = empty(rows * row_words), empty(rows)
        self.launch(
            "quantised_linear",
            *arguments,
            *(address("weight", weight, weight.shape, weight.dtype), layout.bits),
            *(groups.data_ptr(), offsets.data_ptr()),
        )
        return out
