"""Which answers have passed, and which hints have been seen.

    {"format": 1, "passed": {"resize": "<SHA-256 of the file>"}, "hints": {"resize": 1}}

A pass is stored as the hash of the file that passed, so an edited answer has to pass again. A
damaged progress file counts as an empty one, because checking the answers restores their passes.
"""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from nanoinfer.files import read_json_object, write_whole
from nanoinfer.learn.exercise import Exercise
from nanoinfer.learn.folder import answer_path

FORMAT = 1


def fingerprint(exercise: Exercise, folder: Path) -> str | None:
    try:
        return hashlib.sha256(answer_path(exercise, folder).read_bytes()).hexdigest()
    except OSError:
        return None


def has_passed(exercise: Exercise, folder: Path) -> bool:
    passed = read_progress(folder)["passed"].get(exercise.name)
    return passed is not None and passed == fingerprint(exercise, folder)


def next_hint(exercise: Exercise, folder: Path) -> int:
    """Return 1 the first time that it is asked, and 2 after that."""
    level = 2 if read_progress(folder)["hints"].get(exercise.name) else 1
    record(folder, "hints", exercise, level)
    return level


def read_progress(folder: Path) -> dict[str, Any]:
    path, stored = folder / "progress.json", {}
    with suppress(ValueError):
        stored = read_json_object(path)
    if isinstance(stored.get("format"), int) and stored["format"] > FORMAT:
        raise ValueError(
            f"{path} has format {stored['format']}, which is too new. Upgrade nanoinfer."
        )
    tables = {key: value for key, value in stored.items() if isinstance(value, dict)}
    return {"format": FORMAT, "passed": tables.get("passed", {}), "hints": tables.get("hints", {})}


def record(folder: Path, table: str, exercise: Exercise, value: object) -> None:
    """Set an exercise's entry in "passed" or "hints". A value of None removes the entry."""
    progress = read_progress(folder)
    progress[table].pop(exercise.name, None)
    if value is not None:
        progress[table][exercise.name] = value
    with suppress(OSError):  # a read-only folder can still be checked
        write_whole(folder / "progress.json", f"{json.dumps(progress, indent=2)}\n".encode())
