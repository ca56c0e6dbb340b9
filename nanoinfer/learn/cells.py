"""Turning a function in a notebook into a file that needs nothing else of the notebook.

We follow the global names that the function reads. A module, or something from one, becomes an
import. A plain value becomes an assignment. The notebook's own functions and classes are copied,
and their names are followed in turn. No other cell is ever run again.
"""

import ast
import dis
import inspect
import sys
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from nanoinfer.learn.exercise import CFile, Exercise
from nanoinfer.learn.handouts import given_imports, targets_of
from nanoinfer.learn.targets import PACKAGE, Target, definitions_in, import_block


def answer_text(exercise: Exercise, answers: Sequence[object]) -> str:
    """Return the text to save for what was passed to `learn.check`."""
    if len(answers) == 1 and isinstance(answers[0], str):
        return answers[0]
    if isinstance(exercise, CFile):
        raise ValueError(f"Pass the whole C file as one string: check({exercise.name!r}, text).")
    targets = targets_of(exercise)
    if len(answers) != len(targets):
        names = ", ".join(target.name for target in targets)
        raise ValueError(f"This exercise is checked with learn.check({exercise.name!r}, {names}).")
    functions = {t.name: validated(f, t) for t, f in zip(targets, answers, strict=True)}
    return AnswerFile(functions, given_imports(exercise)).text()


def validated(answer: Any, target: Target) -> Any:
    """Return `answer`, if it is the learner's own function and takes the target's arguments."""
    again = f"Run the cell that defines your {target.name} again, and then this one."
    if not isinstance(inspect.unwrap(answer), FunctionType):
        raise ValueError(f"check needs the function itself, not a {type(answer).__name__}. {again}")
    if Path(inspect.unwrap(answer).__code__.co_filename).resolve().is_relative_to(PACKAGE):
        raise ValueError(f"That is the engine's own {answer.__name__}, from an import. {again}")
    names = target.positional_names()
    keywords = {argument.arg: None for argument in target.function().args.kwonlyargs}
    try:
        inspect.signature(answer).bind(*names, **keywords)
    except TypeError:
        theirs = ", ".join(inspect.signature(answer).parameters)
        raise ValueError(
            f"{target} takes ({', '.join(names)}), but this function takes ({theirs}). {again}"
        ) from None
    return answer


class AnswerFile:
    """Some functions, and everything of the notebook's that they need."""

    def __init__(self, functions: dict[str, Any], given: dict[str, str]) -> None:
        self.notebook = inspect.unwrap(next(iter(functions.values()))).__globals__
        self.values, self.given = self.notebook | functions, given
        self.imports: list[str] = []
        self.pieces: list[str] = []
        # Every class body reads these two names, but the notebook's own values are of no use to it.
        self.seen = {"__name__", "__annotations__"}
        for name in functions:
            self.add(name)

    def text(self) -> str:
        return "\n\n\n".join(filter(None, [import_block(self.imports), *self.pieces])) + "\n"

    def add(self, name: str) -> None:
        if name in self.seen:
            return
        self.seen.add(name)
        if name not in self.values:  # a builtin, a misspelling, or an import that the stub had
            self.imports += [self.given[name]] if name in self.given else []
            return
        value = self.values[name]
        is_definition = inspect.isclass(value) or inspect.isfunction(inspect.unwrap(value))
        if is_definition and value.__module__ == self.notebook.get("__name__"):
            self.add_definition(name, value)
        elif statement := import_of(name, value):
            self.imports += [statement, *self.submodule_imports(name)]
        elif (spelling := literal(value)) is not None:
            self.pieces.append(f"{name} = {spelling}")
        elif name in self.given:
            self.imports.append(self.given[name])
        else:
            raise ValueError(
                f"Your code uses `{name}`, a {type(value).__name__} from another cell, which the "
                "engine will not have. Use the arguments, or make it inside the function."
            )

    def add_definition(self, name: str, value: Any) -> None:
        text = self.source_of(value)
        for needed in global_names(compile(text, "<cell>", "exec")):
            self.add(needed)
        self.pieces.append(text.rstrip())
        if value.__name__ != name:
            self.pieces.append(f"{name} = {value.__name__}")

    def source_of(self, value: Any) -> str:
        if value.__name__ == "<lambda>":
            raise ValueError("A lambda cannot be saved on its own. Write it with def.")
        if getattr(value, "__closure__", None) and not hasattr(value, "__wrapped__"):
            raise ValueError(f"{value.__name__} is inside another function. Define it outside.")
        with suppress(OSError, TypeError):
            return textwrap.dedent(inspect.getsource(value))
        for cell in self.cells():  # inspect cannot find a cell's classes
            if node := definitions_in(cell.body).get(value.__name__):
                return ast.unparse(node)
        raise ValueError(
            f"Python has not kept the text of {value.__name__}. "
            "Define it with `def` or `class`, in a notebook or a file."
        )

    def submodule_imports(self, name: str) -> list[str]:
        """Find the statements like `import xml.dom`, which binds the name `xml` but loads more."""
        nodes = [
            node for cell in self.cells() for node in cell.body if isinstance(node, ast.Import)
        ]
        modules = [alias.name for node in nodes for alias in node.names if not alias.asname]
        return [f"import {m}" for m in modules if m.startswith(f"{name}.") and m in sys.modules]

    def cells(self) -> list[ast.Module]:
        """Return the syntax trees of the cells that have been run, the latest first."""
        trees = []
        for text in reversed(self.notebook.get("In", [])):
            with suppress(SyntaxError):
                trees.append(ast.parse(text))
        return trees


def global_names(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from global_names(constant)


def import_of(name: str, value: Any) -> str | None:
    """Return a statement that imports `value` as `name`, or None if no module exports it."""
    own_name = getattr(value, "__name__", None)
    alias = "" if own_name == name else f" as {name}"
    if isinstance(value, ModuleType):
        return f"import {own_name}{alias}"
    home = sys.modules.get(getattr(value, "__module__", None) or "")
    if home and isinstance(own_name, str) and getattr(home, own_name, None) is value:
        return f"from {home.__name__} import {own_name}{alias}"
    return None


def literal(value: object) -> str | None:
    """Return source text for a number, a string, or a small collection of them."""
    if type(value) is float and repr(value) in ("inf", "-inf", "nan"):
        return f'float("{value}")'
    with suppress(ValueError, SyntaxError):
        if len(text := repr(value)) < 10_000 and type(ast.literal_eval(text)) is type(value):
            return text
    return None
