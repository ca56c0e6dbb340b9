"""Loading the folder that writing.py has saved. Nothing is rounded again."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn

from nanoinfer.files import read_json_object
from nanoinfer.kernels.backend import DTYPES
from nanoinfer.kernels.quantised.layout import parts_of
from nanoinfer.loading.building import Cut, Family, QuantisedCheckpoint
from nanoinfer.loading.checkpoints.safetensors_file import list_safetensors
from nanoinfer.loading.config import LoadConfig
from nanoinfer.loading.fit import check_fit, outline_of
from nanoinfer.models.checkpoint import Checkpoint, Stored, damaged
from nanoinfer.models.layers import Matrix
from nanoinfer.models.weights import Prepared, weight_shapes

VERSION = 1
FORMATS = ["int8", "int4"]


class SavedCheckpoint(QuantisedCheckpoint):
    """Its `tensors` have the names and shapes of the original's, and only zeros."""

    saved: dict[str, Stored]
    quantization: str

    def build(self, family: type[Family], config: LoadConfig, cut: Cut | None) -> Family:
        quantization = self.quantization
        if config.quantization not in (None, quantization):
            raise ValueError(f"{self.folder} is in {quantization} already. Leave quantization out.")
        if cut or self.adapter:
            raise needs_floats(self)
        sizes, _ = family.read(self)
        sizes = replace(sizes, tie_word_embeddings="head.codes" not in self.saved)
        backend = replace(config, quantization=quantization).backend(self.dtype, sizes.head_dim)
        check_fit(family, sizes, backend)
        weights: Any = saved_weights(self, outline_of(family, sizes))
        return family(sizes, backend=backend, weights=weights)


def open_saved(path: Path) -> Checkpoint:
    saved = list_safetensors(path)
    with safe_open(path, framework="pt") as file:
        metadata = file.metadata() or {}
    if (version := metadata.get("nanoinfer_version")) != str(VERSION):
        raise ValueError(
            f"{path} is of version {version}, and this nanoinfer reads version {VERSION}. Upgrade "
            "nanoinfer, or quantise the model again."
        )
    try:
        dtype, quantization = DTYPES[metadata["dtype"]], metadata["quantization"]
        shapes = json.loads(metadata["source"]).items()
        zeros = {n: torch.zeros((), dtype=dtype, device="cpu").expand(s) for n, s in shapes}
        FORMATS.index(quantization)
    except (KeyError, ValueError, TypeError, AttributeError, RuntimeError) as error:
        raise damaged(path, f"its metadata is wrong: {error}") from error
    tensors = {name: Stored(tuple(z.shape), dtype, z.detach) for name, z in zeros.items()}
    config = read_json_object(path.with_name("config.json"))
    checkpoint = SavedCheckpoint(config, tensors, path.parent, [path])
    checkpoint.saved, checkpoint.quantization = saved, quantization
    return checkpoint


def needs_floats(checkpoint: SavedCheckpoint) -> ValueError:
    return ValueError(
        f"{checkpoint.folder} is in {checkpoint.quantization} already, so it can be neither split "
        "over ranks nor merged with an adapter. Name the model that it was made from."
    )


def saved_weights(
    checkpoint: SavedCheckpoint, outline: nn.Module
) -> Iterator[tuple[str, Tensor | Prepared]]:
    """Whatever is left over goes to `load_weights`, which refuses it."""
    saved, [path] = dict(checkpoint.saved), checkpoint.files
    for name, shape in weight_shapes(outline).items():
        names = [name.removesuffix("weight") + part for part in ("columns", "codes", "scales")]
        if all(own in saved for own in names):
            parts = [saved.pop(own) for own in names]
            yield name, Prepared(shape, partial(load_matrices, parts, path))
    for name, stored in saved.items():
        yield name, stored.read()


def load_matrices(parts: list[Stored], path: Path, layer: Matrix) -> None:
    kernels: Any = getattr(layer, "kernels", None)
    if not (isinstance(layer, Matrix) and hasattr(kernels, "layout")):
        raise damaged(path, "it has codes for a weight that is kept as floats")
    stacks = [part.read() if len(layer.shape) == 3 else part.read()[None] for part in parts]
    matrices, outputs = layer.matrices(), layer.shape[-2]
    for index, matrix in enumerate(matrices):
        columns, codes, scales = parts_of(matrix.detach(), kernels.layout(matrix, outputs))
        groups, code_bytes = codes.shape[2], 4 * codes.shape[3]
        shapes = columns.shape, (outputs, groups, code_bytes), (outputs, groups)
        for stack, shape, own in zip(stacks, shapes, (columns, codes, scales), strict=True):
            if (stack.shape, stack.dtype) != ((len(matrices), *shape), own.dtype):
                raise damaged(path, f"a matrix of {layer.shape} has a part of {stack.shape[1:]}")
        columns.copy_(stacks[0][index])
        copy_into_panels(codes, stacks[1][index].unflatten(-1, (-1, 4)))
        copy_into_panels(scales, stacks[2][index])


def copy_into_panels(panels: Tensor, rows: Tensor) -> None:
    """`panels` is [panels, outputs in one, ...]. Zeros fill up the last."""
    if panels.itemsize == 1 and panels.shape[1] > 1:  # four codes move as one number
        panels, rows = panels.view(torch.int32), rows.view(torch.int32)
    whole, rest = divmod(len(rows), panels.shape[1])
    panels[:whole] = rows[: len(rows) - rest].unflatten(0, (whole, panels.shape[1]))
    if rest:
        panels[whole] = 0
        panels[whole, :rest] = rows[-rest:]
