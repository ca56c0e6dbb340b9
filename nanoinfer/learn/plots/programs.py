"""Which blocks of the cache each program of a Triton kernel reads, as seen in the interpreter."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from torch import Tensor

from nanoinfer.learn.plots.style import (
    PALE,
    WHITE,
    Picture,
    add_legend,
    as_canvas,
    box,
    colour_of,
    new_figure,
    set_title,
    tint,
    write,
)

Reads = dict[tuple[int, ...], list[int]]  # a program's id, and its blocks in the order first read


def tile_diagram(table: Sequence[int], length: int, block_size: int, tile: int) -> Picture:
    """Draw the vectors that each step of the attention loop works out from its positions."""
    names, left, gap = ["position", "table entry", "block", "offset"], 2.6, 0.6
    steps = -(-length // tile)
    figure, [axes] = new_figure(2.4, width=9)
    as_canvas(axes, left + steps * (tile + gap), 1 + len(names))
    for row, name in enumerate(names):
        write(axes, left - 0.3, row + 1.5, name, ha="right", fontweight="bold")
    for step in range(steps):
        write(axes, left + step * (tile + gap) + tile / 2, 0.5, f"step {step + 1}: one tile")
    for position in range(steps * tile):
        entry, offset = divmod(position, block_size)
        x, is_stored = left + position + position // tile * gap, position < length
        numbers = [position, entry, table[entry], offset] if is_stored else [position, "", "", ""]
        fill = tint(colour_of(entry)) if is_stored else PALE
        for row, number in enumerate(numbers):
            box(axes, (x, row + 1), (1, 1), str(number), fill)
    add_legend(figure, {"past the end: masked": PALE})
    return figure


@contextmanager
def watch_reads(pool: Tensor) -> Iterator[Reads]:
    """Note every load from `pool` that Triton's interpreter makes inside the `with` block."""
    from triton.runtime.interpreter import interpreter_builder as interpreter

    reads: Reads = defaultdict(list)
    load, block_bytes = interpreter.create_masked_load, pool.stride(0) * pool.element_size()

    def watched(pointers: Any, mask: Any, *rest: Any, **options: Any) -> Any:
        blocks = (pointers.data[mask.data].astype("int64") - pool.data_ptr()) // block_bytes
        for block in dict.fromkeys(blocks.tolist()):
            if 0 <= block < len(pool) and block not in reads[interpreter.grid_idx]:
                reads[interpreter.grid_idx].append(block)
        return load(pointers, mask, *rest, **options)

    with patch.object(interpreter, "create_masked_load", watched):
        yield reads


def read_map(reads: Reads, tables: Mapping[str, Sequence[int]], title: str) -> Picture:
    """Draw a row for each program, with each block that it read in the colour of its request."""
    colours = {name: tint(colour_of(i), 0.55) for i, name in enumerate(tables)}
    fills = {block: colours[name] for name, table in tables.items() for block in table}
    blocks = 1 + max([*fills, *(block for read in reads.values() for block in read)])
    figure, [axes] = new_figure(1.4 + 0.3 * len(reads), width=9)
    for row, read in enumerate(reads.values()):
        for block in range(blocks):
            was_read = block in read
            order, fill = str(read.index(block) + 1) if was_read else "", fills.get(block, WHITE)
            box(axes, (block - 0.5, row - 0.42), (1, 0.84), order, fill if was_read else WHITE)
    axes.set_xticks(range(blocks))
    axes.set_yticks(range(len(reads)), [str(program) for program in reads])
    axes.set(xlim=(-0.6, blocks - 0.4), ylim=(len(reads) - 0.4, -0.6))
    axes.set(xlabel="block of the pool (a cell's number is the order of reading)", ylabel="program")
    set_title(axes, title)
    add_legend(figure, colours)
    return figure
