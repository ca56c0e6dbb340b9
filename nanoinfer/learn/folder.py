"""The learner's folder. Nothing in it is ever overwritten without a copy being kept.

exercises/04_resize.py                 one file an exercise, so a mistake affects no other
exercises/history/04_resize.1.py       what a notebook's cell has replaced, oldest first
exercises/progress.json                see progress.py
"""

import itertools
import os
import re
import textwrap
from pathlib import Path

from nanoinfer.files import as_text, write_whole, writing
from nanoinfer.learn.catalog import chapter_of
from nanoinfer.learn.exercise import CFile, CudaFile, Exercise, Hunt
from nanoinfer.learn.handouts import is_attempt, stub_text, targets_of

FORMAT = 1
STAMP = re.compile(r"(?:#|//) nanoinfer exercise \w+, format (\d{1,9})")


def exercises_folder() -> Path:
    """Return exercises/ in the checkout that we are in, or else in the working directory."""
    if os.environ.get("NANOINFER_EXERCISES"):
        return Path(os.environ["NANOINFER_EXERCISES"]).expanduser().absolute()
    return checkout_or_here() / "exercises"


def checkout_or_here() -> Path:
    """Return the root of the checkout that we are in, or else the working directory."""
    here = Path.cwd()
    return next(filter(is_checkout, (here, *here.parents)), here)


def is_checkout(folder: Path) -> bool:
    return all(os.path.exists(folder / name) for name in ("pyproject.toml", "nanoinfer/learn"))


def answer_path(exercise: Exercise, folder: Path) -> Path:
    suffix = ".c" if isinstance(exercise, CFile) else ".py"
    suffix = ".cu" if isinstance(exercise, CudaFile) else suffix
    return folder / f"{chapter_of(exercise).number:02}_{exercise.name}{suffix}"


def read_answer(path: Path) -> str:
    """Return what is saved, in whichever encoding the editor chose, or "" if nothing is."""
    if not path.exists():
        return ""
    with as_text(path.open("rb")) as file:
        text = file.read()
    text = text.encode(errors="replace").decode()  # a stray byte in a comment is no reason to fail
    stamp = STAMP.match(text)
    if stamp and int(stamp[1]) > FORMAT:
        raise ValueError(f"{path} has format {stamp[1]}, which is too new. Upgrade nanoinfer.")
    return text


def is_attempted(exercise: Exercise, folder: Path) -> bool:
    try:
        return is_attempt(exercise, read_answer(answer_path(exercise, folder)))
    except (ValueError, OSError):  # a file is there, and its check will say what is wrong with it
        return True


def start(exercise: Exercise, folder: Path) -> bool:
    """Write the stub, unless a file is there already. Return whether it was written."""
    path = answer_path(exercise, folder)
    if path.exists():
        return False
    save(exercise, folder, stub_text(exercise))
    return True


def save(exercise: Exercise, folder: Path, text: str) -> Path | None:
    """Make `text` the saved answer. If that replaces other work, return the path of its copy."""
    path, kept = answer_path(exercise, folder), None
    if not STAMP.match(text):
        text = f"{header(exercise)}\n{text}"
    if path.exists():
        stub = f"{header(exercise)}\n{stub_text(exercise)}"
        if path.read_bytes() not in (text.encode(), stub.encode()):
            kept = keep_copy(path)
    write_whole(path, text.encode())
    return kept


def keep_copy(path: Path) -> Path:
    history = path.parent / "history"
    history.mkdir(exist_ok=True)
    copies = (history / f"{path.stem}.{n}{path.suffix}" for n in itertools.count(1))
    copy = next(copy for copy in copies if not copy.exists())
    with writing(copy), copy.open("xb") as file:
        file.write(path.read_bytes())
    return copy


def header(exercise: Exercise) -> str:
    """Return the comment that opens an answer's file."""
    targets = targets_of(exercise)
    notes = [f"{exercise.task} Your code stands in for {' and '.join(map(str, targets))}."]
    if isinstance(exercise, Hunt):
        notes.append(f"A user reports: {exercise.symptom}")
    notes.append(f"Test it with: python -m nanoinfer.learn check {exercise.name}")
    lines = [f"nanoinfer exercise {exercise.name}, format {FORMAT}"]
    lines += [line for note in notes for line in textwrap.wrap(note, 96)]
    return "".join(f"{'//' if isinstance(exercise, CFile) else '#'} {line}\n" for line in lines)


def shown(path: Path) -> str:
    """Return a path for a message: relative to here or to the checkout, if it is inside either."""
    for base in Path.cwd(), *filter(is_checkout, Path.cwd().parents):
        if path.is_relative_to(base) and path != base:
            return str(path.relative_to(base))
    return str(path)
