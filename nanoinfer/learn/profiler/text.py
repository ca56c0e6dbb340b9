"""A profile, in words and tables."""

import textwrap
from collections.abc import Callable, Mapping, Sequence

from nanoinfer.learn.profiler.gpus import GPUS, Gpu, estimate, occupancy
from nanoinfer.learn.profiler.nvcc import Kernels, resources_of
from nanoinfer.learn.profiler.records import (
    SECTOR_BYTES,
    Counts,
    Finding,
    Launch,
    Line,
    Profile,
    Space,
)

WIDTH = 100
MOST_FAULTS, MOST_LAUNCHES = 6, 12
TITLES = {
    "race in a warp": "Race within a warp",
    "race between warps": "Race between warps",
    "race between blocks": "Race between thread blocks",
    "bounds": "Out of bounds",
    "misaligned": "Misaligned access",
    "unwritten": "Uninitialised shared memory",
    "mask": "Wrong mask",
    "barrier": "Divergent barrier",
    "launch": "Invalid launch",
    "host": "Wrong memory",
    "crash": "Crash",
    "limit": "Limit",
    "unsupported": "Not supported",
    "note": "Note",
}


def profile_text(profile: Profile, kernels: Mapping[Gpu, Kernels] | None = None) -> str:
    """Return the whole report. `kernels` is what nvcc made of the source, if it was asked."""
    alike: dict[str, list[Launch]] = {}
    for launch in profile.launches:
        alike.setdefault(launch_text(launch, kernels), []).append(launch)
    parts = [
        text.replace("\n", f", launched {len(launches):,} times\n", 1)
        if len(launches) > 1
        else text
        for text, launches in alike.items()
    ]
    if len(parts) > MOST_LAUNCHES:
        parts = fewer_launches(parts, [launches[0].symbol for launches in alike.values()])
    parts += [] if profile.launches else ["No kernel was launched."]
    parts += map(finding_text, profile.notes)
    return "\n\n".join([*parts, faults_text(profile.faults) or "No faults were found."])


def fewer_launches(texts: list[str], symbols: list[str]) -> list[str]:
    """Keep the first few reports, and the first of each kernel."""
    kept = [t for i, t in enumerate(texts) if i < MOST_LAUNCHES or symbols.index(symbols[i]) == i]
    if left_out := len(texts) - len(kept):
        kept.append(f"{left_out:,} other launches are left out.")
    return kept


def faults_text(faults: Sequence[Finding]) -> str:
    # The barrier that mends a race between warps may mend those within a warp, so they come last.
    if any(fault.kind == "race between warps" for fault in faults):
        faults = sorted(faults, key=lambda fault: fault.kind == "race in a warp")
    parts = [finding_text(fault) for fault in faults[:MOST_FAULTS]]
    if len(faults) > MOST_FAULTS:
        parts.append(f"There are {len(faults) - MOST_FAULTS} more faults. Mend these first.")
    return "\n\n".join(parts)


def finding_text(finding: Finding) -> str:
    line, other = finding.line, finding.other_line
    text = finding.text.replace("{other}", other_place(line, other))
    text = text[0].upper() + text[1:] if text.startswith(("thread ", "the ", "only ")) else text
    if line == other and "If they are meant to share" in text:
        text += " But on one line, it is likelier that each should have an element of its own."
    if finding.count > 1 and finding.kind != "note":
        text += f" This happens {finding.count:,} times."
    lines = sorted({*filter(None, [line, other])})
    quoted = [quoted_line(each, with_file=lines[0].file != lines[-1].file) for each in lines]
    title = TITLES[finding.kind] + (f" at {line}" if line else "")
    return "\n".join([f"{title}:", indented(text), *quoted])


def other_place(line: Line | None, other: Line | None) -> str:
    """Say where `other` is, in a sentence that is about `line`."""
    if other is None:
        return "another place"
    if other == line:
        return "the same line"
    return str(other) if line and other.file != line.file else f"line {other.number}"


def indented(text: str) -> str:
    return textwrap.fill(text, WIDTH - 4, initial_indent="  ", subsequent_indent="  ")


def launch_text(launch: Launch, kernels: Mapping[Gpu, Kernels] | None = None) -> str:
    title = f"{launch.kernel}<<<{sizes_text(launch.grid)}, {sizes_text(launch.block)}>>>"
    if not launch.has_finished:
        return f"{title}\n  It was stopped, so it has no counters."
    parts = [title]
    lines = [*(a.line for a in launch.accesses), *launch.divergent, *(w[0] for w in launch.waits)]
    with_file = len({line.file for line in lines}) > 1
    for table in global_table, shared_table, constant_table, control_table:
        header, rows = table(launch)
        if rows:
            parts.append(listing_text(header, rows, with_file))
    parts.append(indented(arithmetic_text(launch)))
    parts.append(gpus_text(launch, kernels))
    return parts[0] + "\n" + "\n\n".join(parts[1:])


def sizes_text(sizes: tuple[int, ...]) -> str:
    while len(sizes) > 1 and sizes[-1] == 1:
        sizes = sizes[:-1]
    return str(sizes[0]) if len(sizes) == 1 else str(sizes)


Row = tuple[Line | None, list[str]]  # the source line, or None for the total, and the cells
Table = tuple[list[str], list[Row]]


def global_table(launch: Launch) -> Table:
    def cells(counts: Counts) -> list[str]:
        sectors = f"{counts.sectors:,}", f"{counts.sectors_per_request:.1f}"
        return [*sectors, f"{counts.moved_bytes:,}", f"{counts.wanted_bytes:,}"]

    header = [
        "global memory",
        "requests",
        "sectors",
        "sectors per request",
        "bytes moved",
        "bytes wanted",
    ]
    return header, access_rows(launch, "global", cells)


def shared_table(launch: Launch) -> Table:
    rows = access_rows(launch, "shared", lambda c: [f"{c.passes:,}", f"{c.conflicts:,}"])
    return ["shared memory", "requests", "passes", "bank conflicts"], rows


def constant_table(launch: Launch) -> Table:
    return ["constant memory", "requests"], access_rows(launch, "constant", lambda _: [])


def access_rows(launch: Launch, space: Space, cells: Callable[[Counts], list[str]]) -> list[Row]:
    named: list[tuple[Line | None, str, Counts]] = [
        (a.line, f"    {a.kind} {a.array.name}, {a.width} bytes a lane", a.counts)
        for a in launch.accesses
        if a.array.space == space
    ]
    if len(named) > 1:
        named.append((None, "total", launch.total(space)))
    return [(line, [name, f"{counts.requests:,}", *cells(counts)]) for line, name, counts in named]


def control_table(launch: Launch) -> Table:
    events = [(line, "divergent branch", count) for line, count in launch.divergent.items()]
    events += [(line, wait, count) for (line, wait), count in launch.waits.items()]
    rows: list[Row] = [(line, [f"    {what}", f"{n:,}"]) for line, what, n in sorted(events)]
    return ["branches and waits", "times, over all warps"], rows


def listing_text(header: list[str], rows: list[Row], with_file: bool) -> str:
    """Lay out a table with each source line above its own rows."""
    title, *texts = table_text([header, *(cells for _, cells in rows)], left=1).split("\n")
    lines, last = [title], None
    for (line, _), text in zip(rows, texts, strict=True):
        if line and line != last:
            lines.append(quoted_line(line, with_file))
        lines.append(text)
        last = line
    return "\n".join(lines)


def quoted_line(line: Line, with_file: bool) -> str:
    place = f"{line.file.rpartition('/')[2]}:{line.number}" if with_file else line.number
    text = f"  {place} | {line.text}"
    return text if len(text) <= WIDTH else text[: WIDTH - 3] + "..."


def table_text(rows: Sequence[Sequence[object]], left: int) -> str:
    """Lay out a table whose first `left` columns are words, and whose others are numbers."""
    cells = [list(map(str, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        padded = [(c.ljust if i < left else c.rjust)(widths[i]) for i, c in enumerate(row)]
        lines.append(("  " + "  ".join(padded)).rstrip())
    return "\n".join(lines)


def arithmetic_text(launch: Launch) -> str:
    operations = launch.operations + launch.tensor_operations
    text = f"{operations:,} operations on floats"
    if launch.tensor_operations:
        text += f", {launch.tensor_operations / operations:.0%} of them on tensor cores"
    if moved := launch.total("global").moved_bytes:
        arrays = {a.array for a in launch.accesses if a.array.space == "global"}
        distinct = SECTOR_BYTES * sum(array.sectors_touched for array in arrays)
        text += f", or {operations / moved:.2f} for each byte moved. With each sector loaded and "
        text += f"stored at most once, the bytes would be {distinct:,}"
    return f"{text}. On average, {launch.active_lanes:.1f} of a warp's 32 lanes are active."


def gpus_text(launch: Launch, kernels: Mapping[Gpu, Kernels] | None) -> str:
    rows = [["estimate, not a measurement", "roofline", "bound by"]]
    for gpu in GPUS:
        seconds, limit = estimate(gpu, launch)
        rows.append([gpu.name, f"{seconds * 1e6:.3g} us", limit])
    text = table_text(rows, left=3)
    if kernels is None:
        return text
    if not kernels:
        return f"{text}\n\n  Registers, spills and occupancy need nvcc, and none works here."

    rows = [["compiled by nvcc", "registers", "spilled bytes", "local bytes", "shared bytes"]]
    rows[0] += ["occupancy", "limited by"]
    for gpu, compiled in kernels.items():
        if used := resources_of(launch, compiled):
            shared_bytes = used.shared_bytes + launch.dynamic_shared_bytes
            _, share, limit = occupancy(gpu, launch.threads, used.registers, shared_bytes)
            numbers = [f"{number:,}" for number in (*used[:3], shared_bytes)]
            rows.append([gpu.name, *numbers, f"{share:.0%}", limit if share < 1 else "nothing"])
    return f"{text}\n\n{table_text(rows, left=1)}" if len(rows) > 1 else text
