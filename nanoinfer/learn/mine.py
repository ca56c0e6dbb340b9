"""The real engine, with all of a learner's answers in it."""

import os
import sys
import textwrap
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

from nanoinfer.learn.catalog import all_exercises
from nanoinfer.learn.display import in_notebook
from nanoinfer.learn.exercise import CFile, CudaFile, Exercise, Hunt, TritonFunction
from nanoinfer.learn.folder import answer_path, exercises_folder, is_attempted, read_answer
from nanoinfer.learn.handouts import targets_in, targets_of, untouched
from nanoinfer.learn.progress import has_passed
from nanoinfer.learn.swap import Use, python_answer, without_override
from nanoinfer.learn.targets import Target


@dataclass
class MyCode:
    """What an engine has to be like for the learner's code to run in it."""

    kernels: str = "auto"  # "reference" if the C kernels would bypass some of the code
    needs_batching: bool = False  # True if some of it is reached only through LLM
    _uses: list[Use] = field(default_factory=list, repr=False)
    _left_out: list[str] = field(default_factory=list, repr=False)
    _not_passed: dict[str, list[Use]] = field(default_factory=dict, repr=False)


@contextmanager
def my_code() -> Iterator[MyCode]:
    """Run the block with your answers in the engine, and then say which of them ran.

    with learn.my_code() as mine:
        print(InferenceEngine(None, 16, kernels=mine.kernels).generate("Hello"))
    """
    stream = sys.stdout if in_notebook() else sys.stderr  # in a terminal, stdout is for the text
    with all_answers(exercises_folder()) as mine, only_in_this_process():
        for reason in mine._left_out:
            print(reason, file=stream)
        try:
            yield mine
        finally:
            print(summary(mine), file=stream)


def only_in_this_process() -> AbstractContextManager[object]:
    """The other ranks of a split model would run the engine's code, and could hide a mistake."""
    refusal = ValueError(
        "Your code would run on only one of the ranks. Use tensor_parallel_size outside "
        "my_code(), and without --mine."
    )
    return patch("nanoinfer.api.parallel.load_split", side_effect=refusal)


@contextmanager
def all_answers(folder: Path) -> Iterator[MyCode]:
    """Run the block with every answer that has been begun in the engine. Bug hunts go in last."""
    mine, taken = MyCode(), set[str]()
    attempts = [exercise for exercise in all_exercises() if is_attempted(exercise, folder)]
    with ExitStack() as undo:
        for exercise in sorted(attempts, key=lambda exercise: isinstance(exercise, Hunt)):
            if isinstance(exercise, TritonFunction) and not is_interpreting():
                mine._uses += map(Use, targets_of(exercise))  # to be named as not reached
                continue
            if problem := reason_to_leave_out(exercise, folder, taken):
                mine._left_out.append(f"Left out {exercise.name}: {problem}")
                continue
            try:
                path = answer_path(exercise, folder)
                uses = undo.enter_context(answer(exercise, path, skip_stubs=True))
            except (Exception, SystemExit) as error:
                problem = f"it does not load ({type(error).__name__}). Check it to see why."
                mine._left_out.append(f"Left out {exercise.name}: {problem}")
                continue
            if exercise.shortcut:
                undo.enter_context(without_override(Target(exercise.shortcut)))
            taken.update(exercise.targets)
            mine._uses += uses
            if not has_passed(exercise, folder):
                mine._not_passed[exercise.name] = uses
            mine.needs_batching |= exercise.engine == "batched"
            if exercise.kernels == "reference":
                mine.kernels = "reference"
        yield mine


def is_interpreting() -> bool:
    """Triton answers run only in the interpreter: a compiled kernel would never see the swap."""
    if os.environ.get("TRITON_INTERPRET") != "1" or not find_spec("triton"):
        return False
    return bool(import_module("nanoinfer.kernels.gpu.online_softmax").INTERPRETING)


def reason_to_leave_out(exercise: Exercise, folder: Path, taken: set[str]) -> str | None:
    if taken.intersection(exercise.targets):
        return "another of your answers stands in for the same function."
    if isinstance(exercise, CFile) and not has_passed(exercise, folder):
        return "C can crash Python, so it has to pass its check first."
    return None


def answer(
    exercise: Exercise, path: Path, skip_stubs: bool = False
) -> AbstractContextManager[list[Use]]:
    """Return a context in which the file at `path` is part of the engine."""
    if isinstance(exercise, CudaFile):
        from nanoinfer.learn.cuda_swap import cuda_answer  # imports torch

        return cuda_answer(exercise, path)
    if isinstance(exercise, CFile):
        from nanoinfer.learn.c_swap import c_answer  # imports torch

        return c_answer(exercise, path)
    text = read_answer(path)
    skipped = {stub.name for stub in untouched(exercise, text) if skip_stubs}
    return python_answer(path, [t for t in targets_in(exercise, text) if t.name not in skipped])


def summary(mine: MyCode) -> str:
    if not mine._uses:
        return "None of your code is in the engine yet, so all of this was the engine's own."
    ran = [f"{use.target} ({use.calls:,}x)" for use in mine._uses if use.calls]
    idle = [str(use.target) for use in mine._uses if not use.calls]
    lines = [f"Your code ran: {', '.join(ran)}." if ran else "None of your code ran."]
    if idle:
        lines.append(f"Not reached by this run: {', '.join(idle)}.")
    suspects = [name for name, uses in mine._not_passed.items() if any(use.calls for use in uses)]
    if suspects:
        lines.append(f"Yet to pass a check, in case the result is wrong: {', '.join(suspects)}.")
    return "\n".join(textwrap.fill(line, 100) for line in lines)
