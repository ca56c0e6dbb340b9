"""Computing a norm together with the product before it, where the kernels gain by that.

Each half of a block ends in a Linear that adds to the residual stream, and the next half starts
with a norm of that stream. On a GPU, one kernel does the sum and the norm, and reads each row once:

    attention.out -> mlp_norm        mlp.down -> the next attention_norm, or the final norm

A model's `forward` stays as it is. The Linear computes both results, and the norm only collects
its own, which travels with the stream.

A product in 16 bits would need one more launch to cast its input. So whatever only a product or
SwiGLU reads is stored in 16 bits at once. The residual stream and the hidden states stay float32.
"""

from typing import Any

import torch
from torch import Tensor, nn

from nanoinfer.kernels.backend import Backend
from nanoinfer.kernels.reference import Norm
from nanoinfer.models.layers import LayerNorm, Linear, RMSNorm


class FusedNorm(nn.Module):
    """Takes the place of a LayerNorm or an RMSNorm, with the same weights."""

    def __init__(self, plain: LayerNorm | RMSNorm, dtype: torch.dtype) -> None:
        super().__init__()
        self.kernels, self.eps, self.dtype = plain.kernels, plain.eps, dtype
        self.weight, self.bias = plain.weight, getattr(plain, "bias", None)

    def forward(self, x: Tensor) -> Tensor:
        if self in getattr(x, "normed_by", ()):  # the Linear that made x has done our work
            return x.normed_by.pop(self)  # type: ignore[attr-defined]
        if self.bias is None:
            return self.kernels.rms_norm(x, self.weight, self.eps)
        return self.kernels.layer_norm(x, self.weight, self.bias, self.eps)


class FusedLinear(Linear):
    """Takes the place of a Linear with no activation, whose result `norm` reads next."""

    def __init__(self, plain: Linear, norm: FusedNorm, backend: Backend) -> None:
        outputs, inputs = plain.shape
        super().__init__(inputs, outputs, backend, bias=plain.bias is not None)
        self.next_norm = (norm,)  # in a tuple, or torch would adopt it

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if residual is None:
            return super().forward(x)
        (norm,), outputs = self.next_norm, self.shape[0]
        arguments = Norm(norm.weight, norm.bias, norm.eps, norm.dtype)
        y, normed = self.kernels.linear_and_norm(
            x, self.weight, outputs, self.bias, residual, arguments
        )
        y.normed_by = {norm: normed}  # type: ignore[attr-defined]
        return y


class NarrowLinear(Linear):
    """Takes the place of a Llama's `gate_up`. Its result is a step's largest, and is read once."""

    kernels: Any  # the GPU's, which have `product`

    def __init__(self, plain: Linear, backend: Backend) -> None:
        outputs, inputs = plain.shape
        super().__init__(inputs, outputs, backend, bias=False)
        self.dtype = backend.dtype

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        y = self.kernels.product(x, self.weight, self.shape[0], self.dtype)
        return y if residual is None else y + residual


def fuse_norms(model: Any, narrow: bool = False) -> None:
    """Exchange those layers in a GPT or a Llama that has been built, but has no weights yet.

    `narrow` allows 16 bits between the layers. It is not for a subclass, which may have plain
    torch there that expects float32.
    """
    if not model.backend.kernels.fuses_norm:
        return
    dtype = model.backend.dtype if narrow else torch.float32
    model.backend.kernels.dtype = dtype
    for i, block in enumerate(model.blocks):
        is_last = i == len(model.blocks) - 1
        next_norm = "final_norm" if is_last else f"blocks.{i + 1}.attention_norm"
        fuse(model, f"blocks.{i}.attention.out", f"blocks.{i}.mlp_norm", dtype)
        fuse(model, f"blocks.{i}.mlp.down", next_norm, torch.float32 if is_last else dtype)
        if narrow and hasattr(block.mlp, "gate_up") and block.mlp.gate_up.bias is None:
            block.mlp.gate_up = NarrowLinear(block.mlp.gate_up, model.backend)


def fuse(model: Any, linear_name: str, norm_name: str, dtype: torch.dtype) -> None:
    norm = FusedNorm(model.get_submodule(norm_name), dtype)
    linear = FusedLinear(model.get_submodule(linear_name), norm, model.backend)
    model.set_submodule(norm_name, norm)
    model.set_submodule(linear_name, linear)
