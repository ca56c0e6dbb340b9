"""Finding the answers and the project in a folder that a learner has handed in.

Each exercise, and the project, ends in one of three states:

    found      one file, or one package, is the learner's work
    in doubt   there may be work, but a person has to decide which it is, or unpack it
    missing    nothing suggests that the learner has begun

Only missing work scores zero without a check.
"""

import os
import re
from collections import defaultdict
from pathlib import Path

from nanoinfer.learn.catalog import all_exercises, chapter_of
from nanoinfer.learn.exercise import Exercise
from nanoinfer.learn.folder import answer_path, read_answer
from nanoinfer.learn.handouts import is_attempt
from nanoinfer.learn.marking import files
from nanoinfer.learn.project.package import SOURCES, fingerprint

MOST_BYTES = 1_000_000  # of one answer, which is parsed outside the limits of a check


class Doubt(Exception):
    """The work cannot be marked until a person has looked. The message says why."""


class Submission:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.names = {e: answer_path(e, folder).name for e in all_exercises()}
        self.copies: dict[Exercise, list[Path]] = defaultdict(list)
        self.strays: list[Path] = []  # these may hold work, but are not checked
        self.paths = list(files.walk(folder))
        packages = [p.parent for p in self.paths if p.name == "__init__.py"]
        packages = [package for package in packages if files.is_project(package)]
        self.projects = [p for p in packages if not set(p.parents).intersection(packages)]
        by_name = {name: exercise for exercise, name in self.names.items()}
        for path in self.paths:
            if exercise := by_name.get(path.name) or self.misnamed_answer(path):
                self.copies[exercise].append(path)
            elif self.is_stray(path):
                self.strays.append(path)

    def in_project(self, path: Path) -> bool:
        return any(project in path.parents for project in self.projects)

    def misnamed_answer(self, path: Path) -> Exercise | None:
        if path.suffix.lower() in files.ARCHIVES | {".ipynb"} or os.path.isdir(path):
            return None
        if exercise := files.stamped_for(path, self.names):
            return exercise
        in_project = self.in_project(path) or files.is_meant_as_project(path)
        if in_project and not path.name[0].isdigit():
            return None  # a project may well have a top_k.py of its own
        return files.named_for(path, self.names)

    def is_stray(self, path: Path) -> bool:
        """Return whether a file that is not an answer may still hold some of the learner's work."""
        suffix = path.suffix.lower()
        if suffix == ".ipynb":  # the course has learners copy all of them into exercises/notebooks/
            return not (path.parent.name == "notebooks" and self.has_answers(path.parent.parent))
        if suffix in files.ARCHIVES or not os.path.isfile(path):
            return True
        if self.in_project(path):
            return False
        if path.name == "__init__.py":
            return bool(files.head(path, 1000).strip())
        return suffix in SOURCES or path.name.lower().endswith(".py.txt")

    def has_answers(self, folder: Path) -> bool:
        return any(os.path.exists(folder / name) for name in self.names.values())

    def listed(self, *paths: Path) -> str:
        return files.listed(paths, self.folder)

    def answer(self, exercise: Exercise) -> tuple[Path | None, str]:
        """Return the file to check, if the exercise is begun, and a note on it. May raise Doubt."""
        name, copies = self.names[exercise], self.copies.get(exercise, [])
        if not copies:
            if holders := [path for path in self.strays if self.may_hold_answer(path, exercise)]:
                raise Doubt(f"The answer may be in {self.listed(*holders)}, which is not checked.")
            return None, ""
        rightly_named = [path for path in copies if path.name == name]
        texts = {path: self.attempt(exercise, path) for path in rightly_named or copies}
        begun = [path for path, text in texts.items() if text]
        if len({texts[path] for path in begun}) > 1:
            raise Doubt(f"These copies differ: {self.listed(*begun)}. Keep one.")
        others = [path for path in copies if path not in texts]
        if not begun:
            if others := [path for path in others if self.differs(exercise, path, "")]:
                raise Doubt(f"`{name}` is not begun, but there is {self.listed(*others)} too.")
            return None, ""
        path = begun[0]
        if not rightly_named:
            return path, f"Checked {self.listed(path)}, which should be called `{name}`."
        if others := [other for other in copies if self.differs(exercise, other, texts[path])]:
            return path, f"Checked {self.listed(path)}, and not {self.listed(*others)}."
        return path, ""

    def attempt(self, exercise: Exercise, path: Path) -> str:
        """Return the text of an answer, or "" if it is still as it was handed out."""
        is_text = path.suffix.lower() in files.TEXTS or files.stamped_for(path, self.names)
        if not is_text or not os.path.isfile(path):
            raise Doubt(f"{self.listed(path)} is not a source file.")
        try:
            if path.stat().st_size > MOST_BYTES:
                raise Doubt(f"{self.listed(path)} has more than {MOST_BYTES:,} bytes.")
            text = read_answer(path)
            return text.rstrip() if is_attempt(exercise, text) else ""
        except (OSError, ValueError, RecursionError) as error:
            raise Doubt(f"{self.listed(path)} cannot be read: {error}") from error

    def differs(self, exercise: Exercise, path: Path, text: str) -> bool:
        """Return whether the file is an attempt other than `text`, or cannot be read."""
        try:
            return self.attempt(exercise, path) not in ("", text)
        except Doubt:
            return True

    def may_hold_answer(self, stray: Path, exercise: Exercise) -> bool:
        """Return whether a missing answer may be in `stray`, in which case it is not a zero."""
        suffix = stray.suffix.lower()
        if suffix in files.ARCHIVES and (inside := files.names_in(stray)) is not None:
            name = {exercise: self.names[exercise]}
            return not self.copies or any(files.named_for(path, name) for path in inside)
        chapter = re.match(r"(?i)(?:ch(?:apter)?[ _-]?)?(\d\d?)(?!\d)", stray.name)
        if chapter and suffix not in files.ARCHIVES and os.path.isfile(stray):
            return int(chapter[1]) == chapter_of(exercise).number
        if suffix in SOURCES:  # beside other work, it is most likely an experiment
            return not (self.copies or self.projects or files.is_meant_as_project(stray))
        return not self.copies or os.path.isdir(stray)

    def project(self) -> Path | None:
        """Return the package that is the learner's project, if there is one. May raise Doubt."""
        if len(set(map(fingerprint, self.projects))) > 1:
            raise Doubt(f"These projects differ: {self.listed(*self.projects)}. Keep one.")
        if self.projects:
            return self.projects[0]
        if parts := [path for path in self.strays if files.is_meant_as_project(path)]:
            if (parts[0].parent / "__init__.py") in self.paths:
                return parts[0].parent  # it exports nothing yet, and the checks will say so
            raise Doubt(f"There is no `__init__.py` beside {self.listed(*parts)}.")
        if holders := list(filter(self.may_hold_project, self.strays)):
            raise Doubt(f"The project may be in {self.listed(*holders)}, which is not checked.")
        return None

    def may_hold_project(self, stray: Path) -> bool:
        if stray.suffix.lower() in files.ARCHIVES:
            inside = files.names_in(stray)
            return inside is None or any(map(files.is_meant_as_project, inside))
        return os.path.isdir(stray) or not self.copies

    def notes(self) -> list[str]:
        """Name the files that may hold work and are not checked, and say what to do with them."""
        advice: dict[str, list[Path]] = defaultdict(list)
        for path in self.strays:
            if path.suffix.lower() in files.ARCHIVES:
                advice["Archives are not checked until you unpack them"].append(path)
            elif path.suffix.lower() == ".ipynb":
                advice["Notebooks are not checked, only the files that they save"].append(path)
            elif os.path.isfile(path):
                advice["These files are not named after any exercise"].append(path)
            else:
                advice["These are links, or cannot be read"].append(path)
        notes = [f"{text}: {self.listed(*paths)}." for text, paths in advice.items()]
        if not (notes or self.copies or self.projects):
            only = f", only {self.listed(*self.paths)}" if self.paths else ""
            notes.append(f"The folder holds no answers and no project{only}.")
        return notes
