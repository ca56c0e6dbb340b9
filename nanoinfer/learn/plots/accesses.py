"""Which thread touched which address, from a profile of a CUDA kernel."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from nanoinfer.learn.plots.style import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    PALE,
    PALETTE,
    RED,
    WHITE,
    Picture,
    add_legend,
    box,
    new_figure,
    set_title,
    tint,
    write,
)
from nanoinfer.learn.profiler.records import (
    SECTOR_BYTES,
    WARP,
    Access,
    Array,
    Kind,
    Profile,
    Request,
    Space,
)

ROW_BYTES, WORD_BYTES = 128, 4  # a row of the picture is four sectors, or one word of each bank
SECTOR_WORDS = SECTOR_BYTES // WORD_BYTES
MOST_PANELS, MOST_ROWS, MOST_CELLS = 8, 8, 1 << 16
WANTED, WASTED, CONFLICT = tint(BLUE), tint(ORANGE), tint(RED, 0.6)


def warp_requests(
    profile: Profile, space: Space | None = None, kind: Kind | None = None, array: str | None = None
) -> Picture:
    """Draw one request for each line and array: the memory that it touches, and each lane's place.

    If there are many, the costliest are drawn. `space`, `kind` and `array` choose among them.
    """
    accesses = chosen_accesses(profile, space, kind, array)
    costliest = sorted(accesses, key=waste_of, reverse=True)[:MOST_PANELS]
    shown = [access for access in accesses if any(access is other for other in costliest)]
    requests = [max(access.examples, key=partial(cost_of, access)) for access in shown]
    heights = [
        min(len(rows_of(a, r)), MOST_ROWS + 1) + 3.2 for a, r in zip(shown, requests, strict=True)
    ]
    figure, panels = new_figure(
        0.21 * sum(heights) + 0.5, width=9, rows=len(shown), height_ratios=heights
    )
    for axes, access, request in zip(panels, shown, requests, strict=True):
        draw_request(axes, access, request)
    meanings = {"a lane's address, with the lane's number": WANTED}
    if any(access.array.space == "global" for access in shown):
        meanings["moved, but not wanted"] = WASTED
    if any(access.counts.conflicts for access in shown):
        meanings["in a bank conflict"] = CONFLICT
    add_legend(figure, meanings)
    return figure


def chosen_accesses(
    profile: Profile, space: Space | None, kind: Kind | None, array: str | None
) -> list[Access]:
    every = [access for launch in profile.launches for access in launch.accesses if access.examples]
    chosen = [
        access
        for access in every
        if access.array.space in ([space] if space else ["global", "shared"])
        if kind in (None, access.kind) and (array is None or is_called(access.array, array))
    ]
    if not chosen:
        there = sorted({f"a {a.array.space} {a.kind} of {a.array.name}" for a in every})
        raise ValueError(f"The profile has no such access. It has {', '.join(there) or 'none'}.")
    return chosen


def is_called(array: Array, name: str) -> bool:
    """The kernel's name and the caller's both count. Tensors that overlap have the name "x/y"."""
    return any(name in (whole, *whole.split("/")) for whole in (array.name, array.own_name))


def waste_of(access: Access) -> float:
    """Return an access's cost, divided by the least that it could have cost."""
    counts = access.counts
    if access.array.space == "shared":
        return counts.passes / (counts.passes - counts.conflicts)
    return counts.moved_bytes / counts.wanted_bytes


def lanes_by_address(access: Access, request: Request) -> dict[int, list[int]]:
    """Addresses count from the start of the sector in which the array begins."""
    lanes: dict[int, list[int]] = {}
    for lane, offset in enumerate(request.offsets):
        if offset is not None:
            lanes.setdefault(start_in_sector(access) + offset, []).append(lane)
    return lanes


def start_in_sector(access: Access) -> int:
    return access.array.start % SECTOR_BYTES


def rows_of(access: Access, request: Request) -> list[int]:
    return sorted({address // ROW_BYTES for address in lanes_by_address(access, request)})


def words_by_bank(access: Access, request: Request) -> dict[tuple[int, int], set[int]]:
    """Return the words wanted of each bank, by each part of the warp that is served alone."""
    lanes_in_a_part = ROW_BYTES // max(access.width, WORD_BYTES)
    words: dict[tuple[int, int], set[int]] = {}
    for address, lanes in lanes_by_address(access, request).items():
        for lane in lanes:
            word = address // WORD_BYTES
            words.setdefault((lane // lanes_in_a_part, word % WARP), set()).add(word)
    return words


def cost_of(access: Access, request: Request) -> int:
    """Return a request's sectors, or in shared memory its passes."""
    if access.array.space == "global":
        return len({address // SECTOR_BYTES for address in lanes_by_address(access, request)})
    passes: dict[int, int] = {}
    for (part, _), words in words_by_bank(access, request).items():
        passes[part] = max(passes.get(part, 0), len(words))
    return sum(passes.values())


def draw_request(axes: Axes, access: Access, request: Request) -> None:
    """Draw the rows of memory that a request touches, under a title that gives its cost."""
    is_shared, rows = access.array.space == "shared", rows_of(access, request)
    shown = rows if len(rows) <= MOST_ROWS + 1 else rows[:MOST_ROWS]
    draw_rows(axes, access, request, shown)
    draw_lanes(axes, access, request, shown)
    if hidden := len(rows) - len(shown):
        write(axes, 0, len(shown) + 0.6, f"and {hidden} more rows", ha="left", color=GREY)
    if is_shared:
        for bank in range(0, WARP, 4):
            write(axes, bank, -0.45, f"bank {bank}", ha="left", fontsize=7, color=GREY)
    else:
        for word in range(0, WARP, SECTOR_WORDS):
            write(axes, word + SECTOR_WORDS / 2, -0.45, "a sector", fontsize=7, color=GREY)
    axes.set(xlim=(-2.6, WARP + 0.1), ylim=(min(len(rows), MOST_ROWS + 1) + 0.3, -1))
    axes.set_axis_off()

    cost = cost_of(access, request)
    one, several = ("pass", "passes") if is_shared else ("sector", "sectors")
    what = f"warp {request.warp} makes one {access.kind}, in {cost} {one if cost == 1 else several}"
    place = f"line {access.line.number} of {Path(access.line.file).name}"
    set_title(axes, f"{access.array.name}, at {place}: {what}")


def draw_rows(axes: Axes, access: Access, request: Request, rows: Sequence[int]) -> None:
    """Draw a cell for each word. In global memory, the sectors that are moved are coloured."""
    is_shared = access.array.space == "shared"
    sectors = {address // SECTOR_BYTES for address in lanes_by_address(access, request)}
    write(axes, -0.6, -0.45, "index", ha="right", fontsize=7, color=GREY)
    for y, row in enumerate(rows):
        first = (row * ROW_BYTES - start_in_sector(access)) // access.array.item_bytes
        write(axes, -0.3, y + 0.5, f"[{first:,}]", ha="right", fontsize=8, color=GREY)
        for word in range(WARP):
            sector = (row * ROW_BYTES + word * WORD_BYTES) // SECTOR_BYTES
            fill = WASTED if sector in sectors and not is_shared else WHITE
            box(axes, (word, y), (1, 1), fill=fill, edgecolor=PALE)
        if not is_shared:
            for word in range(0, WARP, SECTOR_WORDS):
                size = SECTOR_WORDS, 1
                box(axes, (word, y), size, fill="none", edgecolor=INK, linewidth=1.5, zorder=2)


def draw_lanes(axes: Axes, access: Access, request: Request, rows: Sequence[int]) -> None:
    """Draw each address that is wanted, with the number of the first lane that wants it."""
    in_conflict: set[int] = set()
    if access.array.space == "shared":
        banks = words_by_bank(access, request).values()
        in_conflict = {word for words in banks if len(words) > 1 for word in words}
    size = access.width / WORD_BYTES
    for address, lanes in lanes_by_address(access, request).items():
        if address // ROW_BYTES not in rows:
            continue
        x, y = address % ROW_BYTES / WORD_BYTES, rows.index(address // ROW_BYTES)
        fill = CONFLICT if address // WORD_BYTES in in_conflict else WANTED
        box(axes, (x, y), (size, 1), fill=fill, edgecolor=GREY, linewidth=0.4)
        if size >= 0.5:
            text = "all" if len(lanes) == WARP else f"{lanes[0]}{'+' * (len(lanes) > 1)}"
            write(axes, x + size / 2, y + 0.55, text, fontsize=7 if size >= 1 else 4.5)


def block_map(profile: Profile, columns: int, *panels: tuple[str, Kind]) -> Picture:
    """Draw arrays as matrices of `columns`, with the first thread block's accesses, by warp.

    Each panel is an array's name and a kind of access. Lane 0's places are marked with a dot.
    """
    figure, all_axes = new_figure(3.8, width=min(9, 4.2 * len(panels)), columns=len(panels))
    warps: set[int] = set()
    for axes, (array, kind) in zip(all_axes, panels, strict=True):
        warps |= draw_block(axes, chosen_accesses(profile, None, kind, array), columns)
    names = {}
    for index, colour in enumerate(PALETTE):
        if alike := sorted(warp for warp in warps if warp % len(PALETTE) == index):
            names[f"warp {', '.join(map(str, alike))}"] = tint(colour, 0.75)
    add_legend(figure, names)
    return figure


def draw_block(axes: Axes, accesses: Sequence[Access], columns: int) -> set[int]:
    array = accesses[0].array
    columns = array.columns or columns
    rows = min(math.ceil(array.bytes / array.item_bytes / columns), max(1, MOST_CELLS // columns))
    owners, first_lanes = np.full(rows * columns, -1), []
    for access in accesses:
        for request in access.examples:
            for lane, offset in enumerate(request.offsets):
                if offset is not None and (item := offset // array.item_bytes) < len(owners):
                    owners[item : item + max(1, access.width // array.item_bytes)] = request.warp
                    first_lanes += [item] * (lane == 0)
    colours = ListedColormap([WHITE, *(tint(colour, 0.75) for colour in PALETTE)])
    picture = np.where(owners < 0, 0, 1 + owners % len(PALETTE)).reshape(rows, columns)
    axes.imshow(picture, cmap=colours, vmin=0, vmax=len(PALETTE), interpolation="nearest")
    axes.plot(
        [i % columns for i in first_lanes],
        [i // columns for i in first_lanes],
        ".",
        color=INK,
        markersize=2,
    )
    axes.spines[["top", "right"]].set(visible=True, color=GREY)
    axes.set(xlabel="column", ylabel="row")
    set_title(axes, f"The first thread block's {accesses[0].kind}s of {array.name}")
    return {int(warp) for warp in owners if warp >= 0}
