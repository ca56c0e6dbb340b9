"""From an adapter's layers to ours, for any family.

An adapter names the layers of transformers' model. A family stacks some of those into one matrix,
and may reorder or transpose them. To find out how, we let the family read a checkpoint in which
each adapted matrix is one column that numbers its rows, and see where the numbers end up:

    q_proj  1 2 3 4     k_proj  0 0     v_proj  5 6     ->     attention.qkv  1 2 3 4 0 0 5 6

A stacked layer then gets one pair of factors, whose rank is the sum of its parts' ranks.

unread.py numbers rows too, but only for a family that does nothing to a matrix but move its rows.
Here the family may be GPT-2, which transposes them, or a user's own, which may change them.
"""

import logging
import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from nanoinfer.loading.adapters.peft_folder import (
    ADVICE_TO_MERGE,
    Factors,
    adapter_file,
    read_factors,
)
from nanoinfer.models.checkpoint import Checkpoint, Stored
from nanoinfer.models.model import Model, NamedTensors
from nanoinfer.models.weights import is_plain_float

# A checkpoint and a model in memory often differ in these.
PREFIXES = re.compile(r"^((model|transformer|language_model)\.)*")
TABLES = re.compile(r"(lm_head|embed_tokens\w*|wte|wpe)$")
MOST_ROUNDING, SAMPLE_STEP = 0.1, 37  # see `merged`


class LayerAdapter(NamedTuple):
    """What an adapter adds to one of our layers is x @ a @ b. Both are float32."""

    a: Tensor  # [inputs, rank]
    b: Tensor  # [rank, outputs], with the scale in it


class Place(NamedTuple):
    """Where the outputs of one of the adapter's layers are among those of one of ours."""

    weight: str  # our name for it
    shape: tuple[int, int]  # ours: outputs, inputs
    our_rows: Tensor
    their_rows: Tensor


def read_adapter(folder: Path, family: type[Model], base: Checkpoint) -> dict[str, LayerAdapter]:
    """Return the adapter of each of our layers that has one, by the layer's name."""
    if base.is_dummy:
        raise ValueError("An adapter belongs to a trained model. Leave load_format on auto.")
    factors, parts = read_factors(folder), dict[str, list[LayerAdapter]]()
    path = adapter_file(folder)
    places = places_of(stored_names(factors, base, path), family, base)
    for layer, (a, b, scale) in factors.items():
        if layer not in places:
            raise ValueError(
                f"The adapter in {path} changes {layer}, which is no plain linear layer of this "
                f"model here. {ADVICE_TO_MERGE}"
            )
        weight, (outputs, inputs), our_rows, their_rows = places[layer]
        if (a.shape[1], b.shape[0]) != (inputs, len(their_rows)):
            raise ValueError(
                f"The adapter in {path} takes {layer} from {a.shape[1]} numbers to {b.shape[0]}, "
                f"but in this model it goes from {inputs} to {len(their_rows)}. Check that the "
                "adapter was trained on this model."
            )
        spread = torch.zeros(b.shape[1], outputs, dtype=torch.float32, device="cpu")
        spread[:, our_rows] = finite(b, scale, layer, path)[their_rows].T
        part = LayerAdapter(finite(a, 1, layer, path).T, spread)
        parts.setdefault(weight.removesuffix(".weight"), []).append(part)
    return {
        name: LayerAdapter(torch.cat([p.a for p in own], dim=1), torch.cat([p.b for p in own]))
        for name, own in parts.items()
    }


def finite(stored: Stored, scale: float, layer: str, path: Path) -> Tensor:
    tensor = stored.read()
    if not (is_plain_float(tensor) and (tensor := tensor.float() * scale).isfinite().all()):
        raise ValueError(
            f"The matrices for {layer} in {path}, with their scale, are not all finite floats. "
            "Save them again."
        )
    return tensor


def stored_names(factors: Mapping[str, Factors], base: Checkpoint, path: Path) -> dict[str, str]:
    """Return the checkpoint's name for each adapted layer's weight."""
    matrices = {PREFIXES.sub("", n): n for n in base.names if len(base.tensors[n].shape) == 2}
    names = {}
    for layer in factors:
        if TABLES.search(layer):
            raise ValueError(f"The adapter in {path} changes the table {layer}. {ADVICE_TO_MERGE}")
        if (name := matrices.get(PREFIXES.sub("", f"{layer}.weight"))) is None:
            raise ValueError(
                f"The adapter in {path} changes {layer}, which this model does not have. Check "
                "that it was trained on this model."
            )
        names[layer] = name
    return names


def places_of(names: Mapping[str, str], family: type[Model], base: Checkpoint) -> dict[str, Place]:
    """A layer is left out unless each of its rows ends up once, unchanged, in one matrix."""
    step, columns = 1 + max(base.tensors[name].shape[0] for name in names.values()), {}
    for index, name in enumerate(names.values(), start=1):
        rows = torch.arange(base.tensors[name].shape[0], dtype=torch.float64, device="cpu")
        columns[name] = (index * step + rows)[:, None]
    probes = {
        name: stored._replace(read=partial(probe, stored.shape, columns.get(name)))
        for name, stored in base.tensors.items()
    }
    _, weights = family.read(Checkpoint(base.config, probes, base.folder))

    layers, places = list(names), {}
    for weight, numbers in weights:
        if numbers.ndim != 2 or 1 not in numbers.shape:
            continue
        indices, rows = numbers.flatten().div(step, rounding_mode="floor"), numbers.flatten() % step
        for index in set(indices.tolist()) & set(range(1, len(layers) + 1)):
            layer, (ours,) = layers[int(index) - 1], torch.where(indices == index)
            count, other = base.tensors[names[layer]].shape
            if rows[ours].sort().values.tolist() != list(range(count)):
                continue
            if numbers.shape[1] == 1:
                places[layer] = Place(weight, (len(numbers), other), ours, rows[ours].long())
            else:  # GPT-2 stores [inputs, outputs]
                same = torch.arange(other, device="cpu")
                places[layer] = Place(weight, (other, count), same, same)
    return places


def probe(shape: tuple[int, ...], column: Tensor | None) -> Tensor:
    """Only a matrix's rows are numbered, so it needs only one column."""
    if column is not None:
        return column
    narrow = (shape[0], 1) if len(shape) == 2 else shape
    return torch.zeros((), dtype=torch.float64, device="cpu").expand(narrow)


def merge_weight(weight: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Return one matrix `w`, such that `x @ w.T` equals `x @ weight.T + x @ a @ b` for every x.

    `weight` is [outputs, inputs], and may have 16 bits. a is [inputs, rank] and b is
    [rank, outputs], both in float32. Compute and return the result in float32, and leave the
    three arguments as they are.
    """
    return torch.addmm(weight.float(), b.T, a.T)


def merged(
    weights: NamedTensors, adapter: Mapping[str, LayerAdapter], dtype: torch.dtype
) -> Iterator[tuple[str, Tensor]]:
    """Yield a model's weights with an adapter added into them, so that it costs no time later."""
    change = error = 0.0  # sums of squares, over a few rows of each matrix
    for name, tensor in weights:
        if name.endswith(".weight") and (own := adapter.get(name.removesuffix(".weight"))):
            before = tensor[::SAMPLE_STEP].to(dtype).float()
            tensor = merge_weight(tensor, own.a, own.b)
            wanted = own.b.T[::SAMPLE_STEP] @ own.a.T
            stored = tensor[::SAMPLE_STEP].to(dtype).float() - before
            change += float(wanted.square().sum())
            error += float((stored - wanted).square().sum())
        yield name, tensor
        del tensor  # before the next is read
    if error > MOST_ROUNDING**2 * change > 0:
        logging.getLogger("nanoinfer").warning(
            "Rounding the weights to %s makes an error of %.0f%% in what the adapter changes. Set "
            "dtype to float32, or load its base model with enable_lora.",
            dtype,
            100 * (error / change) ** 0.5,
        )
