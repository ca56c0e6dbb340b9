"""The commands of `python -m nanoinfer.learn project`."""

import time
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

from nanoinfer.console.command import Parser
from nanoinfer.learn import report
from nanoinfer.learn.checking.options import (
    CHECK_COMMANDS,
    add_check_options,
    is_watching,
    validate_check_options,
)
from nanoinfer.learn.checking.runner import Verdict
from nanoinfer.learn.checking.score import print_score
from nanoinfer.learn.folder import shown
from nanoinfer.learn.progress import next_hint, read_progress
from nanoinfer.learn.project.package import fingerprint, project_folder
from nanoinfer.learn.project.stages import NUM_MAIN_STAGES, STAGES, Stage, find_stage
from nanoinfer.learn.project.verdicts import check_saved, judge
from nanoinfer.validation import one_of

COMMAND = f"{report.COMMAND} project"
HINT = f"{COMMAND} hint {{}}"
FORMS = report.CommandForms(HINT, HINT, f"{COMMAND} solution {{}}", None)
DESCRIPTION = """Build an inference engine of your own. Start at tutorials/project/README.md.

commands:
  progress          the stages, what has passed, and what is next (the default)
  check [STAGE]     test your engine; with no STAGE, every stage that you have begun
  watch [STAGE]     check again each time that you save
  hint [STAGE]      a nudge; ask again for a stronger one
  solution STAGE    where our own answer is
  bench [STAGE]     time your engine on real GPT-2, and draw the ledger of all your timings"""
COMMANDS = "progress", "check", "watch", "hint", "solution", "bench"


def make_parser() -> Parser:
    parser = Parser(COMMAND, DESCRIPTION)
    add = parser.add_argument
    add("command", nargs="?", default="progress", help="one of those above")
    add("stages", nargs="*", metavar="STAGE", help="stages by number or by name")
    add("--dir", type=Path, metavar="FOLDER", help="use this folder in place of my_engine/")
    add_check_options(parser, "CPU time for each stage (40)")
    add = parser.add_argument_group("options of bench").add_argument
    add("--model", metavar="NAME", help="another GPT-2, by its name on the hub or its folder")
    return parser


def main(words: list[str]) -> int:
    parser = make_parser()
    arguments = parser.parse_intermixed_args(words)
    command = one_of("The command", arguments.command, COMMANDS)
    folder = arguments.dir.expanduser().absolute() if arguments.dir else project_folder()
    if arguments.dir and not folder.is_dir():
        raise ValueError(f"{folder} is not a folder. Give the one that holds your __init__.py.")
    stages = list(dict.fromkeys(map(find_stage, arguments.stages)))
    if arguments.model and command != "bench":
        parser.error("--model goes with bench")
    validate_check_options(parser, arguments)

    if command in CHECK_COMMANDS:
        return 0 if check(stages, folder, arguments) else 1
    if command == "bench":
        from nanoinfer.learn.project.bench import bench  # imports torch

        bench(stages, folder, arguments.model or "gpt2")
    elif command == "hint":
        for stage in stages or [next_stage(folder) or STAGES[-1]]:
            print(report.hint_text(stage, next_hint(stage, folder), FORMS))
    elif command == "solution":
        if not stages:
            parser.error("solution needs a stage, as in `solution 1`")
        for stage in stages:
            print(f"Our answer to {stage.name} is in {', '.join(stage.ours)}")
    else:
        print(progress_text(folder))
    return 0


def next_stage(folder: Path) -> Stage | None:
    passed = read_progress(folder)["passed"]
    return next((stage for stage in STAGES if stage.name not in passed), None)


def progress_text(folder: Path) -> str:
    passed, sources, lines = read_progress(folder)["passed"], fingerprint(folder), []
    for stage in STAGES:
        if stage.number == NUM_MAIN_STAGES + 1:
            lines.append("Further stages, in any order:")
        mark = " " if stage.name not in passed else "x" if passed[stage.name] == sources else "~"
        about = f"{stage.task} (after chapter {stage.chapter})"
        lines.append(f"[{mark}] {stage.number:2}  {stage.name:16} {about}")
    lines += ["", "[x] passed  [~] passed, and your code has changed since"]
    if stage_to_do := next_stage(folder):
        lines.append(f"Next: follow {stage_to_do.page}, then {COMMAND} check {stage_to_do.name}")
    return "\n".join(lines)


def check(stages: list[Stage], folder: Path, arguments: Namespace) -> bool:
    """Check the stages as the options ask, and return whether all passed."""
    seconds = arguments.time_limit
    if is_watching(arguments):
        watch(stages, folder, seconds)
    if arguments.json:
        return print_score(judge(stages, folder, seconds), folder, "stages")
    return print_verdicts(check_saved(stages, folder, seconds), every=bool(stages))


def print_verdicts(verdicts: Iterable[Verdict], every: bool) -> bool:
    """Print the verdicts, and return whether all passed.

    Of the stages that are not begun, only the first is printed, unless `every` is true.
    """
    statuses: list[str] = []
    messages = set()
    for verdict in verdicts:
        stage = verdict.exercise
        if verdict.status == "failed" and verdict.message in messages:
            print(f"FAILED  {stage.name}, for the same reason as an earlier stage", flush=True)
        elif verdict.status != "todo":
            messages.add(verdict.message)
            print(report.verdict_text(verdict, Path(), FORMS), flush=True)
        elif isinstance(stage, Stage) and (every or "todo" not in statuses):
            advice = f"{verdict.message}\nFollow {stage.page}."
            print(f"TO DO   {stage.name}: {stage.task}\n{report.indented(advice)}", flush=True)
        statuses.append(verdict.status)
    if len(statuses) > 1:
        print(f"{statuses.count('passed')} of {len(statuses)} stages passed.")
    return set(statuses) == {"passed"}


def watch(stages: list[Stage], folder: Path, seconds: float | None) -> NoReturn:
    """Check now, and again whenever a source file changes, until Ctrl-C."""
    checked = None
    while True:
        if (sources := fingerprint(folder)) != checked:
            print_verdicts(check_saved(stages, folder, seconds), every=bool(stages))
            print(f"--- Watching {shown(folder)}. Ctrl-C stops. ---", flush=True)
        checked = sources
        time.sleep(0.2)
