"""Verdicts, hints and progress, in words."""

import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from nanoinfer.learn.catalog import all_chapters, all_exercises, chapter_of
from nanoinfer.learn.checking.runner import Verdict
from nanoinfer.learn.exercise import Exercise, Hunt
from nanoinfer.learn.folder import answer_path, is_attempted, shown
from nanoinfer.learn.progress import has_passed

COMMAND = "python -m nanoinfer.learn"


class CommandForms(NamedTuple):
    """How a learner types each command, in a notebook or a terminal. {} is the exercise's name."""

    hint: str
    stronger_hint: str
    solution: str
    start: str | None  # None where the stubs are not files that a command writes


NOTEBOOK = CommandForms('learn.hint("{}")', 'learn.hint("{}", 2)', 'learn.solution("{}")', None)
TERMINAL = CommandForms(
    hint=f"{COMMAND} hint {{}}",
    stronger_hint=f"{COMMAND} hint {{}}",
    solution=f"{COMMAND} solution {{}}",
    start=f"{COMMAND} start {{}}",
)


def print_verdicts(verdicts: Iterable[Verdict], folder: Path, forms: CommandForms) -> bool:
    """Print each verdict as it arrives, and return whether all passed."""
    passed = []
    for verdict in verdicts:
        print(verdict_text(verdict, folder, forms), flush=True)
        passed.append(verdict.status == "passed")
    if len(passed) > 1:
        print(f"{sum(passed)} of {len(passed)} solved.")
    return all(passed)


def verdict_text(verdict: Verdict, folder: Path, forms: CommandForms) -> str:
    exercise, name = verdict.exercise, verdict.exercise.name
    if verdict.status == "passed":
        title = f"PASSED  {name}: {verdict.tests_passed} of {verdict.tests_total} tests"
        return f"{title}\n{indented(verdict.message)}".rstrip()
    if verdict.status == "todo":
        return f"TO DO   {name}: {exercise.task}\n{indented(how_to_start(exercise, folder, forms))}"
    if verdict.status == "error":
        return f"ERROR   {name}: the check could not run\n{indented(verdict.message)}"
    title, parts = f"FAILED  {name}", [verdict.message]
    if verdict.test:
        fact = verdict.test.removeprefix("test_").replace("_", " ")
        fact = fact.replace(name.replace("_", " "), name)
        title += f", at test {verdict.tests_passed + 1} of {verdict.tests_total}: {fact}"
    if verdict.printed:
        parts.append(f"Your code printed:\n{textwrap.indent(verdict.printed, '    ')}")
    parts.append(f"For a hint: {forms.hint.format(name)}")
    return "\n\n".join([title, *map(indented, parts)]) + "\n"


def how_to_start(exercise: Exercise, folder: Path, forms: CommandForms) -> str:
    path = answer_path(exercise, folder)
    if forms.start and not path.exists():
        return f"Begin with: {forms.start.format(exercise.name)}"
    place = shown(path) if forms.start else "the exercise's cell, and run it"
    if isinstance(exercise, Hunt):
        advice = f"Fix the fault in {place}. After any change, even a print, the tests will run."
        return "\n".join(
            textwrap.fill(s, 90) for s in (f"A user reports: {exercise.symptom}", advice)
        )
    return f"Write your code in {place}."


def indented(text: str) -> str:
    return textwrap.indent(text, " " * 8)


def hint_text(exercise: Exercise, level: int, forms: CommandForms) -> str:
    hint = textwrap.fill(f"Hint {level} of 2 for {exercise.name}: {exercise.hints[level - 1]}", 96)
    if level == 1:
        return f"{hint}\nFor a stronger one: {forms.stronger_hint.format(exercise.name)}"
    return f"{hint}\nFor the engine's own code: {forms.solution.format(exercise.name)}"


def progress_text(folder: Path) -> str:
    """Return every chapter with its exercises, and what to do next."""
    exercises = all_exercises()
    unsolved = [exercise for exercise in exercises if not has_passed(exercise, folder)]
    begun = [exercise for exercise in unsolved if is_attempted(exercise, folder)]
    marks = dict.fromkeys(unsolved, " ") | dict.fromkeys(begun, "~")
    lines = []
    for chapter in all_chapters():
        boxes = [f"[{marks.get(exercise, 'x')}] {exercise.name}" for exercise in chapter.exercises]
        lines += [f"{chapter.number:2}  {chapter.title}", f"    {'  '.join(boxes)}"]
    solved = len(exercises) - len(unsolved)
    lines += ["", f"{solved} of {len(exercises)} solved.  [x] passed  [~] begun"]
    if unsolved:
        lines.append(f"Next: {next_step((begun or unsolved)[0], folder)}")
    return "\n".join(lines)


def next_step(exercise: Exercise, folder: Path) -> str:
    path = answer_path(exercise, folder)
    if path.exists():
        return f"edit {shown(path)}, then {COMMAND} check {exercise.name}"
    return f"{COMMAND} start {chapter_of(exercise).number}"
