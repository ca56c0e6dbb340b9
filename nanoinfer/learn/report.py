"""Verdicts, hints and progress, in words."""

import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from nanoinfer.learn.catalog import all_chapters
from nanoinfer.learn.checking.runner import Verdict
from nanoinfer.learn.exercise import Exercise, Hunt
from nanoinfer.learn.folder import answer_path, is_attempted, shown
from nanoinfer.learn.progress import has_passed

COMMAND = "python -m nanoinfer.learn"


class Voice(NamedTuple):
    """How to ask for things, in the place where the learner is."""

    hint: str
    stronger_hint: str
    solution: str
    start: str | None


NOTEBOOK = Voice('learn.hint("{}")', 'learn.hint("{}", 2)', 'learn.solution("{}")', None)
TERMINAL = Voice(*(f"{COMMAND} {verb} {{}}" for verb in ("hint", "hint", "solution", "start")))


def print_verdicts(verdicts: Iterable[Verdict], folder: Path, voice: Voice) -> bool:
    """Print each verdict as it arrives, and return whether all passed."""
    passed = []
    for verdict in verdicts:
        print(verdict_text(verdict, folder, voice), flush=True)
        passed.append(verdict.status == "passed")
    if len(passed) > 1:
        print(f"{sum(passed)} of {len(passed)} solved.")
    return all(passed)


def verdict_text(verdict: Verdict, folder: Path, voice: Voice) -> str:
    exercise, name = verdict.exercise, verdict.exercise.name
    if verdict.status == "passed":
        title = f"PASSED  {name}: {verdict.tests_passed} of {verdict.tests_total} tests"
        return f"{title}\n{indented(verdict.message)}".rstrip()
    if verdict.status == "todo":
        return f"TO DO   {name}: {exercise.task}\n{indented(how_to_start(exercise, folder, voice))}"
    if verdict.status == "error":
        return f"ERROR   {name}: the check could not run\n{indented(verdict.message)}"
    title, parts = f"FAILED  {name}", [verdict.message]
    if verdict.test:
        fact = verdict.test.removeprefix("test_").replace("_", " ")
        fact = fact.replace(name.replace("_", " "), name)
        title += f", at test {verdict.tests_passed + 1} of {verdict.tests_total}: {fact}"
    if verdict.printed:
        parts.append(f"Your code printed:\n{textwrap.indent(verdict.printed, '    ')}")
    parts.append(f"For a hint: {voice.hint.format(name)}")
    return "\n\n".join([title, *map(indented, parts)]) + "\n"


def how_to_start(exercise: Exercise, folder: Path, voice: Voice) -> str:
    path = answer_path(exercise, folder)
    if voice.start and not path.exists():
        return f"Begin with: {voice.start.format(exercise.name)}"
    place = shown(path) if voice.start else "the exercise's cell, and run it"
    if isinstance(exercise, Hunt):
        advice = f"Fix the fault in {place}. After any change, even a print, the tests will run."
        return "\n".join(
            textwrap.fill(s, 90) for s in (f"A user reports: {exercise.symptom}", advice)
        )
    return f"Write your code in {place}."


def indented(text: str) -> str:
    return textwrap.indent(text, " " * 8)


def hint_text(exercise: Exercise, level: int, voice: Voice) -> str:
    hint = textwrap.fill(f"Hint {level} of 2 for {exercise.name}: {exercise.hints[level - 1]}", 96)
    if level == 1:
        return f"{hint}\nFor a stronger one: {voice.stronger_hint.format(exercise.name)}"
    return f"{hint}\nFor the engine's own code: {voice.solution.format(exercise.name)}"


def progress_text(folder: Path) -> str:
    """Return every chapter with its exercises, and what to do next."""
    lines, unsolved, total = [], [], 0
    for chapter in all_chapters():
        marks = []
        for exercise in chapter.exercises:
            solved, total = has_passed(exercise, folder), total + 1
            mark = "x" if solved else "~" if is_attempted(exercise, folder) else " "
            marks.append(f"[{mark}] {exercise.name}")
            unsolved += [] if solved else [(chapter, exercise)]
        lines += [f"{chapter.number:2}  {chapter.title}", f"    {'  '.join(marks)}"]
    lines += ["", f"{total - len(unsolved)} of {total} solved.  [x] passed  [~] begun"]
    if unsolved:
        chapter, exercise = next((u for u in unsolved if is_attempted(u[1], folder)), unsolved[0])
        path = answer_path(exercise, folder)
        step = f"{COMMAND} start {chapter.number}"
        if path.exists():
            step = f"edit {shown(path)}, then {COMMAND} check {exercise.name}"
        lines.append(f"Next: {step}")
    return "\n".join(lines)
