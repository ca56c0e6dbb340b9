"""A file of results from which a job can be resumed, even after it was killed.

    results.jsonl             a line for each result, written the moment that it is finished
    results.jsonl.job.json    what the job was: a digest of its input, and its settings

A kill can leave only the last line incomplete. The lines themselves say which rows are done, so
there is no second record that could disagree with them.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from nanoinfer.files import read_json_object, writing

FORMAT, VERSION = "nanoinfer-job", 1
BATCH_ID_PREFIX = "batch_req_"
GIVEN_FLAGS = "set of sampling flags"  # the description of an older job may lack this entry
START_OVER = "Choose another --output, or start over with --overwrite."


def check_results_path(path: Path, inputs: str | None, may_exist: bool) -> None:
    """Raise if writing results here is bound to fail, or would destroy something."""
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(f"Cannot write {path}. Name a file in a folder that exists.")
    if path.is_file() and inputs and os.path.exists(inputs) and path.samefile(inputs):
        raise ValueError(f"{path} is the file of prompts. Choose another --output.")
    if path.is_file() and path.stat().st_size and not may_exist:
        raise ValueError(
            f"{path} already exists. Continue with --resume, start over with --overwrite, or "
            "choose another --output."
        )


@contextmanager
def open_results(
    path: Path, job: dict[str, Any], resume: bool, overwrite: bool
) -> Iterator[tuple[BinaryIO, set[int]]]:
    """Yield the file to append to, and the indices of the rows that it has already."""
    if path.exists() and not path.is_file():  # a pipe or a device: there is nothing to keep
        with writing(path), path.open("wb") as stream:
            yield stream, set()
        return
    with only_writer(path):
        check_results_path(path, None, resume or overwrite)  # again, now that it cannot change
        job_path, done = Path(f"{path}.job.json"), set()
        if resume and path.exists() and path.stat().st_size:
            check_same_job(job_path, job)
            done = keep_whole_lines(path)
        else:
            path.write_bytes(b"")  # first, so that old results never get a new job's settings
            with writing(job_path):
                job_path.write_text(json.dumps({"format": FORMAT, "version": VERSION, "job": job}))
        with writing(path), path.open("ab") as file:
            yield file, done


@contextmanager
def only_writer(path: Path) -> Iterator[None]:
    """The system releases the lock if we are killed."""
    lock = FileLock(f"{path.resolve()}.lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise ValueError(f"Another job is writing {path}. Wait for it, or stop it.") from None
    try:
        yield
    finally:
        with suppress(OSError):
            os.remove(lock.lock_file)
        lock.release()


def check_same_job(job_path: Path, job: dict[str, Any]) -> None:
    if not job_path.exists():
        raise ValueError(
            f"Cannot resume: {job_path}, which names the job, is missing. {START_OVER}"
        )
    stored = read_json_object(job_path)
    if (stored.get("format"), stored.get("version")) != (FORMAT, VERSION):
        raise ValueError(f"Cannot resume: this nanoinfer cannot read {job_path}. Upgrade it.")
    if not isinstance(stored.get("job"), dict):
        raise ValueError(f"Cannot resume: {job_path} is damaged, and names no job. {START_OVER}")
    before, now = stored["job"], json.loads(json.dumps(job))
    if now["input"] is None or before.get("input") is None:
        raise ValueError(f"Cannot resume: prompts from a pipe cannot be compared. {START_OVER}")
    for name in before | now:
        if before.get(name) != now.get(name) and (name in before or name != GIVEN_FLAGS):
            change = (
                ""
                if name in ("input", "model")
                else f" from {before.get(name)!r} to {now.get(name)!r}"
            )
            raise ValueError(
                f"Cannot resume: the {name} changed{change}. Change it back. Or: {START_OVER}"
            )


def keep_whole_lines(path: Path) -> set[int]:
    """Remove an incomplete last line, and return the indices of the others."""
    done, end = set(), 0
    with path.open("r+b") as file:
        for number, line in enumerate(file, 1):
            try:
                if line.strip():
                    done.add(index_of(json.loads(line)))
            except (ValueError, KeyError, TypeError):
                if line.endswith(b"\n"):
                    cause = (
                        f"Cannot resume: line {number} of {path} is not a result. Delete that line."
                    )
                    raise ValueError(cause) from None
                file.truncate(end)
                return done
            end += len(line)
        if not line.endswith(b"\n"):  # cut just before its newline, or saved by an editor
            file.write(b"\n")
    return done


def index_of(result: dict[str, Any]) -> int:
    """OpenAI's batch format has no index, so there the row's number is a part of the id."""
    if "index" not in result and str(result["id"]).startswith(BATCH_ID_PREFIX):
        return int(result["id"].removeprefix(BATCH_ID_PREFIX))
    return int(result["index"])
