"""The commands of `python -m nanoinfer.learn`."""

import sys
import time
from argparse import Namespace
from pathlib import Path
from typing import NoReturn

from nanoinfer.console.command import Parser
from nanoinfer.learn import notebook
from nanoinfer.learn.catalog import all_exercises, select
from nanoinfer.learn.checking.options import (
    CHECK_COMMANDS,
    add_check_options,
    is_watching,
    validate_check_options,
)
from nanoinfer.learn.checking.score import print_score
from nanoinfer.learn.checking.verdicts import check_saved, judge
from nanoinfer.learn.exercise import Exercise
from nanoinfer.learn.folder import answer_path, exercises_folder, shown, start
from nanoinfer.learn.marking import commands as marking_commands
from nanoinfer.learn.marking.sheet import printable
from nanoinfer.learn.marking.submission import Submission
from nanoinfer.learn.marking.verdicts import (
    check_found,
    find_answers,
    judge_found,
    prefer_usual_files,
    with_note,
)
from nanoinfer.learn.progress import fingerprint, has_passed, next_hint
from nanoinfer.learn.project import commands as project_commands
from nanoinfer.learn.report import COMMAND, TERMINAL, hint_text, print_verdicts, progress_text
from nanoinfer.validation import one_of

DESCRIPTION = """Learn how an inference engine works by writing its parts.

commands:
  progress         the chapters, what you have solved, and what is next (the default)
  start WHAT       write the stubs into exercises/; a file that is there is left alone
  check [WHAT]     run the engine's unit tests on your code
  watch [WHAT]     check again each time that you save
  hint [WHAT]      a nudge; ask again for a stronger one
  solution WHAT    the engine's own code
  project ...      build an engine of your own, from empty files: see `project --help`
  profile FILE.cu  count a CUDA program's accesses and find its faults: see `profile --help`
  mark ...         score a whole class into a CSV file: see `mark --help`"""
EXAMPLES = f"""examples:
  {COMMAND} start 4
  {COMMAND} check resize --watch
  {COMMAND} check 1 2 3 --dir submissions/one --json
  python -m nanoinfer "Hello" --mine       real GPT-2, on your code"""
COMMANDS = "progress", "start", "check", "watch", "hint", "solution", "project", "mark", "profile"


def make_parser() -> Parser:
    parser = Parser(COMMAND, DESCRIPTION, EXAMPLES)
    add = parser.add_argument
    add("command", nargs="?", default="progress", help="one of those above")
    add("what", nargs="*", metavar="WHAT", help="chapters by number, or exercises by name")
    add("--dir", type=Path, metavar="FOLDER", help="use this folder in place of exercises/")
    add_check_options(parser, "CPU time for each exercise (5, or more for Triton and CUDA)")
    return parser


def main() -> int:
    if sys.argv[1:2] == ["project"]:
        return project_commands.main(sys.argv[2:])
    if sys.argv[1:2] == ["mark"]:
        return marking_commands.main(sys.argv[2:])
    if sys.argv[1:2] == ["profile"]:
        from nanoinfer.learn.profiler import commands as profiler_commands  # imports torch

        return profiler_commands.main(sys.argv[2:])
    parser = make_parser()
    arguments = parser.parse_intermixed_args()
    command = one_of("The command", arguments.command, COMMANDS)
    if command in ("project", "mark", "profile"):
        parser.error(f"{command} has to be the first word")
    validate_check_options(parser, arguments)
    folder = arguments.dir.expanduser().absolute() if arguments.dir else exercises_folder()
    must_exist = command in CHECK_COMMANDS  # the other commands can begin a new folder
    if arguments.dir and not folder.is_dir() and (must_exist or folder.exists()):
        raise ValueError(f"{folder} is not a folder. Give the one that holds the answers.")
    chosen = list(dict.fromkeys(e for what in arguments.what for e in select(what)))
    if command in CHECK_COMMANDS:
        return 0 if check(chosen or all_exercises(), folder, arguments) else 1
    if command in ("start", "solution") and not chosen:
        parser.error(f"{command} needs a chapter or an exercise, as in `{command} 1`")

    if command == "start":
        start_all(chosen, folder)
    elif command == "hint":
        hint(chosen or all_exercises(), folder)
    elif command == "solution":
        for exercise in chosen:
            notebook.solution(exercise.name)
    else:
        print(progress_text(folder))
    return 0


def start_all(exercises: list[Exercise], folder: Path) -> None:
    paths = {exercise: shown(answer_path(exercise, folder)) for exercise in exercises}
    for exercise, path in paths.items():
        verb = "wrote" if start(exercise, folder) else "kept "
        print(verb, path.ljust(max(map(len, paths.values())) + 1), exercise.task)
    print(f"Edit the first, and then: {COMMAND} check {exercises[0].name}")


def hint(exercises: list[Exercise], folder: Path) -> None:
    """Give a hint for the first of `exercises` that is not solved."""
    exercise = next((e for e in exercises if not has_passed(e, folder)), exercises[-1])
    print(hint_text(exercise, next_hint(exercise, folder), TERMINAL))


def check(exercises: list[Exercise], folder: Path, arguments: Namespace) -> bool:
    """Check the answers as the options ask, and return whether all passed."""
    seconds = arguments.time_limit
    if is_watching(arguments):
        watch(exercises, folder, seconds)
    if arguments.dir:
        return check_submission(exercises, folder, arguments)
    if arguments.json:
        return print_score(judge(exercises, folder, seconds), folder, "exercises")
    if not arguments.what:
        exercises = [e for e in exercises if answer_path(e, folder).exists()] or exercises[:1]
    return print_verdicts(check_saved(exercises, folder, seconds), folder, TERMINAL)


def check_submission(exercises: list[Exercise], folder: Path, arguments: Namespace) -> bool:
    """Check a folder in which answers may be nested or misnamed. Notes on it go to stderr."""
    submission, seconds = Submission(folder), arguments.time_limit
    answers = find_answers(submission, exercises)
    prefer_usual_files(answers, submission)
    for note in [*submission.notes(), *answers.notes.values()]:
        print("note:", printable(note), file=sys.stderr)
    if arguments.json:
        verdicts = [with_note(verdict, answers) for verdict in judge_found(answers, seconds)]
        return print_score(verdicts, folder, "exercises")
    if not arguments.what:
        answers.exercises = [e for e in exercises if e in submission.copies] or exercises[:1]
    return print_verdicts(check_found(answers, folder, seconds), folder, TERMINAL)


def watch(exercises: list[Exercise], folder: Path, seconds: float | None) -> NoReturn:
    """Check the files that are there, and after that each one that changes, until Ctrl-C."""
    checked: dict[Exercise, str | None] = {}
    while True:
        now = {exercise: fingerprint(exercise, folder) for exercise in exercises}
        changed = [e for e in exercises if now[e] and now[e] != checked.get(e)]
        if changed or not checked:
            print_verdicts(check_saved(changed, folder, seconds), folder, TERMINAL)
            print(f"--- Watching {shown(folder)}. Ctrl-C stops. ---", flush=True)
        checked = now
        time.sleep(0.2)
