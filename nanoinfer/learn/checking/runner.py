"""Handing answers to a worker process, and recovering if one of them crashes or hangs it.

Importing torch takes longer than all of an exercise's tests, so one worker takes job after job.
If an answer crashes it or hangs it, that answer fails, and a new worker takes the rest.

The worker reports on its stdout, in lines that start with MARK. Every other line was printed by
the learner's code. A job's reports come in this order, and each updates some of its verdict:

    loading      the answer is about to run, so its limits start to count
    test         one for each test, just before it runs
    compiling    the tests have passed, so the limits stop counting
    done         the verdict is final
"""

import importlib.util
import json
import os
import pickle
import queue
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

from nanoinfer.learn.checking.explain import explain_end
from nanoinfer.learn.checking.limits import Limits, wall_seconds
from nanoinfer.learn.exercise import CFile, Exercise
from nanoinfer.learn.folder import is_checkout
from nanoinfer.learn.targets import PACKAGE

MARK = "\x1enanoinfer "
MOST_LINES, MOST_COLUMNS = 20, 160  # of what the learner printed


class Job(NamedTuple):
    exercise: Exercise
    path: Path
    seconds: float


@dataclass(frozen=True)
class Verdict:
    exercise: Exercise
    status: Literal["passed", "failed", "todo", "error"]  # an error is not the learner's fault
    message: str = ""
    test: str | None = None  # the test that failed; none is run after it
    tests_passed: int = 0
    tests_total: int | None = None
    printed: str = ""


def run_jobs(jobs: Sequence[Job]) -> Generator[Verdict, None, None]:
    """Yield a verdict for each job, in order."""
    waiting = deque(jobs)
    if waiting and not all(map(importlib.util.find_spec, ["pytest", "hypothesis"])):
        raise ValueError("The checks are unit tests. Run `pip install pytest hypothesis`.")
    while waiting:
        with worker(list(waiting)) as (process, events):
            is_reusable = True
            while waiting and is_reusable:
                verdict, is_reusable = wait_for_verdict(waiting.popleft(), process, events)
                yield verdict


@contextmanager
def worker(jobs: list[Job]) -> Iterator[tuple[subprocess.Popen[bytes], queue.Queue[Any]]]:
    environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    environment["CUDA_VISIBLE_DEVICES"] = ""  # waking a GPU takes longer than the tests
    environment["TRITON_INTERPRET"] = "1"
    for name in "PYTEST_ADDOPTS", "PYTEST_PLUGINS", "PYTHONOPTIMIZE", "PYTHONIOENCODING":
        environment.pop(name, None)
    if is_checkout(PACKAGE.parent):  # which may not have been installed
        paths = [str(PACKAGE.parent), os.environ.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        Path(scratch, "jobs").write_bytes(pickle.dumps(jobs))
        command = [sys.executable, "-Pu", "-Xutf8", "-m", f"{__package__}.worker", scratch]
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
        )
        events: queue.Queue[Any] = queue.Queue()
        threading.Thread(target=read_reports, args=(process.stdout, events), daemon=True).start()
        try:
            yield process, events
        finally:
            process.kill()
            process.wait()


def read_reports(stream: IO[bytes], events: queue.Queue[Any]) -> None:
    """Pass on each report with the lines printed just before it. At the end, the report is None."""
    printed: deque[str] = deque(maxlen=200)
    with stream:
        while raw := stream.readline(1 << 16):
            line = raw.decode(errors="replace").rstrip()
            if line.startswith(MARK):
                events.put((json.loads(line.removeprefix(MARK)), list(printed)))
                printed.clear()
            elif line:
                printed.append(line)
    events.put((None, list(printed)))


def wait_for_verdict(
    job: Job, process: subprocess.Popen[bytes], events: queue.Queue[Any]
) -> tuple[Verdict, bool]:
    """Return one job's verdict, and whether the worker can take another."""
    verdict, limits, exceeded = Verdict(job.exercise, "error"), None, None
    while True:
        if exceeded:
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
            process.kill()
        elif limits and (exceeded := limits.exceeded()):
            process.terminate()  # the worker then prints its stack, which shows where it was
        try:
            report, printed = events.get(timeout=0.05)
        except queue.Empty:
            continue
        if report is None and limits is None:  # the answer was not running
            return replace(verdict, message=last_lines(printed)), False
        if report is None:
            message, printed = explain_end(exceeded, process.wait(), printed, job.path)
            return replace(verdict, message=message, printed=last_lines(printed)), False
        event, pid = report.pop("event"), report.pop("pid")
        verdict = replace(verdict, **report)
        if event == "loading":
            limits = Limits(pid, job.seconds, wall_seconds(job.exercise, job.seconds))
        elif event == "compiling" and not exceeded:  # the compiler has a time limit of its own
            verdict, limits = replace(verdict, status="error"), None
        elif event == "done":
            # Wrong C may have written past an array, which could make the next answer fail.
            is_c = isinstance(job.exercise, CFile) or job.exercise.name == "kernel"  # stage 11
            is_reusable = not exceeded and not (is_c and verdict.status == "failed")
            return replace(verdict, printed=last_lines(printed)), is_reusable


def last_lines(printed: list[str]) -> str:
    lines = [line[:MOST_COLUMNS] for line in printed[-MOST_LINES:]]
    return "\n".join(["..."] * (len(printed) > MOST_LINES) + lines)
