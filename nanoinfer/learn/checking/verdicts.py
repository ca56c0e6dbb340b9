"""Checking the answers in a folder, and noting in its progress which of them passed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from nanoinfer.learn.checking.runner import Job, Verdict, run_jobs
from nanoinfer.learn.exercise import Exercise
from nanoinfer.learn.folder import answer_path, is_attempted
from nanoinfer.learn.progress import fingerprint, record


def judge(exercises: list[Exercise], folder: Path, seconds: float | None) -> Iterator[Verdict]:
    """Yield a verdict for each exercise, in order. One that is not begun costs no time."""
    paths = {e: answer_path(e, folder) for e in exercises if is_attempted(e, folder)}
    yield from judge_files(exercises, paths, seconds)


def judge_files(
    exercises: Sequence[Exercise], paths: Mapping[Exercise, Path], seconds: float | None
) -> Iterator[Verdict]:
    """Yield a verdict for each exercise, in order. One that is not in `paths` is still to do."""
    jobs = [Job(e, paths[e], seconds or e.seconds) for e in exercises if e in paths]
    with closing(run_jobs(jobs)) as verdicts:
        for exercise in exercises:
            yield next(verdicts) if exercise in paths else Verdict(exercise, "todo")


def check_saved(
    exercises: list[Exercise], folder: Path, seconds: float | None = None
) -> Iterator[Verdict]:
    """Yield the verdicts, and note them in the folder's progress."""
    return recording(judge(exercises, folder, seconds), exercises, folder)


def recording(
    verdicts: Iterable[Verdict], exercises: Sequence[Exercise], folder: Path
) -> Iterator[Verdict]:
    """Yield the verdicts, and note those on `exercises` in the folder's progress."""
    # The files are hashed before the first check runs, since the learner may edit them meanwhile.
    hashes = {exercise: fingerprint(exercise, folder) for exercise in exercises}
    for verdict in verdicts:
        if verdict.exercise in hashes and verdict.status in ("passed", "failed"):
            passed = hashes[verdict.exercise] if verdict.status == "passed" else None
            record(folder, "passed", verdict.exercise, passed)
        yield verdict
