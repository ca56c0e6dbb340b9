"""The kernels that read a weight, for GGUF's matrices, in plain torch.

This file is the definition: the `gguf` package turns the rows back into floats, and the inputs are
rounded to 8 bits, as in our own formats. A matrix that the file has as floats is an ordinary one.
"""

import numpy as np
import torch
from torch import Tensor

from nanoinfer.kernels.gguf.layout import header_of, read_panel
from nanoinfer.kernels.quantised.groups import GROUP, round_inputs
from nanoinfer.kernels.quantised.reference import MOST_AS_FLOATS
from nanoinfer.kernels.reference import Activation, Kernels
from nanoinfer.kernels.reference_later import GATE_FUNCTIONS


def has_blocks(weight: Tensor) -> bool:
    """Such a matrix is bytes. Its rows mean nothing, but there are as many as there are inputs."""
    return weight.dtype == torch.uint8


def check_outputs(weight: Tensor, outputs: int) -> None:
    if (own := int(weight.view(-1)[:8].view(torch.int64))) != outputs:
        raise ValueError(f"This matrix has {own} outputs, not {outputs}.")


def read_rows(weight: Tensor, outputs: int, panel: int, rows: Tensor) -> Tensor:
    """Return some rows of the matrix, as floats."""
    import gguf

    check_outputs(weight, outputs)
    memory, inputs = weight.detach().view(-1).numpy(), len(weight)
    _, panels, order = header_of(memory, outputs, inputs, panel)
    needed, places = np.unique(rows.numpy() // panel, return_inverse=True)
    floats = np.empty((len(needed), panel, inputs // GROUP, GROUP), np.float32)
    for own, (type, start) in zip(floats, panels[needed].tolist(), strict=True):
        stored = read_panel(memory, start, type, inputs, panel)
        values = gguf.dequantize(stored, gguf.GGMLQuantizationType(type))
        own[:, order] = values.reshape(own.shape)
    return torch.from_numpy(floats[places, rows.numpy() % panel]).flatten(1)


class GgufKernels(Kernels):
    block_panel = 32  # see layout.py

    def embed(
        self, ids: Tensor, weight: Tensor, size: int, residual: Tensor | None = None
    ) -> Tensor:
        if not has_blocks(weight):
            return super().embed(ids, weight, size, residual)
        y = read_rows(weight, size, self.block_panel, ids)
        return y if residual is None else y + residual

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
        x, slabs = round_inputs(x), torch.arange(outputs).split(MOST_AS_FLOATS // len(weight) + 1)
        y = torch.cat([x @ read_rows(weight, outputs, self.block_panel, s).T for s in slabs], 1)
        if bias is not None:
            y = y + bias
        if activation:
            y = GATE_FUNCTIONS[activation](y)
        return y if residual is None else y + residual
