"""From a checkpoint into a model, one tensor at a time. loading/ reads the files.

Only one tensor is ever in memory twice, and the largest goes first, while the model is still
empty. So loading needs hardly more memory than the model itself, even if it changes the dtype.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nanoinfer.models.layers import Matrix


class Prepared(NamedTuple):
    """Takes the place of a matrix that was quantised before it was saved."""

    shape: tuple[int, ...]
    load_into: Callable[[Any], None]  # its layer


def weight_shapes(model: nn.Module) -> dict[str, tuple[int, ...]]:
    """Return the shape of each weight as a checkpoint has it, before any packing."""
    shapes = {name: tuple(weight.shape) for name, weight in model.named_parameters()}
    for name, layer in model.named_modules():
        if isinstance(layer, Matrix):
            shapes[f"{name}.weight"] = layer.shape
    return shapes


@torch.no_grad()
def load_weights(model: nn.Module, tensors: Iterable[tuple[str, Tensor | Prepared]]) -> None:
    """Copy named tensors into the model. Each of its weights must be among them."""
    if next(model.parameters()).is_meta:
        return  # it has shapes but no memory: see loading/fit.py
    missing = weight_shapes(model)
    for name, tensor in tensors:
        shape = missing.pop(name, None)
        if isinstance(tensor, Prepared):  # whoever prepared it has checked its shape
            tensor.load_into(model.get_submodule(name.removesuffix(".weight")))
            continue
        if tensor.shape != shape or not is_plain_float(tensor):
            raise ValueError(
                f"The checkpoint's {name} is {tensor.dtype} of shape {tuple(tensor.shape)}, but "
                f"its config calls for {f'floats of shape {shape}' if shape else 'no such weight'}."
                " Check that the two belong together."
            )
        layer = model.get_submodule(name.rpartition(".")[0])
        if isinstance(layer, Matrix) and name.endswith(".weight"):
            each = tensor if tensor.ndim == 3 else [tensor]
            for matrix, values in zip(layer.matrices(), each, strict=True):
                layer.kernels.fill_weight(matrix, values)
            del each, values
        else:
            model.get_parameter(name).copy_(tensor)
        del tensor  # before the next is read
    if missing:
        raise ValueError(
            f"The checkpoint lacks {len(missing)} of the model's weights, such as "
            f"{next(iter(missing))}. Download or save it again."
        )


def is_plain_float(tensor: Tensor) -> bool:
    """Floats of 8 bits are not: they mean nothing without the scales that are stored elsewhere."""
    return tensor.is_floating_point() and tensor.itemsize > 1


def random_weights(model: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """Yield weights as they are before training: small matrices, and vectors that do nothing."""
    for name, shape in weight_shapes(model).items():
        if name.endswith("bias"):
            yield name, torch.zeros(shape)
        elif len(shape) == 1:  # the scale of a norm, of either kind
            yield name, torch.ones(shape)
        else:
            yield name, torch.randn(shape).mul_(0.02)
