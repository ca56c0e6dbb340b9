"""Checking the stages of a project, and noting in its progress which of them passed."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from nanoinfer.learn.checking.runner import Job, Verdict, run_jobs
from nanoinfer.learn.folder import shown
from nanoinfer.learn.progress import record
from nanoinfer.learn.project.package import fingerprint
from nanoinfer.learn.project.stages import NUM_MAIN_STAGES, STAGES, Stage


def judge(stages: Sequence[Stage], folder: Path, seconds: float | None) -> Iterator[Verdict]:
    """Yield a verdict for each stage. With none given: the main ones, and others that are begun."""
    if not (folder / "__init__.py").is_file():
        message = f"Make the folder {shown(folder)}, with a file called __init__.py in it."
        yield from (Verdict(stage, "todo", message) for stage in stages or STAGES[:NUM_MAIN_STAGES])
        return
    for verdict in run_jobs([Job(s, folder, seconds or s.seconds) for s in stages or STAGES]):
        is_optional = not stages and verdict.exercise in STAGES[NUM_MAIN_STAGES:]
        if not is_optional or verdict.status == "passed" or verdict.test:  # so it has been begun
            yield verdict


def check_saved(stages: Sequence[Stage], folder: Path, seconds: float | None) -> Iterator[Verdict]:
    """Yield the verdicts, and note them in the folder's progress."""
    sources = fingerprint(folder)  # before any edit
    for verdict in judge(stages, folder, seconds):
        if verdict.status != "error" and (folder / "__init__.py").is_file():
            passed = sources if verdict.status == "passed" else None
            record(folder, "passed", verdict.exercise, passed)
        yield verdict
