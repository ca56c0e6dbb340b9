"""The command `python -m nanoinfer.learn mark`."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from nanoinfer.console.command import Parser
from nanoinfer.learn import report
from nanoinfer.learn.catalog import all_exercises, select
from nanoinfer.learn.checking.options import validate_time_limit
from nanoinfer.learn.checking.runner import Verdict
from nanoinfer.learn.exercise import Exercise
from nanoinfer.learn.marking import files
from nanoinfer.learn.marking.sheet import (
    by_kind,
    check_destination,
    notes_of,
    printable,
    write_sheet,
)
from nanoinfer.learn.marking.verdicts import Marks, mark
from nanoinfer.learn.project.stages import STAGES, Stage, find_stage

COMMAND = f"{report.COMMAND} mark"
DESCRIPTION = """Score every learner's exercises and project, and write one row for each.

This runs the learners' code with your rights. Use a container or a virtual machine."""
EXAMPLES = f"""examples:
  {COMMAND} submissions --csv marks.csv
  {COMMAND} submissions --csv week4.csv --chapters 4 --stages 1-6

With --chapters or --stages, only what they name is marked. See docs/instructors.md."""


def make_parser() -> Parser:
    parser = Parser(COMMAND, DESCRIPTION, EXAMPLES)
    add = parser.add_argument
    add("submissions", type=Path, metavar="SUBMISSIONS", help="has a folder for each learner")
    add("--csv", type=Path, required=True, metavar="FILE", help="where to write the marks")
    for flag, what in ("--chapters", "chapters or exercises"), ("--stages", "the project's stages"):
        add(flag, nargs="+", action="extend", default=[], metavar="N", help=f"{what}, as in 1-3 5")
    add("--time-limit", type=float, metavar="SECONDS", help="CPU time for each exercise and stage")
    return parser


def main(words: list[str]) -> int:
    arguments = make_parser().parse_args(words)
    validate_time_limit(arguments.time_limit)
    exercises, stages = chosen(arguments.chapters, arguments.stages)
    submissions, sheet = (
        Path(os.path.realpath(path.expanduser())) for path in (arguments.submissions, arguments.csv)
    )
    learners, loose = learners_in(submissions)
    check_destination(sheet, submissions)

    everyone = []
    for number, path in enumerate(learners, 1):
        print(f"[{number}/{len(learners)}] {printable(path.name)}: ", end="", flush=True)
        if os.path.isdir(path):
            marks = mark(path, exercises, stages, arguments.time_limit)
        else:
            advice = f"`{path.name}` is not a folder. Put its answers into a folder of their own."
            marks = Marks(path.name, [Verdict(e, "error", advice) for e in [*exercises, *stages]])
        print(summary(marks), *map(printable, notes_of(marks)), sep="\n    ", flush=True)
        everyone.append(marks)
    write_sheet(sheet, everyone)

    if loose:
        print("These files are in no learner's folder, and were not marked:")
        print(*(f"    {printable(path.name)}" for path in loose), sep="\n")
    print(f"Wrote {arguments.csv}.")
    unfinished = [m for m in everyone if any(v.status == "error" for v in m.verdicts)]
    if unfinished:
        print(f"In {len(unfinished)} of {len(everyone)} rows, work is not marked. See the notes.")
    return int(bool(unfinished))


def chosen(chapters: list[str], stages: list[str]) -> tuple[list[Exercise], list[Stage]]:
    """Return what to mark, in the order of the course. With nothing named, that is everything."""
    if not (chapters or stages):
        return all_exercises(), list(STAGES)
    exercises = [exercise for what in expanded(chapters) for exercise in select(what)]
    wanted = [find_stage(what) for what in expanded(stages)]
    return [e for e in all_exercises() if e in exercises], [s for s in STAGES if s in wanted]


def expanded(words: Sequence[str]) -> Iterator[str]:
    """Yield 1, 2, 3 and 5 for `1-3 5` or for `1-3,5`."""
    for word in re.split(r"[,\s]+", " ".join(words).strip(", ")) if words else []:
        span = re.fullmatch(r"(\d+)-(\d+)", word)
        if span and int(span[1]) <= int(span[2]):
            yield from map(str, range(int(span[1]), int(span[2]) + 1))
        else:
            yield word


def learners_in(submissions: Path) -> tuple[list[Path], list[Path]]:
    """Return what gets a row, and the loose files. An archive or a notebook may be a learner's."""
    if not submissions.is_dir():
        raise ValueError(f"{submissions} is not a folder. If it is an archive, unpack it first.")
    paths = [path for path in submissions.iterdir() if not files.is_ignored(path)]
    paths.sort(key=lambda path: (path.name.casefold(), path.name))
    folders = {path.name for path in paths if os.path.isdir(path)}
    loose = [path for path in paths if path.name not in folders]
    if not folders:
        only = f", only {printable(files.listed(loose, submissions))}" if loose else ""
        raise ValueError(
            f"{submissions} holds no folders{only}. Give each learner a folder in it, "
            f"or check a single learner with `{report.COMMAND} check --dir FOLDER`."
        )

    def is_handed_in(path: Path) -> bool:
        is_unpacked = path.stem.removesuffix(".tar") in folders
        return path.suffix.lower() in files.ARCHIVES | {".ipynb"} and not is_unpacked

    return [path for path in paths if path.name in folders or is_handed_in(path)], loose


def summary(marks: Marks) -> str:
    parts = []
    for kind, verdicts in by_kind(marks).items():
        statuses = [verdict.status for verdict in verdicts]
        passed, errors = statuses.count("passed"), statuses.count("error")
        if errors < len(statuses):
            parts.append(f"{passed} of {len(statuses) - errors} {kind} passed")
        if errors:
            parts.append(f"{errors} {kind if errors > 1 else kind[:-1]} not marked")
    return ", ".join(parts)
