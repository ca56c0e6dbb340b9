"""Loading a GGUF file's matrices as the blocks that they are, with no second rounding.

unread.py says which of the file's rows make up each of our matrices. Their bytes are copied into
the kernels' layout. A matrix that the kernels cannot take is turned into floats instead.
"""

import logging
import math
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from nanoinfer.kernels.backend import Backend
from nanoinfer.kernels.cpu.memory import empty_in_huge_pages
from nanoinfer.kernels.gguf import layout
from nanoinfer.kernels.gguf.layout import ALIGNMENT, FORMATS, Bytes, Run
from nanoinfer.kernels.quantised.groups import GROUP
from nanoinfer.loading.fit import check_room
from nanoinfer.loading.gguf.views import FLOATS, Indices, View
from nanoinfer.loading.unread import LazyWeights, Unread
from nanoinfer.models.layers import Matrix
from nanoinfer.models.weights import Prepared

Views = Mapping[str, View]  # of each of a checkpoint's tensors, by its name

ROWS_AT_ONCE = 512  # a whole number of panels, for every kernel
logger = logging.getLogger("nanoinfer")


class Plan(NamedTuple):
    """Where one matrix's bytes are in the file."""

    parts: list[tuple[View, Indices]]  # tensors, and the file's numbers for some of their rows
    runs: list[Run]
    columns: range
    order: Indices  # of the groups of inputs


def has_blocks(views: Views) -> bool:
    return any(view.raw.type in FORMATS for view in views.values())


def with_blocks(
    weights: LazyWeights, outline: nn.Module, views: Views, backend: Backend
) -> list[tuple[str, Tensor | Unread | Prepared]]:
    """Return the weights, with each matrix that can stay quantised prepared for that."""
    panel = getattr(backend.kernels, "block_panel", 0)
    result: dict[str, Tensor | Unread | Prepared] = {}
    kept: dict[str, list[Plan]] = {}
    needed, widened, types = 0, 0, set[str]()
    for name, weight in weights:
        result[name] = weight
        if not isinstance(weight, Unread):
            continue
        is_matrix = isinstance(outline.get_submodule(name.rpartition(".")[0]), Matrix)
        if is_matrix and panel and (plans := plans_for(weight, views, panel)):
            kept[name] = plans
            needed += room_for(plans, panel)
            continue
        needed += (size := math.prod(weight.shape) * backend.dtype.itemsize)
        if own := {views[n].raw.type.name for n, _ in weight.runs()} - FLOATS.keys():
            widened, types = widened + size, types | own
    check_room(needed, backend.device, "a smaller file of the model")
    if widened:
        note_dequantised(types, widened, backend)

    # They share one allocation, so that none begins or ends in small pages.
    sizes = [room_for(plans, panel) for plans in kept.values()]
    places = empty_in_huge_pages(sum(sizes), dtype=torch.uint8).split(sizes) if kept else []
    for (name, plans), memory in zip(kept.items(), places, strict=True):
        result[name] = Prepared(result[name].shape, partial(load_blocks, plans, panel, memory))
    return list(result.items())


def room_for(plans: list[Plan], panel: int) -> int:
    """Each matrix gets a whole number of bytes for each input, and is aligned."""
    inputs = len(plans[0].columns)
    size = max(layout.matrix_bytes(plan.runs, inputs, panel) for plan in plans)
    unit = math.lcm(inputs, ALIGNMENT)
    return len(plans) * math.ceil(size / unit) * unit


def note_dequantised(types: set[str], size: int, backend: Backend) -> None:
    kept = [each.name for each in FORMATS.values()]
    cause = f"Only {', '.join(kept)} can stay quantised, and only on a CPU."
    if backend.quantization and types.intersection(kept):
        cause = (
            "Their shapes do not suit the quantised kernels. With tensor_parallel_size, each "
            "rank needs whole blocks, which have 256 inputs in a K-quant."
        )
    logger.warning(
        "Matrices of type %s are dequantised to %s, and take %.0f MB. %s",
        *(", ".join(sorted(types)), backend.dtype, size / 1e6, cause),
    )


def plans_for(weight: Unread, views: Views, panel: int) -> list[Plan]:
    """Return a plan for each matrix of a layer, or none at all. Only experts have several."""
    each = weight.numbers if len(weight.shape) == 3 else [weight.numbers]
    matrices = [replace(weight, numbers=numbers) for numbers in each]
    plans = [plan for matrix in matrices if (plan := plan_for(matrix, views, panel))]
    return plans if len(plans) == len(matrices) else []


def plan_for(matrix: Unread, views: Views, panel: int) -> Plan | None:
    parts, runs, columns = [], list[Run](), matrix.columns
    for name, rows in matrix.runs():
        view, type = views[name], views[name].raw.type
        if type not in FORMATS or math.gcd(columns.start, len(columns)) % FORMATS[type].inputs:
            return None  # one rank's share of the inputs may begin inside a block
        parts.append((view, view.file_rows(rows.numpy())))
        earlier = runs.pop().outputs if runs and runs[-1].type == type else 0
        runs.append(Run(int(type), earlier + len(rows)))
    if any(run.outputs % panel for run in runs[:-1]):
        return None

    order = np.arange(len(columns) // GROUP)
    if (ours := parts[0][0].columns) is not None and (ours != np.arange(len(ours))).any():
        stored = np.argsort(ours).reshape(-1, GROUP)  # each stored input's place among ours
        order = stored[:, 0] // GROUP
        if len(ours) != len(columns) or (stored != order[:, None] * GROUP + range(GROUP)).any():
            return None
    return Plan(parts, runs, columns, order)


def load_blocks(plans: list[Plan], panel: int, memory: Tensor, layer: Matrix) -> None:
    inputs = layer.shape[-1]
    copies: list[Any] = []
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # NumPy copies without the GIL
        for plan, own in zip(plans, memory.view(len(plans), -1).numpy(), strict=True):
            layout.write_header(own, plan.runs, plan.order, panel)
            _, panels, _ = layout.header_of(own, layer.shape[-2], inputs, panel)
            for first, end in slabs(plan.runs):
                type, start = panels[first // panel].tolist()
                copies.append(pool.submit(copy_rows, plan, first, end, own, start, type, panel))
    for copy in copies:
        copy.result()
    weight = memory.view(*layer.shape[:-2], inputs, -1)
    layer.weight = nn.Parameter(weight, requires_grad=False)


def slabs(runs: list[Run]) -> Iterator[tuple[int, int]]:
    """Yield the first output and the end of each piece. No piece has two types."""
    start = 0
    for _, outputs in runs:
        for first in range(start, start + outputs, ROWS_AT_ONCE):
            yield first, min(first + ROWS_AT_ONCE, start + outputs)
        start += outputs


def copy_rows(
    plan: Plan, first: int, end: int, memory: Bytes, start: int, type: int, panel: int
) -> None:
    def byte_of(column: int) -> int:
        return layout.panel_bytes(type, column, panel=1)

    pieces, columns = [], slice(byte_of(plan.columns.start), byte_of(plan.columns.stop))
    for view, rows in plan.parts:
        if len(own := rows[max(first, 0) : max(end, 0)]):
            pieces.append(view.raw.rows()[own, columns])
        first, end = first - len(rows), end - len(rows)
    rows_together = np.concatenate(pieces) if pieces[1:] else pieces[0]
    layout.write_panels(memory, start, type, rows_together, panel)
