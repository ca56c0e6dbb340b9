"""What a profiled run leaves behind, and reading it from the lines of JSON that hooks/ writes."""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass, field, replace
from typing import Any, Literal, NamedTuple

from nanoinfer.learn.profiler.assembly import Site
from nanoinfer.validation import one_of

SECTOR_BYTES, WARP = 32, 32
Space = Literal["global", "shared", "constant"]
Kind = Literal["load", "store", "atomic"]
SPACES: tuple[Space, ...] = "global", "global", "global", "constant", "shared"  # as in shim::Space
KINDS: tuple[Kind, ...] = "load", "store", "atomic"  # as in shim::Access
RACES = "race in a warp", "race between warps", "race between blocks"
COPIED_FIELDS = [  # those of a Launch that are read from the JSON as they are
    "kernel",
    "shared_bytes",
    "dynamic_shared_bytes",
    "has_finished",
    "barriers",
    "tensor_operations",
]


class Line(NamedTuple):
    file: str
    number: int
    text: str

    def __str__(self) -> str:
        return f"{self.file}, line {self.number}"


@dataclass(frozen=True)
class Array:
    name: str  # as the kernel calls it
    own_name: str  # as the caller does
    space: Space
    start: int
    bytes: int
    item_bytes: int
    columns: int  # 0, unless it is declared with two dimensions
    sectors_touched: int  # each counted once if it is loaded, and once if it is stored


@dataclass(frozen=True)
class Counts:
    """A request is one load, store or atomic of one warp."""

    requests: int = 0
    lanes: int = 0  # that took part, over all the requests
    wanted_bytes: int = 0  # over all the lanes
    sectors: int = 0  # of global memory
    passes: int = 0  # over the banks of shared memory
    conflicts: int = 0  # the passes that bank conflicts added

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    @property
    def moved_bytes(self) -> int:
        return SECTOR_BYTES * self.sectors

    @property
    def sectors_per_request(self) -> float:
        return self.sectors / max(self.requests, 1)


class Request(NamedTuple):
    warp: int
    offsets: list[int | None]  # each lane's, in bytes from the array's start. None if inactive.


@dataclass
class Access:
    """All the accesses of one kind and width that one line makes to one array."""

    line: Line
    array: Array
    kind: Kind
    width: int  # in bytes, for one lane
    counts: Counts = field(default_factory=Counts)
    examples: list[Request] = field(default_factory=list)  # the first few, of one thread block


@dataclass
class Launch:
    kernel: str
    symbol: str  # the kernel as the linker spells it, which tells a template's versions apart
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_bytes: int
    dynamic_shared_bytes: int
    has_finished: bool
    accesses: list[Access]
    barriers: int  # how often a thread block passed a __syncthreads()
    waits: Counter[tuple[Line, str]]  # how often a warp came to each barrier, shuffle and vote
    divergent: Counter[Line]  # how often a warp's lanes went different ways at each branch
    active_lanes: float  # of 32, on average
    operations: int  # additions, multiplications and divisions of floats
    tensor_operations: int

    @property
    def blocks(self) -> int:
        return math.prod(self.grid)

    @property
    def threads(self) -> int:
        """Return how many threads a thread block has."""
        return math.prod(self.block)

    def total(self, space: Space, kind: Kind | None = None, array: str | None = None) -> Counts:
        return total_of(self.accesses, space, kind, array)


@dataclass(frozen=True)
class Finding:
    """A fault, or with the kind "note" a remark. `text` describes its first occurrence."""

    kind: str
    text: str
    count: int = 1
    line: Line | None = None
    other_line: Line | None = None  # in a race, that of the earlier access
    array: str = ""


@dataclass
class Profile:
    launches: list[Launch] = field(default_factory=list)
    faults: list[Finding] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)

    def total(self, space: Space, kind: Kind | None = None, array: str | None = None) -> Counts:
        """Add up all the launches' accesses to a memory, or those of one kind, or to one array."""
        accesses = [access for launch in self.launches for access in launch.accesses]
        return total_of(accesses, space, kind, array)

    @property
    def barriers(self) -> int:
        return sum(launch.barriers for launch in self.launches)

    @property
    def divergent_branches(self) -> int:
        return sum(launch.divergent.total() for launch in self.launches)

    @property
    def operations(self) -> int:
        """Return the operations on floats, on the tensor cores or not."""
        return sum(launch.operations + launch.tensor_operations for launch in self.launches)


def total_of(
    accesses: Iterable[Access], space: Space, kind: Kind | None, array: str | None
) -> Counts:
    one_of("space", space, sorted(set(SPACES)))
    if kind is not None:
        one_of("kind", kind, KINDS)
    chosen = [a for a in accesses if a.array.space == space and kind in (None, a.kind)]
    return sum(
        (a.counts for a in chosen if array in (None, *a.array.own_name.split("/"))), Counts()
    )


def read_profile(rows: Iterable[str], text_of: Callable[[str, int], str]) -> Profile:
    """Build a profile from the hooks' output. `text_of` gives the text of a line of a file."""
    profile, sites = Profile(), list[Site]()

    def line_of(site: int, is_branch: bool = False) -> Line | None:
        if site < 0:
            return None
        file, number = sites[site].file, (is_branch and sites[site].branch_line) or sites[site].line
        return Line(file, number, text_of(file, number).strip())

    findings = []
    whole_rows = (row for row in rows if row.endswith("\n"))  # a crash may have cut the last
    for row in map(json.loads, whole_rows):
        if "sites" in row:
            sites = [Site(**site) for site in row["sites"]]
        elif "kernel" in row:
            profile.launches.append(read_launch(row, sites, line_of))
        else:
            lines = line_of(row["site"]), line_of(row["other_site"])
            findings.append(
                Finding(row["finding"], row["text"], row["count"], *lines, row["array"])
            )
    for finding in without_repeats(findings):
        (profile.notes if finding.kind == "note" else profile.faults).append(finding)
    return profile


def read_launch(row: dict[str, Any], sites: list[Site], line_of: Callable[..., Any]) -> Launch:
    accesses: dict[tuple[Any, ...], Access] = {}
    for part in row["accesses"]:
        array = Array(**part["array"] | {"space": SPACES[part["array"]["space"]]})
        line = line_of(part["site"]) or line_of(row["site"])
        key = line, array, KINDS[part["kind"]], part["width"]
        access = accesses.setdefault(key, Access(*key))
        counts = {
            name: part[name] for name in ("requests", "lanes", "sectors", "passes", "conflicts")
        }
        access.counts += Counts(**counts, wanted_bytes=part["lanes"] * part["width"])
        access.examples += [Request(warp, offsets) for warp, *offsets in part["examples"]]

    waits, divergent = Counter[tuple[Line, str]](), Counter[Line]()
    for site, steps, _, splits in row["steps"]:
        if wait := sites[site].wait:
            waits[line_of(site), wait] += steps
        if splits:
            divergent[line_of(site, is_branch=True)] += splits
    all_steps, all_lanes = (sum(step[i] for step in row["steps"]) for i in (1, 2))
    return Launch(
        **{name: row[name] for name in COPIED_FIELDS},
        symbol=sites[row["site"]].function,
        grid=tuple(row["grid"]),
        block=tuple(row["block"]),
        accesses=sorted(accesses.values(), key=lambda access: (access.line, access.kind)),
        waits=waits,
        divergent=divergent,
        active_lanes=all_lanes / max(all_steps, 1),
        operations=sum(lanes * sites[site].operations for site, _, lanes, _ in row["steps"]),
    )


def without_repeats(findings: list[Finding]) -> list[Finding]:
    """Keep one finding of each kind for each array and pair of lines.

    Of several races, we keep the one whose threads are the furthest apart. We also drop a finding
    that only follows from another: a read that is too early is a race, and also finds nothing
    written, and a shuffle with a wrong mask also has a note.
    """
    too_early = {(race.other_line, race.array) for race in findings if race.kind in RACES}
    at_fault = {finding.line for finding in findings if finding.kind == "mask"}
    groups: dict[tuple[Any, ...], list[Finding]] = {}
    for finding in findings:
        if finding.kind == "note" and finding.line in at_fault:
            continue
        if finding.kind == "unwritten" and (finding.line, finding.array) in too_early:
            continue
        kind = "race" if finding.kind in RACES else finding.kind
        place = frozenset([finding.line, finding.other_line] if finding.line else [finding.text])
        groups.setdefault((kind, finding.array, place), []).append(finding)

    def reach(finding: Finding) -> int:
        return RACES.index(finding.kind) if finding.kind in RACES else 0

    return [replace(max(g, key=reach), count=sum(f.count for f in g)) for g in groups.values()]
