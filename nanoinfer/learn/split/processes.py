"""The ranks of a ring as real processes, each with the learner's answers in it.

Each rank's standard output is a pipe to the next rank's standard input, so no socket is opened:

    +--> rank 0 --pipe--> rank 1 --+
    +-------------pipe-------------+

A rank is a new Python, as with multiprocessing's spawn. We start it ourselves, because spawn would
run the user's script again, and leave a helper process behind. worker.py is what it runs.
"""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import torch

from nanoinfer.learn.folder import exercises_folder
from nanoinfer.learn.targets import PACKAGE
from nanoinfer.validation import whole_number

MOST_PROCESSES = 8  # each imports torch, which takes some hundreds of megabytes


class Job(NamedTuple):
    """What every rank is told."""

    model: str
    prompt: list[int]
    max_tokens: int
    size: int
    threads: int
    exercises: str  # the learner's folder


class Report(NamedTuple):
    """What one rank did."""

    process_id: int
    token_ids: list[int]
    weight_bytes: int
    memory_bytes: int  # by how much the process grew, as the system counts it
    step_seconds: float  # of its fastest step, which other programs have disturbed the least
    messages: int  # that it sent
    your_calls: dict[str, int]  # of each exercise that the learner has passed


def on_processes(
    size: int, model: str | os.PathLike[str], prompt: Sequence[int], max_tokens: int
) -> list[Report]:
    """Generate with a Llama whose MLPs are split over `size` processes, and wait for them all."""
    size = whole_number("size", size, 1, MOST_PROCESSES)
    max_tokens = whole_number("max_tokens", max_tokens, 1)
    if not (ids := [whole_number("A token id", token_id, 0) for token_id in prompt]):
        raise ValueError("The prompt is empty. Give it at least one token id.")
    name = os.path.abspath(model) if os.path.exists(model) else str(model)
    threads = max(1, torch.get_num_threads() // size)
    job = Job(name, ids, max_tokens, size, threads, str(exercises_folder()))

    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch, ExitStack() as cleanup:
        folder = Path(scratch)
        (folder / "job.json").write_text(json.dumps(job))
        # When a rank fails, its pipes close, and so the others end too.
        statuses = [child.wait() for child in start_ring(size, folder, cleanup)]
        if failed := [failure(r, status, folder) for r, status in enumerate(statuses) if status]:
            raise RuntimeError("\n".join(failed))
        return [Report(*json.loads((folder / f"{r}.json").read_text())) for r in range(size)]


def start_ring(size: int, folder: Path, cleanup: ExitStack) -> list[subprocess.Popen[bytes]]:
    pipes, children = [os.pipe() for _ in range(size)], []  # rank r reads from pipes[r]
    try:
        for rank in range(size):
            with (folder / f"{rank}.log").open("wb") as log:
                child = subprocess.Popen(
                    [sys.executable, "-Xutf8", "-m", f"{__package__}.worker", folder, str(rank)],
                    cwd=PACKAGE.parent,  # so that it imports this very package
                    stdin=pipes[rank][0],
                    stdout=pipes[(rank + 1) % size][1],
                    stderr=log,
                )
            children.append(cleanup.enter_context(child))  # which waits for it
            cleanup.callback(child.kill)
    finally:
        for end in [end for pipe in pipes for end in pipe]:
            os.close(end)
    return children


def failure(rank: int, status: int, folder: Path) -> str:
    lines = (folder / f"{rank}.log").read_text("utf-8", errors="replace").strip().splitlines()
    return f"Rank {rank} ended with status {status}. {lines[-1] if lines else ''}".strip()
