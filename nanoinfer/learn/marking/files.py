"""The files in a submission, and what their names and first lines say that they are."""

import os
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from nanoinfer.files import as_text
from nanoinfer.learn.exercise import Exercise
from nanoinfer.learn.project.package import NAME, SOURCES
from nanoinfer.learn.project.stages import STAGES

IGNORED = {"history", "__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini"}
# A learner may hand in a whole checkout, and these parts of it hold our code, and not theirs.
OURS = {"benchmarks", "book", "build", "docs", "nanoinfer", "scripts", "tests", "tutorials"}
OURS |= {"conftest.py", "notebooks", "setup.py"}
ARCHIVES = {".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".7z", ".rar"}
TEXTS = SOURCES | {".txt", ""}
MOST_NAMED = 5  # files in one note


def is_ignored(path: Path) -> bool:
    return path.name.startswith(".") or path.name in IGNORED


def walk(folder: Path) -> Iterator[Path]:
    """Yield the learner's files, and any folder that is a link or that cannot be read."""
    try:
        paths = sorted(folder.iterdir())
    except OSError:
        yield folder
        return
    is_checkout = os.path.exists(folder / "nanoinfer/learn/chapters")
    for path in paths:
        is_ours = is_checkout and path.name in OURS
        if is_ignored(path) or is_ours or os.path.exists(path / "pyvenv.cfg"):
            continue
        if os.path.isdir(path) and not os.path.islink(path):
            yield from walk(path)
        else:
            yield path


def head(path: Path, characters: int) -> str:
    """Return the start of a text file, or "" if it cannot be read."""
    with suppress(OSError, ValueError):
        if path.is_file():  # opening a named pipe would wait for ever
            with as_text(path.open("rb")) as file:
                return file.read(characters)
    return ""


def stamped_for(path: Path, names: dict[Exercise, str]) -> Exercise | None:
    """Return the exercise that the file's first line names."""
    stamp = re.match(r"(?:#|//) nanoinfer exercise (\w+),", head(path, 200))
    return next((exercise for exercise in names if stamp and exercise.name == stamp[1]), None)


def named_for(path: Path, names: dict[Exercise, str]) -> Exercise | None:
    """Return the exercise that a name such as `4-Free (1).py.txt` or `free.py` suggests."""

    def words(name: str) -> str:
        return " ".join(word.lstrip("0") for word in re.findall(r"[a-z]+|\d+", name.lower()))

    own = words(path.name.partition(".")[0])
    matches = [
        exercise
        for exercise, name in names.items()
        if own == words(exercise.name) or f" {words(Path(name).stem)} " in f" {words(path.name)} "
    ]
    # 03_decode_step also contains the name 03_decode.
    return max(matches, key=lambda exercise: len(exercise.name), default=None)


def is_project(folder: Path) -> bool:
    """Return whether the package exports something that a stage asks for."""
    exports = [re.escape(stage.begun_by.partition("(")[0]) for stage in STAGES]
    pattern = rf"\b({'|'.join(exports)})\b|from \.\S+ import \*"
    return bool(re.search(pattern, head(folder / "__init__.py", 100_000)))


def is_meant_as_project(path: Path) -> bool:
    """Return whether the file's name, or its folder's, suggests that it is part of a project."""
    is_init = re.match(r"_*init_*\.", path.name.lower())
    return bool(is_init) or re.sub(r"[- ]", "_", path.parent.name.lower()) == NAME


def names_in(archive: Path) -> list[Path] | None:
    """Return what a zip archive lists, or None if it is unreadable or holds another archive."""
    with suppress(OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        if archive.is_file():
            with zipfile.ZipFile(archive) as opened:
                paths = [Path(name) for name in opened.namelist()]
            if not any(path.suffix.lower() in ARCHIVES for path in paths):
                return [path for path in paths if not any(map(is_ignored, [path, *path.parents]))]
    return None


def listed(paths: Sequence[Path], folder: Path) -> str:
    """Return the names of a few files in `folder`, for a message."""
    names = [path.relative_to(folder).as_posix() for path in paths[:MOST_NAMED]]
    more = f" and {len(paths) - MOST_NAMED} more" if len(paths) > MOST_NAMED else ""
    return ", ".join(f"`{name}`" for name in names) + more
