"""Putting a learner's functions into the real engine, and taking them out again.

A function has many names, since each `from module import function` makes one. We point all of
them at a stand-in, which calls the learner's version and counts the calls. The learner's file is
loaded only after that, so not even its own imports can get the engine's version.
"""

import ast
import functools
import linecache
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

from nanoinfer.learn.folder import read_answer, shown
from nanoinfer.learn.targets import Target, definitions_in


class BadAnswer(ValueError):
    """An answer that cannot be run at all. The message is complete, and meant for the learner."""


@dataclass
class Use:
    """What the engine has done with one of the learner's functions."""

    target: Target
    function: Callable[..., Any] | None = None
    calls: int = 0
    last_arguments: tuple[Any, ...] = ()
    last_keywords: dict[str, Any] = field(default_factory=dict)
    returned_none: bool = False


@dataclass
class TritonStandIn:
    """In the interpreter, a kernel can call plain Python. Only a launch needs `triton.jit`."""

    use: Use
    call: Callable[..., Any]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.call(*arguments, **keywords)

    def __getitem__(self, grid: tuple[int, ...]) -> Any:
        self.use.calls += 1
        function = getattr(self.use.function, "fn", self.use.function)  # it may be jitted already
        return import_module("triton").jit(function)[grid]


@contextmanager
def python_answer(path: Path, targets: list[Target]) -> Iterator[list[Use]]:
    """Run the block with the functions in the file at `path` in the place of `targets`."""
    uses, module = [Use(target) for target in targets], ModuleType(f"exercise_{path.stem}")
    with ExitStack() as undo:
        stand_ins = [undo.enter_context(standing_in(use)) for use in uses]
        sys.modules[module.__name__] = module  # so that later swaps reach its imports too
        undo.callback(sys.modules.pop, module.__name__, None)
        load(path, module, targets)
        for use in uses:
            use.function = getattr(module, use.target.name, None)
            if use.function in stand_ins:
                raise BadAnswer(f"That is the engine's own {use.target}. Write one of your own.")
            if not callable(use.function):
                raise BadAnswer(
                    f"{shown(path)} has no function called {use.target.name}. "
                    "Keep that name, with its `def` at the left margin."
                )
        yield uses


@contextmanager
def standing_in(use: Use) -> Iterator[Callable[..., Any]]:
    """Replace the target, under all of its names, with a function that calls `use.function`."""
    target = use.target
    owner = import_module(target.module)
    owner = getattr(owner, target.owner) if target.owner else owner
    original = vars(owner)[target.name]

    def stand_in(*arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True  # for pytest
        if use.function is None:
            raise BadAnswer(f"Your file calls the engine's {target} while it is being loaded.")
        use.calls += 1
        use.last_arguments, use.last_keywords, use.returned_none = arguments, keywords, False
        result = use.function(*arguments, **keywords)
        use.returned_none = result is None
        return result

    replacement: Any
    if isinstance(original, property | staticmethod | classmethod):
        replacement = type(original)(stand_in)
    elif type(original).__module__.startswith("triton."):
        replacement = TritonStandIn(use, stand_in)
    else:
        replacement = functools.update_wrapper(stand_in, original)
    setattr(owner, target.name, replacement)
    try:
        with renamed(original, replacement):
            yield stand_in
    finally:
        setattr(owner, target.name, original)
        use.last_arguments, use.last_keywords = (), {}  # which may hold a whole model


@contextmanager
def without_override(method: Target) -> Iterator[None]:
    """Make a class use the method that it inherits, in place of its own, until the block ends."""
    owner = getattr(import_module(method.module), method.owner)
    with patch.object(owner, method.name, getattr(super(owner, owner), method.name)):
        yield


@contextmanager
def renamed(original: object, replacement: object) -> Iterator[None]:
    """Point every module's names for `original` at `replacement`, until the block ends."""
    try:
        rebind(original, replacement)
        yield
    finally:
        rebind(replacement, original)  # modules that were imported in the meantime included


def rebind(old: object, new: object) -> None:
    for module in list(sys.modules.values()):
        if type(module) is ModuleType:  # a lazy module may import others when it is inspected
            names = vars(module)
            names.update({name: new for name, value in list(names.items()) if value is old})


def load(path: Path, module: ModuleType, targets: list[Target]) -> None:
    """Run the learner's file in `module`."""
    text = read_answer(path)
    linecache.cache[str(path)] = len(text), None, text.splitlines(keepends=True), str(path)
    tree = ast.parse(text, str(path))
    for target in targets:
        if target.owner and (method := definitions_in(tree.body).get(target.name)):
            owner = getattr(import_module(target.module), target.owner)
            setattr(module, f"_{target.owner}", owner)
            spell_out_super(method, f"_{target.owner}")
    module.__file__ = str(path)
    exec(compile(ast.fix_missing_locations(tree), path, "exec", dont_inherit=True), vars(module))


def spell_out_super(method: ast.AST, owner: str) -> None:
    """A bare super() works only inside a class statement, and the learner's methods have none."""
    for node in ast.walk(method):
        if isinstance(node, ast.Call) and ast.unparse(node) == "super()":
            node.args = [ast.Name(owner, ast.Load()), ast.Name("self", ast.Load())]
