"""The process that compiles one Triton kernel, with a learner's function in it, and with no GPU.

It does not import torch, which would take longer than compiling does. Triton keeps what it has
compiled in its usual cache, so an unchanged answer is compiled only once.
"""

import ast
import pickle
import sys
import traceback
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompilationError

from nanoinfer.learn.checking.explain import learners_lines
from nanoinfer.learn.folder import read_answer
from nanoinfer.learn.targets import Target, definitions_in
from nanoinfer.learn.triton_swap import jitted_answer

SM = 75  # a T4, which is the GPU that Colab offers
Answer = tuple[Path, Target]  # the learner's file, and the function that it replaces


@dataclass
class Launch:
    module: str
    kernel: str
    arguments: list[tuple[str, Any]]  # Triton's name for each one's type, and a number's value
    options: dict[str, int]  # such as num_warps


@dataclass
class Refusal:
    """An error of the compiler's."""

    message: str
    lines: str = ""  # those of the learner's file that the error points at


def main() -> None:
    request, reply = map(Path, sys.argv[1:])
    launch, answer = pickle.loads(request.read_bytes())
    try:
        compile_kernel(launch, answer)
        refusal = None
    except Exception as error:
        refusal = Refusal(message_of(error), lines_of(error, answer[0]) if answer else "")
    reply.write_bytes(pickle.dumps(refusal))


def compile_kernel(launch: Launch, answer: Answer | None) -> None:
    triton.knobs.runtime.interpret = False  # even if the learner's file sets TRITON_INTERPRET
    gpu = GPUTarget("cuda", SM, warp_size=32)
    triton.runtime.driver.set_active(SimpleNamespace(get_current_target=lambda: gpu))
    module = import_module(launch.module)
    with jitted_answer(*answer) if answer else nullcontext():
        kernel, signature, constants = getattr(module, launch.kernel), {}, {}
        for parameter, (kind, value) in zip(kernel.params, launch.arguments, strict=False):
            signature[parameter.name] = kind
            if parameter.is_constexpr or value == 1:  # a launch makes a constant of any 1, too
                signature[parameter.name], constants[parameter.name] = "constexpr", value
        triton.compile(ASTSource(kernel, signature, constants), gpu, launch.options)


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error and its causes. The compiler adds one for each function that it was in."""
    while error:
        yield error
        error = error.__cause__


def message_of(error: Exception) -> str:
    """Return the first cause's message, without the source that Triton prints above it."""
    *_, cause = causes(error)
    if isinstance(cause, CompilationError):
        return str(cause.error_message or type(cause).__name__)
    return f"{type(cause).__name__}: {cause}".partition("\n")[0]


def lines_of(error: Exception, path: Path) -> str:
    """Return the learner's lines that an error points at. Triton counts lines from each `def`."""
    text, frames = read_answer(path), traceback.extract_tb(error.__traceback__)
    functions = definitions_in(ast.parse(text).body)
    for source, node in places(error):
        for name, function in functions.items():
            is_its_source = source.startswith(ast.get_source_segment(text, function) or name)
            if is_its_source and hasattr(node, "lineno"):
                line = function.lineno + node.lineno - 1
                frames.append(traceback.FrameSummary(str(path), line, name))
    return learners_lines(frames, path)


def places(error: Exception) -> Iterator[tuple[str, ast.AST]]:
    """Yield the source of each function that the compiler was in, and the node that it was at."""
    for cause in causes(error):
        if isinstance(cause, CompilationError):
            yield cause.src or "", cause.node
    # Before it compiles, Triton looks up every name. An error in that pass carries no place.
    source = ""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_name == "cache_key":
            source = getattr(frame.f_locals["self"], "src", "")
        elif frame.f_code.co_name in ("visit_Name", "visit_Attribute"):
            yield source, frame.f_locals["node"]
