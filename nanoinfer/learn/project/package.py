"""The learner's folder, as a Python package: finding it, vetting its imports, and importing it."""

import ast
import hashlib
import inspect
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from unittest.mock import patch

from nanoinfer.learn.folder import checkout_or_here, shown
from nanoinfer.learn.project.stages import Stage
from nanoinfer.learn.swap import BadAnswer

NAME = "my_engine"  # of the package, whatever its folder is called
VARIABLE = "NANOINFER_PROJECT"  # in the environment: it names the folder
FORBIDDEN = {"nanoinfer", "tests", "tiktoken", "tokenizers", "transformers", "vllm"}
SOURCES = {".py", ".c", ".h", ".cc", ".cpp", ".cu", ".cuh"}


class NotBegun(BadAnswer):
    """The package has nothing for a stage yet."""


def project_folder() -> Path:
    """Return my_engine/ in the checkout that we are in, or else in the working directory."""
    if os.environ.get(VARIABLE):
        return Path(os.environ[VARIABLE]).expanduser().absolute()
    here = Path.cwd()
    if here.name == NAME and not (here / NAME).exists():
        return here
    return checkout_or_here() / NAME


def source_files(folder: Path) -> Iterator[Path]:
    """Yield the learner's own sources. Hidden folders and virtual environments hold none."""
    for parent, folders, files in os.walk(folder):
        folders[:] = [
            name
            for name in sorted(folders)
            if not name.startswith(".") and not Path(parent, name, "pyvenv.cfg").exists()
        ]
        paths = (Path(parent, name) for name in sorted(files) if not name.startswith("."))
        yield from (path for path in paths if path.suffix in SOURCES and path.is_file())


def fingerprint(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in source_files(folder):
        digest.update(repr((path.relative_to(folder).as_posix(), path.read_bytes())).encode())
    return digest.hexdigest()


def imported_names(tree: ast.AST) -> Iterator[tuple[str, int]]:
    """Yield each module that is imported by its full name, with the number of the line."""
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                yield from ((alias.name, node.lineno) for alias in names)
            case ast.ImportFrom(module=str(module), level=0):
                yield module, node.lineno
            case ast.Call(func=function, args=[ast.Constant(value=str(module)), *_]):
                if ast.unparse(function).endswith(("import_module", "__import__")):
                    yield module, node.lineno


def check_imports(folder: Path) -> None:
    """Raise if a file imports something that would do the learner's work."""
    for path in source_files(folder):
        try:
            tree = ast.parse(path.read_bytes() if path.suffix == ".py" else "")
        except (SyntaxError, ValueError):  # if the file is ever imported, Python will say so
            continue
        for module, line in imported_names(tree):
            if (library := module.partition(".")[0]) in FORBIDDEN:
                raise BadAnswer(
                    f"{shown(path)}, line {line}, imports {library}. The engine has to be your own "
                    "work.\nIf that file only compares your results, keep it outside the folder."
                )


@contextmanager
def imported(folder: Path) -> Iterator[ModuleType]:
    """Import the folder afresh, as the package my_engine, for the length of the block."""
    if not (folder / "__init__.py").is_file():
        raise NotBegun(f"{shown(folder)} has no __init__.py, from which to import your code.")
    check_imports(folder)
    spec = spec_from_file_location(NAME, folder / "__init__.py")
    assert spec and spec.loader
    with patch.object(sys, "dont_write_bytecode", True):
        try:
            sys.modules[NAME] = package = module_from_spec(spec)
            try:
                spec.loader.exec_module(package)
            except ModuleNotFoundError as error:
                if (folder / f"{error.name}.py").exists() or error.name == folder.name:
                    raise BadAnswer(
                        f"{error}. Import your own files with a dot in front, as in "
                        "`from .weights import load_checkpoint`."
                    ) from error
                raise
            yield package
        finally:
            for name in [name for name in sys.modules if name.partition(".")[0] == NAME]:
                del sys.modules[name]


def check_begun(stage: Stage, package: ModuleType) -> None:
    """Raise NotBegun unless the package has the first thing that the stage asks for."""
    folder = Path(package.__path__[0])
    name, _, argument = stage.begun_by.removesuffix(")").partition("(")
    if name.endswith(".py"):
        if not (folder / name).is_file():
            raise NotBegun(f"There is no {shown(folder / name)} yet.")
    elif not callable(getattr(package, name, None)):
        raise NotBegun(f"{shown(folder / '__init__.py')} does not export {name} yet.")
    elif argument and argument not in inspect.signature(getattr(package, name)).parameters:
        raise NotBegun(f"Your {name} has no argument called {argument} yet.")


@contextmanager
def chosen(folder: Path) -> Iterator[None]:
    """Have the tests in tests/project/ check this folder."""
    with patch.dict(os.environ, {VARIABLE: str(folder)}):
        yield
