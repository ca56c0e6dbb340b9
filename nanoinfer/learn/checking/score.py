"""The score that `check --json` prints. docs/exercises.md describes its fields."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from nanoinfer import __version__
from nanoinfer.learn.catalog import chapter_of
from nanoinfer.learn.checking.runner import Verdict
from nanoinfer.learn.project.stages import Stage

FORMAT = 1


def print_score(
    verdicts: Iterable[Verdict], folder: Path, kind: Literal["exercises", "stages"]
) -> bool:
    """Print the verdicts as JSON, and return whether all passed."""
    rows = [score_row(verdict) for verdict in verdicts]
    passed = sum(row["status"] == "passed" for row in rows)
    about = {"format": FORMAT, "nanoinfer": __version__, "folder": str(folder)}
    print(json.dumps(about | {"passed": passed, "total": len(rows), kind: rows}, indent=2))
    return passed == len(rows)


def score_row(verdict: Verdict) -> dict[str, Any]:
    exercise = verdict.exercise
    if isinstance(exercise, Stage):
        place = {"stage": exercise.number}
    else:
        place = {"chapter": chapter_of(exercise).number}
    return {
        "name": exercise.name,
        **place,
        "status": verdict.status,
        "tests_passed": verdict.tests_passed,
        "tests_total": verdict.tests_total,
        "failed_test": verdict.test,
        "message": verdict.message,
    }
