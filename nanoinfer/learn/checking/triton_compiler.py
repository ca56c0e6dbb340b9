"""Handing a Triton answer to Triton's compiler, and deciding whose fault a refusal is.

A process has either Triton's interpreter or its compiler, and the worker has the interpreter. So
the worker only notes how the engine launches the kernel, and triton_process.py compiles it.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from triton.runtime.jit import mangle_type

from nanoinfer.bench.gpu import decode_inputs
from nanoinfer.kernels.gpu.calls import TritonKernels
from nanoinfer.learn.checking import triton_process
from nanoinfer.learn.checking.limits import COMPILE_SECONDS
from nanoinfer.learn.checking.triton_process import SM, Launch, Refusal
from nanoinfer.learn.exercise import TritonFunction
from nanoinfer.learn.handouts import targets_of
from nanoinfer.learn.swap import BadAnswer

REFUSED = (
    "Your code passes its tests in the interpreter, but Triton cannot compile it for a GPU.\n"
    "The compiler says:"
)
ONLY_FLOAT32 = (
    "On a GPU, your code works only with a float32 cache. For a float16 cache, which the race at\n"
    "the chapter's end uses, the compiler says:"
)
NOT_COMPILED = "Your code was not compiled for a GPU, because the compiler cannot run here."


class LaunchRecorder(TritonKernels):
    """Plans its kernels for a real GPU, and notes each launch instead of running it."""

    def __init__(self) -> None:
        super().__init__(torch.device("cpu"))
        self.sm, self.programs = SM, 160  # enough programs that a long context is split
        self.launches: dict[str, Launch] = {}

    def launch(self, kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
        values = [*arguments, *map(constants.pop, kernel.arg_names[len(arguments) :])]
        typed = [(mangle_type(v), None if torch.is_tensor(v) else v) for v in values]
        name = kernel.fn.__name__
        self.launches[name] = Launch(kernel.fn.__module__, name, typed, options=constants)


def decode_launches(dtype: torch.dtype) -> dict[str, Launch]:
    """Return, by kernel, the launches of one decode step of GPT-2, with a cache of `dtype`."""
    recorder = LaunchRecorder()
    q, keys, values, batch = decode_inputs(2, 256, dtype, recorder.device)
    recorder.write_kv(q, q, keys, values, batch)
    recorder.attention(q, keys, values, batch)
    return recorder.launches


def compile_answer(exercise: TritonFunction, path: Path) -> str:
    """Raise BadAnswer if the compiler refuses the answer. Return a remark on one that passes."""
    (target,) = targets_of(exercise)
    float16_launch = decode_launches(torch.float16)[exercise.kernel]
    float32_launch = decode_launches(torch.float32)[exercise.kernel]
    if not (in_16_bits := compile_in_a_process(float16_launch, answer=(path, target))):
        return ""
    if not (refusal := compile_in_a_process(float32_launch, answer=(path, target))):
        return "\n\n".join(filter(None, [ONLY_FLOAT32, in_16_bits.message, in_16_bits.lines]))
    # A refusal that names no line of the answer is its fault only if the engine's code compiles.
    if not refusal.lines and (of_ours := compile_in_a_process(float32_launch, answer=None)):
        return f"{NOT_COMPILED}\n{of_ours.message}"
    no_line = f"It names no line of yours. Check the dtypes and shapes that {target} returns."
    raise BadAnswer("\n\n".join([REFUSED, refusal.message, refusal.lines or no_line]))


def compile_in_a_process(launch: Launch, answer: triton_process.Answer | None) -> Refusal | None:
    with tempfile.TemporaryDirectory() as scratch:
        request, reply = Path(scratch, "request"), Path(scratch, "reply")
        request.write_bytes(pickle.dumps((launch, answer)))
        program = f"from {triton_process.__name__} import main; main()"
        try:
            done = subprocess.run(
                [sys.executable, "-P", "-Xutf8", "-c", program, request, reply],
                env=os.environ | {"TRITON_INTERPRET": "0"},
                capture_output=True,  # and never shown, since it may quote the engine's source
                timeout=COMPILE_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return Refusal(f"Compiling was stopped after {COMPILE_SECONDS} seconds.")
        except OSError as error:
            return Refusal(f"The compiler's process did not start: {error}")
        if not reply.exists():
            return Refusal(f"The compiler's process ended with status {done.returncode}.")
        return pickle.loads(reply.read_bytes())
