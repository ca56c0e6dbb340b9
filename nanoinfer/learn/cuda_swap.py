"""Putting a learner's CUDA file in the place of one of the package's, as c_swap.py does for C.

The file is one of the engine's kernels, or a rung of the ladder.
"""

import ctypes
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from nanoinfer.kernels.gpu.cuda import build
from nanoinfer.kernels.gpu.cuda.launches import LaunchError
from nanoinfer.kernels.gpu.shim.unsupported import Unsupported
from nanoinfer.learn.c_swap import check_is_whole
from nanoinfer.learn.exercise import CudaFile
from nanoinfer.learn.folder import read_answer, shown
from nanoinfer.learn.handouts import targets_of
from nanoinfer.learn.ladder import rungs
from nanoinfer.learn.profiler import engine, nvcc
from nanoinfer.learn.profiler.gpus import T4
from nanoinfer.learn.profiler.validity import (
    InvalidCuda,
    accepted_by,
    check_device_code,
    explained_refusal,
)
from nanoinfer.learn.swap import BadAnswer, Use, renamed


@contextmanager
def cuda_answer(exercise: CudaFile, path: Path) -> Iterator[list[Use]]:
    (target,), text = targets_of(exercise), read_answer(path)
    check_is_whole(exercise, text)
    use, is_rung = Use(target), target.path.parent == rungs.FOLDER
    with in_the_ladder(use, text) if is_rung else in_the_engine(use, text, exercise.entry_point):
        yield [use]


@contextmanager
def in_the_ladder(use: Use, text: str) -> Iterator[None]:
    rung_source = rungs.rung_source

    def stand_in(name: str) -> str:
        if name != use.target.path.stem:
            return rung_source(name)
        use.calls += 1
        return text

    with renamed(rung_source, stand_in):
        yield


@contextmanager
def in_the_engine(use: Use, text: str, entry_point: str) -> Iterator[None]:
    read_sources, file = build.read_sources, use.target.path.name

    def count(result: Any, *_: Any) -> Any:
        use.calls += 1
        return result

    def counting(load: Callable[..., ctypes.CDLL]) -> Callable[..., ctypes.CDLL]:
        def stand_in(*arguments: Any, **keywords: Any) -> ctypes.CDLL:
            with explained_refusal({file: text}, partial(ask_nvcc, file, text)):
                library = load(*arguments, **keywords)
            if hasattr(library, entry_point):
                getattr(library, entry_point).errcheck = count  # runs after each call
            elif file.endswith(".cuh"):  # only kernels call it, which we cannot see
                use.calls += 1
            return library

        return stand_in

    with ExitStack() as undo:
        undo.enter_context(renamed(read_sources, lambda: read_sources() | {file: text}))
        for load in build.load_library, engine.load_engine_kernels:
            undo.enter_context(renamed(load, counting(load)))
        yield


def ask_nvcc(file: str, text: str) -> nvcc.Kernels | None:
    """Compile for a T4, which is the GPU that a learner is most likely to get."""
    sources: Mapping[str, str] = build.read_sources() | {
        file: text,
        build.MAIN: f'#include "{file}"\n',
    }
    return nvcc.compile_sources(sources, T4.architecture)


def compile_answer(exercise: CudaFile, path: Path) -> str:
    """Raise BadAnswer if a GPU could not run the file. With no nvcc, less is checked."""
    (target,), text = targets_of(exercise), read_answer(path)
    try:
        check_device_code(target.path.name, text)
        accepted_by(partial(ask_nvcc, target.path.name, text))
    except InvalidCuda as error:
        raise BadAnswer(in_learners_terms(str(error), exercise, path)) from error
    return ""


def verdict_on(error: BaseException, exercise: CudaFile, path: Path) -> tuple[str, str] | None:
    """Return the status and the message for an error of the compiler's or of a launch."""
    if not isinstance(error, InvalidCuda | Unsupported | LaunchError):
        return None
    status = "error" if isinstance(error, Unsupported) else "failed"
    return status, in_learners_terms(str(error), exercise, path)


def in_learners_terms(message: str, exercise: CudaFile, path: Path) -> str:
    """Call the file by the name that it has in the learner's folder."""
    name = re.escape(targets_of(exercise)[0].path.name)
    return re.sub(rf"(?<![\w/])(\./)?{name}(?=[:,(])", lambda _: shown(path), message)
