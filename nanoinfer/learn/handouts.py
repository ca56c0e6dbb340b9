"""What a learner starts from, made from the engine's source so that it is never out of date.

an exercise    the function's signature and docstring, with no body
a bug hunt     the whole function, with one replacement made in it
a C file       its starter file
"""

import ast
import json
import re
import textwrap
from pathlib import Path

from nanoinfer.learn.exercise import CFile, Exercise, Hunt
from nanoinfer.learn.targets import Definition, Target, definitions_in, import_block

FORMER_HUNTS = Path(__file__).with_name("former_hunts.json")  # as earlier releases handed them out


def targets_of(exercise: Exercise) -> list[Target]:
    return [Target(spelling) for spelling in exercise.targets]


def targets_in(exercise: Exercise, answer: str) -> list[Target]:
    """Return what an answer replaces, which for a bug hunt may depend on the answer's release."""
    former = exercise.former_target if isinstance(exercise, Hunt) else None
    return [Target(former[1])] if former and former[0] in answer else targets_of(exercise)


def stub_text(exercise: Exercise) -> str:
    """Return the text of the cell, or of the file, that the learner is given."""
    if isinstance(exercise, CFile):
        return Target(exercise.starter).text()
    functions = [target.text(decorators=False) for target in targets_of(exercise)]
    if isinstance(exercise, Hunt):
        return with_imports(exercise, [replace_once(functions[0], *exercise.fault)])
    return with_imports(exercise, [with_body(f, "raise NotImplementedError") for f in functions])


def with_body(function: str, body: str) -> str:
    """Return a function's signature and docstring, followed by `body`."""
    (node,) = definitions_in(ast.parse(function).body).values()
    if not ast.get_docstring(node):
        raise ValueError(f"{node.name} has no docstring to tell the learner what to do. Write one.")
    head = function.splitlines(keepends=True)[: node.body[0].end_lineno]
    return "".join(head) + textwrap.indent(body, "    ") + "\n"


def replace_once(text: str, old: str, new: str) -> str:
    if text.count(old) != 1:
        raise ValueError(f"{old!r} should occur once in the source, not {text.count(old)} times.")
    return text.replace(old, new)


def with_imports(exercise: Exercise, functions: list[str]) -> str:
    parts = [import_block(given_imports(exercise).values()), *functions]
    return "\n\n\n".join(part.rstrip() for part in parts if part) + "\n"


def given_imports(exercise: Exercise) -> dict[str, str]:
    """Return the statement that imports each name that the engine's own answer uses."""
    targets, given = targets_of(exercise), dict[str, str]()
    for target in targets:
        tree = ast.parse(target.text(decorators=False))
        used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        used -= {other.qualified_name for other in targets}
        given |= {name: line for name, line in target.imports().items() if name in used}
    if "Tensor" in given:  # another right answer may want more of torch than ours does
        given["torch"] = "import torch"
    return given


def untouched(exercise: Exercise, text: str) -> list[Target]:
    """Return the targets that are still as they were handed out. Comments do not count."""
    targets, handed_out = targets_of(exercise), stub_text(exercise)
    if isinstance(exercise, CFile):
        return targets if c_tokens(text) == c_tokens(handed_out) else []
    try:
        theirs = definitions_in(ast.parse(text).body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    versions = [handed_out, *json.loads(FORMER_HUNTS.read_bytes()).get(exercise.name, [])]
    stubs = [definitions_in(ast.parse(version).body) for version in versions]
    return [
        target
        for target in targets
        if target.name in theirs
        and any(
            statements_of(theirs[target.name]) == statements_of(stub[target.name]) for stub in stubs
        )
    ]


def is_attempt(exercise: Exercise, text: str) -> bool:
    """Return whether the learner has changed the code of at least one target."""
    return bool(text.strip()) and len(untouched(exercise, text)) < len(exercise.targets)


def statements_of(function: Definition) -> list[str]:
    """Return a function's body in a form that ignores its docstring, comments and layout."""
    has_docstring = ast.get_docstring(function) is not None
    return [ast.dump(statement) for statement in function.body[has_docstring:]]


def c_tokens(text: str) -> list[str]:
    """Return the words and symbols of a C file, without its comments."""
    return re.findall(r"\w+|\S", re.sub(r"//[^\n]*|/\*.*?\*/", " ", text, flags=re.DOTALL))
