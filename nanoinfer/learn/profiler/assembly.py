"""Reading the compiler's assembly, to learn the source line of each call that it has added.

The compiler has put a call before each memory access, and one at the start of each basic block (a
stretch of code with no branch in it). We put a label after every call in the user's code, and add
a table of those *sites*. At run time, a hook's return address then leads to its site.

    .loc 1 12                                 the code below comes from line 12 of file 1
    call __sanitizer_cov_trace_pc             a block begins
  Lshim_site_0:                               added
    call __tsan_read4                         4 bytes are about to be read
  Lshim_site_1:                               added
    mulss %xmm1, %xmm0                        one operation, which is counted for site 0
    jl .L7                                    a branch, which ends the block
"""

import codecs
import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from nanoinfer.kernels.gpu.shim.build import INCLUDE

FILE = re.compile(r'\s*\.file\s+(\d+)\s+(?:"((?:\\.|[^"\\])*)"\s+)?"((?:\\.|[^"\\])*)"')
LOCATION = re.compile(r"\s*\.loc\s+(\d+)\s+(\d+)")
INLINED = re.compile(  # in g++'s comments on its debugging information
    r"DW_TAG_inlined_subroutine\)\n.*\n.*(?P<label>\.LBB\d+)\s.*\n.*\n"
    r".*DW_AT_call_file \((?:\d+, )?(?P<file>.*)\)\n.*(?P<line>0x\w+)\s.*DW_AT_call_line"
)
FUNCTION = re.compile(r"(?!L|l_)([A-Za-z_][\w.$]*):")
CALL = re.compile(r"\s*(?:callq?|bl)\s+\*?([\w.$]+)")
BLOCK_LABEL = re.compile(r"\.L\d+\b|\.?LBB\d+_\d+\b")
# The arithmetic on floats of x86 and of Arm. Unoptimised, each is one operator of the source.
OPERATION = re.compile(r"\s*(?:v?(?:add|sub|mul|div)s[sd]|f(?:add|sub|n?mul|div))\s")
FUSED_OPERATION = re.compile(r"\s*(?:v?fn?m(?:add|sub)\w*\s|(?:callq?|bl)\s+_?fmaf?\b)")

NEW_BLOCK = "sanitizer_cov_trace_pc"
UNWANTED = "tsan_func_entry", "tsan_func_exit", "tsan_init", "tsan_vptr_update", "tsan_vptr_read"
ACCESS = re.compile(r"tsan_(unaligned_)?(read|write)")
WAITS = {  # by the name of the function in the shim's runtime
    "sync_block": "__syncthreads",
    "sync_warp": "__syncwarp",
    "shuffle": "shuffle",
    "reduce": "shuffle",
    "vote": "vote",
    "match": "vote",
}
COPY = re.compile(r"(?:__tsan_)?mem(?:cpy|move|set)$|shim_copy$")


@dataclass
class Site:
    file: str
    line: int
    function: str  # as the linker spells it
    wait: str | None  # the kind of barrier or shuffle that is called here, if any
    operations: int = 0  # of the basic block that starts here
    branch_line: int = 0  # that of the branch which ends the block


class CodeLine(NamedTuple):
    text: str
    function: str
    owner: Literal["user", "shim", "library"] | None  # who wrote that function
    file: str  # the latest of the user's lines, even inside an inlined function of the shim's
    number: int
    follows_branch: bool  # whether lanes can have diverged or joined since the last block began


def add_sites(assembly: str, folder: Path, user_files: Iterable[str]) -> str:
    """Return the assembly with its labels and its table, and without the calls that we do not need.

    The compiler ran in `folder`, and `user_files` are spelled as it was given them.
    """
    sites: list[Site] = []
    block: list[Site] = []  # the sites of the basic block that we are in
    kept: list[str] = []
    for line in located_lines(assembly, folder, user_files):
        call = CALL.match(line.text)
        callee = call[1].lstrip("_") if call else ""
        if is_unwanted(callee, line):
            continue
        kept.append(with_our_copy(line.text, call[1], line.owner) if call else line.text)
        if line.owner != "user":
            continue
        if call:
            sites.append(Site(line.file, line.number, line.function, wait_of(callee)))
            block = [sites[-1]] if callee == NEW_BLOCK else [*block, sites[-1]]
            kept.append(f"Lshim_site_{len(sites) - 1}:")
        if block:
            block[0].operations += operations_in(line.text)
        if is_jump(line.text):
            for site in block:
                site.branch_line = site.branch_line or line.number
    return "\n".join([*kept, *table_of(sites), ""])


def located_lines(assembly: str, folder: Path, user_files: Iterable[str]) -> Iterator[CodeLine]:
    """Follow the compiler's .file and .loc directives, and the labels that begin functions."""
    lines = without_empty_jumps(assembly.splitlines())
    inlined_at = {  # the file and line of the call, by the label at which an inlined body begins
        f"{call['label']}:": (os.path.normpath(call["file"]), int(call["line"], 16))
        for call in INLINED.finditer(assembly)
    }
    spellings = {(folder / name).resolve(): name for name in set(user_files)}
    targets = {name for line in lines if line[:1] in " \t" for name in BLOCK_LABEL.findall(line)}
    paths: dict[str, Path] = {}
    now = CodeLine("", "", None, "", 0, follows_branch=True)
    for line in lines:
        if match := FILE.match(line):
            paths[match[1]] = Path(folder, unescaped(match[2] or ""), unescaped(match[3])).resolve()
        elif match := FUNCTION.match(line):
            now = now._replace(function=match[1], owner=None, follows_branch=True)
        elif match := LOCATION.match(line):
            path = paths[match[1]]
            if not now.owner:
                is_shim = path.is_relative_to(INCLUDE.resolve())
                now = now._replace(
                    owner="user" if path in spellings else "shim" if is_shim else "library"
                )
            if path in spellings and match[2] != "0":
                now = now._replace(file=spellings[path], number=int(match[2]))
        elif line in inlined_at and inlined_at[line][0] in spellings.values():
            file, number = inlined_at[line]
            now = now._replace(file=file, number=number)
        elif is_jump(line) or line.partition(":")[0] in targets:
            now = now._replace(follows_branch=True)
        yield CodeLine(line, *now[1:])
        if NEW_BLOCK in line:
            now = now._replace(follows_branch=False)


def is_unwanted(callee: str, line: CodeLine) -> bool:
    """We follow the branches of the user's functions, and the accesses of all but the shim's."""
    if callee == NEW_BLOCK:
        return not (line.owner == "user" and line.follows_branch)
    return callee in UNWANTED or (line.owner in ("shim", None) and bool(ACCESS.match(callee)))


def is_jump(line: str) -> bool:
    return bool(re.match(r"\s+[a-z]", line) and BLOCK_LABEL.search(line))


def operations_in(line: str) -> int:
    return 1 if OPERATION.match(line) else 2 if FUSED_OPERATION.match(line) else 0


def wait_of(callee: str) -> str | None:
    return next(
        (wait for name, wait in WAITS.items() if re.match(rf"ZN4shim\d+{name}E", callee)), None
    )


def with_our_copy(line: str, callee: str, owner: str | None) -> str:
    """Send a memcpy or a memset to hooks/compiler_calls.cpp, which reports and does it."""
    if not (copy := COPY.search(callee)) or callee[: copy.start()] not in ("", "_"):
        return line
    plain = "memset" if copy[0].endswith("set") else "memmove"
    watched = copy[0] if copy[0] == "shim_copy" else f"shim_{plain}"
    return line.replace(copy[0], plain if owner in ("shim", None) else watched, 1)


def without_empty_jumps(lines: list[str]) -> list[str]:
    """Drop comments, and each jump to the very next line: an inlined function leaves many."""
    kept: list[str] = []
    for line in lines:
        if not re.match(r"\s*\.(?:asci|string|file)", line):
            line = re.sub(r"(?:^|\s)(?:#+\s|//|;).*", "", line)
        if label := BLOCK_LABEL.match(line):
            last = next(i for i in range(len(kept) - 1, -1, -1) if is_code(kept[i]))
            if kept[last].split() in (["jmp", label[0]], ["b", label[0]]):
                del kept[last]
        kept.append(line)
    return kept


def is_code(line: str) -> bool:
    """Is this an instruction, or a label that code can jump to?"""
    return bool(re.match(r"\s+[a-z]", line) or BLOCK_LABEL.match(line) or FUNCTION.match(line))


def table_of(sites: list[Site]) -> list[str]:
    table = json.dumps({"sites": [asdict(site) for site in sites]})
    places = [f"\t.quad Lshim_site_{number}" for number in range(len(sites))]
    return [
        "\t.data",
        "\t.p2align 3",
        *exported("shim_site_places"),
        *places,
        "\t.quad 0",
        *exported("shim_site_table"),
        f"\t.asciz {json.dumps(table)}",
    ]


def exported(name: str) -> list[str]:
    """A Mac's linker puts an underscore before each C name, and Linux's does not."""
    return [f"\t.globl {name}", f"\t.globl _{name}", f"{name}:", f"_{name}:"]


def unescaped(spelling: str) -> str:
    """Return the path in a C string, in which the compiler may have spelled bytes in octal."""
    raw = codecs.decode(os.fsencode(spelling), "unicode_escape").encode("latin-1")
    return os.path.normpath(os.fsdecode(raw))
