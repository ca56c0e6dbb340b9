"""The kinds of exercise. A file in chapters/ describes its exercises with these classes."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Exercise:
    """Write the bodies of some of the engine's functions."""

    name: str
    task: str  # what the learner makes, in a few words
    targets: tuple[str, ...]  # such as "cache/block_allocator.py::BlockAllocator.resize"
    tests: tuple[str, ...]  # such as "tests/cache/test_block_allocator.py::test_resize_*"
    hints: tuple[str, str]  # a nudge, and a stronger one
    engine: Literal["simple", "batched"] = "simple"  # "batched" if only LLM reaches the targets
    kernels: Literal["auto", "reference"] = "auto"  # "reference" if the C kernels bypass them
    shortcut: str | None = None  # a subclass's method that bypasses them; my_code() disables it
    seconds: float = 5  # of CPU time, for all the tests together


@dataclass(frozen=True, kw_only=True)
class Hunt(Exercise):
    """Find the fault in one of the engine's functions, given a user's complaint."""

    symptom: str
    fault: tuple[str, str]  # text that occurs once in the function, and what to put in its place
    # If an earlier release set this hunt in another function: some text that occurs only in the
    # answers to that version, and that function's spelling as a target.
    former_target: tuple[str, str] | None = None


@dataclass(frozen=True, kw_only=True)
class CFile(Exercise):
    """Write a whole C file. The one target is the package's file that it stands in for."""

    starter: str  # the file that is handed out, as a path inside the package
    entry_point: str  # the function that it has to define


@dataclass(frozen=True, kw_only=True)
class CudaFile(CFile):
    """Write a whole file of kernels/gpu/cuda/ or learn/ladder/. It runs under the profiler."""

    seconds: float = 20


def ladder_rung(
    chapter: int, name: str, task: str, nudge: str, stronger: str, seconds: float = CudaFile.seconds
) -> CudaFile:
    """Return the exercise of writing learn/ladder/NAME.cu, whose files all go by that name."""
    return CudaFile(
        name=name,
        task=task,
        targets=(f"learn/ladder/{name}.cu",),
        starter=f"learn/chapters/c{chapter}_{name}.cu",
        entry_point=name,
        tests=(f"tests/ladder/test_{name}.py",),
        hints=(nudge, stronger),
        seconds=seconds,
    )


@dataclass(frozen=True, kw_only=True)
class TritonFunction(Exercise):
    """Write a Triton kernel, or a function that one calls. It runs in Triton's interpreter."""

    kernel: str  # what is compiled after the tests: the target, or one that calls it
    seconds: float = 10


@dataclass(frozen=True, kw_only=True)
class TritonHunt(TritonFunction, Hunt):
    """A bug hunt in Triton."""


@dataclass(frozen=True)
class Chapter:
    number: int
    title: str
    exercises: tuple[Exercise, ...]
