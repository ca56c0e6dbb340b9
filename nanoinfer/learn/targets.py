"""Reading the engine's source as text, so that handing out a stub does not have to import torch."""

import ast
import sys
import textwrap
from collections.abc import Iterable
from pathlib import Path

from nanoinfer.learn.moved import current_place

PACKAGE = Path(__file__).resolve().parents[1]

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


class Target:
    """A file of the package, or a definition in it: "batch.py" or "batch.py::Batch.of"."""

    def __init__(self, spelling: str) -> None:
        file, _, name = spelling.removeprefix("nanoinfer/").partition("::")
        self.file, self.qualified_name = current_place(file, name)
        self.owner, _, self.name = self.qualified_name.rpartition(".")
        self.module = "nanoinfer." + self.file.removesuffix(".py").replace("/", ".")
        self.path = PACKAGE / self.file
        if not (self.path.is_file() and self.path.is_relative_to(PACKAGE)):
            raise ValueError(f"nanoinfer has no file {self.file!r}. Try one like 'batch.py'.")
        if name and self.path.suffix != ".py":
            raise ValueError(f"nanoinfer/{self.file} is not Python. Leave out '::{name}'.")

    def __str__(self) -> str:
        return self.qualified_name or self.path.name

    def file_text(self) -> str:
        return self.path.read_text(encoding="utf-8")

    def definition(self) -> Definition:
        body = ast.parse(self.file_text()).body
        for name in self.qualified_name.split("."):
            node = definitions_in(body).get(name)
            if node is None:
                raise ValueError(f"nanoinfer/{self.file} does not define {self.qualified_name}.")
            body = node.body
        assert node is not None
        return node

    def text(self, decorators: bool = True) -> str:
        """Return the source. A method is moved to the left margin, like a plain function."""
        if not self.qualified_name:
            return self.file_text()
        node = self.definition()
        first = node.decorator_list[0] if decorators and node.decorator_list else node
        lines = self.file_text().splitlines(keepends=True)
        return textwrap.dedent("".join(lines[first.lineno - 1 : node.end_lineno]))

    def function(self) -> ast.FunctionDef | ast.AsyncFunctionDef:
        definition = self.definition()
        assert not isinstance(definition, ast.ClassDef), "an exercise's target is a function"
        return definition

    def positional_names(self) -> list[str]:
        arguments = self.function().args
        return [argument.arg for argument in arguments.posonlyargs + arguments.args]

    def imports(self) -> dict[str, str]:
        """Return, for each global name of the file, a statement that imports it elsewhere."""
        tree, statements = ast.parse(self.file_text()), {}
        for node in tree.body:
            stored = [n.id for n in ast.iter_child_nodes(node) if isinstance(n, ast.Name)]
            for name in [node.name] if isinstance(node, Definition) else stored[:1]:
                statements[name] = f"from {self.module} import {name}"
        return statements | imports_in(tree)


def definitions_in(body: list[ast.stmt]) -> dict[str, Definition]:
    return {node.name: node for node in body if isinstance(node, Definition)}


def imports_in(tree: ast.AST) -> dict[str, str]:
    """Return, for each name that `tree` imports, a statement that imports it alone."""
    statements = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = f"from {node.module} import" if isinstance(node, ast.ImportFrom) else "import"
            for alias in node.names:
                name = alias.asname or alias.name.partition(".")[0]
                statements[name] = f"{start} {ast.unparse(alias)}"
    return statements


def import_block(statements: Iterable[str]) -> str:
    """Lay out imports in the usual way: Python's own, then other libraries', then ours."""
    standard, others, ours = list[str](), list[str](), list[str]()
    for statement in sorted(set(statements), key=lambda line: (line.startswith("from"), line)):
        library = statement.split()[1].partition(".")[0]
        if library in sys.stdlib_module_names:
            lines = standard
        else:
            lines = ours if library == "nanoinfer" else others
        origin, is_from, name = statement.partition(" import ")
        if is_from and lines and lines[-1].startswith(origin + is_from):
            lines[-1] += f", {name}"
        else:
            lines.append(statement)
    return "\n\n".join("\n".join(lines) for lines in (standard, others, ours) if lines)
