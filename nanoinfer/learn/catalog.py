"""Finding chapters and exercises. Every file in chapters/ is a chapter: there is no list."""

import pkgutil
from difflib import get_close_matches
from importlib import import_module

from nanoinfer.learn import chapters
from nanoinfer.learn.exercise import Chapter, Exercise


def all_chapters() -> list[Chapter]:
    names = [module.name for module in pkgutil.iter_modules(chapters.__path__)]
    found = [import_module(f"{chapters.__name__}.{name}").CHAPTER for name in names]
    return sorted(found, key=lambda chapter: chapter.number)


def all_exercises() -> list[Exercise]:
    return [exercise for chapter in all_chapters() for exercise in chapter.exercises]


def chapter_of(exercise: Exercise) -> Chapter:
    return next(chapter for chapter in all_chapters() if exercise in chapter.exercises)


def find(name: object) -> Exercise:
    """Return the exercise of that name."""
    by_name = {exercise.name: exercise for exercise in all_exercises()}
    if isinstance(name, str) and name in by_name:
        return by_name[name]
    raise ValueError(f"There is no exercise {name!r}. {suggestion(str(name), list(by_name))}")


def suggestion(unknown: str, names: list[str]) -> str:
    """Return a sentence that gives the closest of the names, or all of them if none is close."""
    likely = get_close_matches(unknown, names, n=1)
    return f"Did you mean {likely[0]!r}?" if likely else f"Choose from {', '.join(names)}."


def select(what: str | int) -> list[Exercise]:
    """Return the exercises of the chapter with that number, or the one with that name."""
    if not str(what).isdecimal():
        return [find(what)]
    by_number = {chapter.number: chapter for chapter in all_chapters()}
    if int(what) not in by_number:
        numbers = ", ".join(map(str, by_number))
        raise ValueError(f"There is no chapter {what}. Choose from {numbers}.")
    return list(by_number[int(what)].exercises)
