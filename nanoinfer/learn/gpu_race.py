"""The learner's Triton code, compiled for a real GPU, against the reference.

A process has either Triton's interpreter or its compiler, and chapter 10 has the interpreter. So
the race is run in a process of its own, where the answers go in before anything is compiled.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from nanoinfer.bench.gpu import decode_inputs, device_seconds
from nanoinfer.kernels.choosing import choose_kernels
from nanoinfer.kernels.reference import Kernels
from nanoinfer.learn.catalog import all_exercises
from nanoinfer.learn.exercise import TritonFunction
from nanoinfer.learn.folder import answer_path, exercises_folder
from nanoinfer.learn.handouts import targets_of
from nanoinfer.learn.progress import has_passed
from nanoinfer.learn.triton_swap import jitted_answer


def race(batch_sizes: Sequence[int], length: int = 1024, device: str = "cuda") -> dict[str, Any]:
    """Time one layer's decode attention, with the reference kernels and with Triton's.

    In the result, "milliseconds" has each one's times by batch size, "agree" says whether their
    outputs matched, and "yours" names the learner's functions that were used.
    """
    command = [sys.executable, "-m", __name__, json.dumps([list(batch_sizes), length, device])]
    environment = os.environ | {"TRITON_INTERPRET": "1" if device == "cpu" else "0"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise ValueError(f"The race did not finish:\n{done.stderr[-3000:]}")
    result: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
    return result


@contextmanager
def jitted_answers() -> Iterator[list[str]]:
    """Put each Triton answer that has passed its check into the engine, and yield their names."""
    folder, names = exercises_folder(), []
    with ExitStack() as undo:
        for exercise in all_exercises():
            if isinstance(exercise, TritonFunction) and has_passed(exercise, folder):
                (target,) = targets_of(exercise)
                undo.enter_context(jitted_answer(answer_path(exercise, folder), target))
                names.append(target.name)
        yield names


def run_race(batch_sizes: list[int], length: int, device_name: str) -> dict[str, Any]:
    device, agree = torch.device(device_name), True
    milliseconds: dict[str, list[float]] = {"reference": [], "triton": []}
    with jitted_answers() as yours:
        runners = Kernels(), choose_kernels("triton", device, torch.float16)
        for requests in batch_sizes:
            inputs = decode_inputs(requests, length, torch.float16, device)
            expected, actual = (kernels.attention(*inputs) for kernels in runners)
            agree &= torch.allclose(actual, expected, atol=1e-2)
            for kernels in runners:
                work, repeats = partial(kernels.attention, *inputs), 1 if inputs[0].is_cpu else 20
                milliseconds[kernels.name].append(1000 * device_seconds(work, device, repeats))
    return {"milliseconds": milliseconds, "agree": agree, "yours": yours}


if __name__ == "__main__":
    print(json.dumps(run_race(*json.loads(sys.argv[1]))))
