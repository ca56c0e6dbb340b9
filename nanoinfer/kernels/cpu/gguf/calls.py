"""The C kernels for GGUF's matrices, called from Python. Matrices of floats go the usual way."""

import ctypes
from pathlib import Path

import torch
from torch import Tensor

from nanoinfer.kernels.cpu.build import KERNELS
from nanoinfer.kernels.cpu.calls import CpuKernels, linear_arguments
from nanoinfer.kernels.cpu.checks import address
from nanoinfer.kernels.cpu.memory import empty
from nanoinfer.kernels.cpu.quantised.calls import load_with_dot_products
from nanoinfer.kernels.gguf.reference import check_outputs, has_blocks
from nanoinfer.kernels.quantised.groups import GROUP
from nanoinfer.kernels.reference import Activation
from nanoinfer.kernels.reference_experts import ExpertOperations, Routing

SOURCES = tuple(sorted(Path(__file__).parent.glob("*.c")))
INPUTS_WORDS = 13  # the size of an Inputs, in linear.c, in 4-byte words


def load_gguf_library() -> ctypes.CDLL:
    return load_with_dot_products([*KERNELS, *SOURCES])


class GgufCpuKernels(CpuKernels):
    def __init__(self, library: ctypes.CDLL) -> None:
        super().__init__(library)
        self.block_panel: int = library.gguf_panel_width()

    def _blocks(self, weight: Tensor, outputs: int) -> tuple[int, int]:
        """Return a weight's address, and a format that C ignores: each panel names its own."""
        if self.launcher.recording is None:  # a graph is captured from layers, whose sizes agree
            check_outputs(weight, outputs)
        return address("weight", weight, weight.shape, torch.uint8), 0

    def embed(
        self, ids: Tensor, weight: Tensor, size: int, residual: Tensor | None = None
    ) -> Tensor:
        if not has_blocks(weight):
            return super().embed(ids, weight, size, residual)
        out, arguments = self._embed_arguments(ids, size, len(weight), residual)
        self.launch("gguf_embed", *arguments, *self._blocks(weight, size))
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
        if not has_blocks(weight):
            return super().linear(x, weight, outputs, bias, activation, residual)
        out, arguments = linear_arguments(x, outputs, bias, activation, residual)
        address("x", x, (len(x), len(weight)))
        groups = empty(len(weight) // GROUP, len(x), INPUTS_WORDS)
        self.launch("gguf_linear", *arguments, *self._blocks(weight, outputs), groups.data_ptr())
        return out

    def experts(
        self, x: Tensor, routing: Routing, gate_up: Tensor, down: Tensor, inner: int
    ) -> Tensor:
        if has_blocks(gate_up) != has_blocks(down):  # the C kernel has one product for both
            return ExpertOperations.experts(self, x, routing, gate_up, down, inner)
        return super().experts(x, routing, gate_up, down, inner)

    def _experts_kernel(self, stack: Tensor) -> str:
        return "gguf_experts" if has_blocks(stack) else super()._experts_kernel(stack)

    def _matrix(self, stack: Tensor, outputs: int, inputs: int) -> tuple[tuple[int, ...], int]:
        if not has_blocks(stack):
            return super()._matrix(stack, outputs, inputs)
        if self.launcher.recording is None:
            check_outputs(stack[0], outputs)
        return (inputs, stack.shape[2]), 0
