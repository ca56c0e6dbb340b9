"""The C kernels, called from Python: check the tensors, allocate the result, and launch."""

import ctypes
from collections.abc import Sequence

import torch
from torch import Tensor

from nanoinfer.kernels.cpu.attention_calls import CpuAttentionOperations
from nanoinfer.kernels.cpu.checks import (
    NULL,
    address,
    buffer_address,
    check_indices,
    draw_bytes,
    dtype_code,
    heads_at,
    row_or_rows,
    rows_at,
    sizes,
)
from nanoinfer.kernels.cpu.expert_calls import CpuExpertOperations
from nanoinfer.kernels.cpu.launcher import Launcher
from nanoinfer.kernels.cpu.lora_calls import CpuLoraOperations
from nanoinfer.kernels.cpu.memory import empty, empty_in_huge_pages
from nanoinfer.kernels.cpu.recurrent_calls import CpuRecurrentOperations
from nanoinfer.kernels.fast_paths import SamplingMetadata
from nanoinfer.kernels.reference import Activation, Kernels
from nanoinfer.kernels.reference_later import GATE_FUNCTIONS

ACTIVATION_CODES = {None: 0, "gelu": 1, "exact_gelu": 2}  # as in activation.h
GATE_CODES = {name: code for code, name in enumerate(GATE_FUNCTIONS)}  # as in gate.c


def linear_arguments(
    x: Tensor, outputs: int, bias: Tensor | None, activation: Activation, residual: Tensor | None
) -> tuple[Tensor, list[int]]:
    """Return an empty result, and the fields of linear.h's struct that precede the weight."""
    if activation not in ACTIVATION_CODES:
        raise ValueError(f"The C kernels have no activation called {activation!r}.")
    rows, inputs = sizes("x", x, 2)
    out = empty(rows, outputs)
    return out, [
        address("x", x, (rows, inputs)),
        NULL if bias is None else address("bias", bias, (outputs,)),
        NULL if residual is None else address("residual", residual, (rows, outputs)),
        *(out.data_ptr(), rows, inputs, outputs, ACTIVATION_CODES[activation]),
    ]


class CpuKernels(
    CpuAttentionOperations, CpuExpertOperations, CpuLoraOperations, CpuRecurrentOperations, Kernels
):
    """Vectorised C, on as many threads as torch is set to use."""

    name = "cpu"

    def __init__(self, library: ctypes.CDLL) -> None:
        self.launcher = Launcher(library)
        self.launch = self.launcher.launch
        self.panel: int = library.panel_width()
        self.group_rows = library.experts_group_rows()
        self.tile_rows: int = library.tile_rows()

    def empty_weight(
        self, outputs: int, inputs: int, dtype: torch.dtype, device: torch.device
    ) -> Tensor:
        return empty_in_huge_pages(self._panels(outputs), inputs, self.panel, dtype=dtype)

    def fill_weight(self, weight: Tensor, values: Tensor) -> None:
        whole, rest = divmod(len(values), self.panel)
        panels = values[: whole * self.panel].unflatten(0, (whole, self.panel))
        weight[:whole] = panels.transpose(1, 2)
        if rest:
            weight[whole] = 0
            weight[whole, :, :rest] = values[-rest:].T

    def _panels(self, outputs: int) -> int:
        return (outputs + self.panel - 1) // self.panel

    def _weight(self, weight: Tensor, outputs: int, inputs: int) -> tuple[int, int]:
        """Return a weight's address and format."""
        shape = self._panels(outputs), inputs, self.panel
        return address("weight", weight, shape, weight.dtype), dtype_code(weight)

    def _matrix(self, stack: Tensor, outputs: int, inputs: int) -> tuple[tuple[int, ...], int]:
        return (self._panels(outputs), inputs, self.panel), dtype_code(stack)

    def _embed_arguments(
        self, ids: Tensor, size: int, width: int, residual: Tensor | None
    ) -> tuple[Tensor, list[int]]:
        """Check the ids. Return an empty result, and embed.h's fields before the weight."""
        (rows,) = sizes("ids", ids, 1)
        out = empty(rows, width)
        arguments = [
            address("ids", ids, (rows,), torch.int64),
            NULL if residual is None else address("residual", residual, (rows, width)),
            *(out.data_ptr(), rows, width),
        ]
        self.launcher.check(check_indices, "ids", ids, size)
        return out, arguments

    def embed(
        self, ids: Tensor, weight: Tensor, size: int, residual: Tensor | None = None
    ) -> Tensor:
        _, width, _ = sizes("weight", weight, 3)
        out, arguments = self._embed_arguments(ids, size, width, residual)
        self.launch("embed", *arguments, *self._weight(weight, size, width))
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
        matrix = self._weight(weight, outputs, inputs=sizes("x", x, 2)[1])
        out, arguments = linear_arguments(x, outputs, bias, activation, residual)
        self.launch("linear", *arguments, *matrix)
        return out

    def layer_norm(self, x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
        rows, width = sizes("x", x, 2)
        out = empty(rows, width)
        self.launch(
            "layer_norm",
            address("x", x, (rows, width)),
            address("weight", weight, (width,)),
            address("bias", bias, (width,)),
            out.data_ptr(),
            *(rows, width, eps),
        )
        return out

    def log_softmax(self, logits: Tensor) -> Tensor:
        (rows, width), stride = sizes("logits", logits, 2), logits.stride(0)
        out = empty(rows, width)
        self.launch(
            "log_softmax",
            address("logits", logits, (rows, width), strides=(stride, 1)),
            out.data_ptr(),
            *(rows, width, stride),
        )
        return out

    def sample(self, logits: Tensor, draws: Sequence[SamplingMetadata]) -> list[int]:
        (rows, width), stride = sizes("logits", logits, 2), logits.stride(0)
        packed = bytearray().join([draw_bytes(draw, rows, width) for draw in draws])
        heap_size = max([1] + [draw.top_k for draw in draws if draw.top_k < width])
        # Bytes are quicker to make and to read than tensors. An id takes 8, as does a heap's entry.
        out, heaps = bytearray(8 * len(draws)), bytearray(8 * heap_size * torch.get_num_threads())
        self.launch(
            "sample",
            address("logits", logits, (rows, width), strides=(stride, 1)),
            *map(buffer_address, (packed, out, heaps)),
            *(len(draws), width, stride, heap_size),
        )
        return memoryview(out).cast("q").tolist()

    def rms_norm(self, x: Tensor, weight: Tensor, eps: float) -> Tensor:
        rows = x.unsqueeze(1) if x.dim() == 2 else x
        tokens, heads, width = sizes("x", rows, 3)
        out = empty(*x.shape)
        self.launch(
            "rms_norm",
            heads_at("x", rows, (tokens, heads, width)),
            address("weight", weight, (width,)),
            out.data_ptr(),
            *(tokens, x.stride(0), heads, width, eps),
        )
        return out

    def rope_cos_sin(self, positions: Tensor, frequencies: Tensor, scale: float = 1.0) -> Tensor:
        (tokens,), (pairs,) = sizes("positions", positions, 1), sizes("frequencies", frequencies, 1)
        out = empty(tokens, 2, pairs)
        self.launch(
            "rope_cos_sin",
            address("positions", positions, (tokens,), torch.int64),
            address("frequencies", frequencies, (pairs,)),
            *(out.data_ptr(), tokens, pairs, scale),
        )
        return out

    def rope(self, x: Tensor, cos_sin: Tensor) -> Tensor:
        tokens, heads, head_dim = sizes("x", x, 3)
        heads_at("x", x, (tokens, heads, head_dim // 2 * 2))
        address("cos_sin", cos_sin, (tokens, 2, head_dim // 2))
        return self.partial_rope(x, cos_sin)

    def partial_rope(self, x: Tensor, cos_sin: Tensor) -> Tensor:
        tokens, heads, head_dim = sizes("x", x, 3)
        pairs = min(sizes("cos_sin", cos_sin, 3)[2], head_dim // 2)
        out = empty(tokens, heads, head_dim)
        self.launch(
            "rope",
            heads_at("x", x, (tokens, heads, head_dim)),
            address("cos_sin", cos_sin, (tokens, 2, pairs)),
            out.data_ptr(),
            *(tokens, x.stride(0), heads, head_dim, pairs),
        )
        return out

    def swiglu(self, x: Tensor) -> Tensor:
        rows, both = sizes("x", x, 2)
        width, out = both // 2, empty(rows, both // 2)
        self.launch(
            "swiglu",
            address("x", x, (rows, 2 * width)),
            *(out.data_ptr(), rows, width),
        )
        return out

    def scale_and_add(self, x: Tensor, factor: float, residual: Tensor | None = None) -> Tensor:
        shape = sizes("x", x, 2)
        added, stride = (NULL, 0) if residual is None else row_or_rows("residual", residual, shape)
        out = empty(*shape)
        inputs = address("x", x, shape), added
        self.launch("scale_and_add", *inputs, out.data_ptr(), *shape, stride, factor)
        return out

    def gate(self, x: Tensor, function: str, y: Tensor) -> Tensor:
        if function not in GATE_CODES:
            raise ValueError(f"The C kernels have no gate called {function!r}.")
        shape = sizes("x", x, 2)
        (factors, stride), out = row_or_rows("y", y, shape), empty(*shape)
        self.launch(
            "gate",
            *(rows_at("x", x, shape), factors, out.data_ptr()),
            *(*shape, x.stride(0), stride, GATE_CODES[function]),
        )
        return out
