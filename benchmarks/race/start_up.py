"""From the start of an engine's process to its first token, beside a bare import of torch."""

import subprocess
import sys
import time
from pathlib import Path

from benchmarks.race.baselines import OURS
from benchmarks.race.results import QUANTISING, Entry, StartUp
from benchmarks.race.run import excusing
from benchmarks.race.work_folder import WorkFolder
from benchmarks.race.workloads import FIRST_TOKEN, draw_requests


def seconds_to_import_torch() -> float:
    """The exit of the process is not timed, here or for an engine."""
    start, command = time.perf_counter(), [sys.executable, "-c", "import torch; print(flush=True)"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.read(1)
        return time.perf_counter() - start


def seconds_to_first_token(work_folder: WorkFolder, entry: Entry, settings: dict) -> float:
    requests = draw_requests(FIRST_TOKEN, "start-up")
    with work_folder.load(entry.engine, entry.model, settings) as worker:
        worker.call("generate", requests, settings)
        return time.perf_counter() - worker.start_time


def ways_to_start(entry: Entry) -> dict[str, dict]:
    """Map each kind of file that the engine can start from to the settings that load it."""
    settings = dict(entry.settings["start-up"])
    if entry.engine == OURS and settings.get("quantization") in ("int8", "int4"):
        saved = settings | {"format": settings["quantization"], "quantization": None}
        return {"a saved folder": saved, QUANTISING: settings}
    if entry.engine == "llama.cpp" or settings.get("converter") == "llama.cpp":
        return {"a GGUF file": settings}
    return {"a saved folder" if "format" in settings else "the checkpoint": settings}


def read_into_cache(folder: Path) -> None:
    for path in folder.glob("*.safetensors"):
        with path.open("rb") as file:
            while file.read(2**24):
                pass


def time_start_up(work_folder: WorkFolder, entries: list[Entry], rounds: int) -> list[StartUp]:
    """A start that is not timed warms the caches. Quantising is slow, so it is done only once."""
    start_ups = []
    seconds_to_import_torch()
    bare = [seconds_to_import_torch() for _ in range(max(3, rounds))]
    for entry in (entry for entry in entries if entry.takes_part_in("start-up")):
        for source, settings in ways_to_start(entry).items():
            with excusing(entry, "start-up"):
                if source == QUANTISING:
                    read_into_cache(work_folder.checkpoint(entry.model))
                else:
                    seconds_to_first_token(work_folder, entry, settings)
                count = 1 if source == QUANTISING else rounds
                times = [seconds_to_first_token(work_folder, entry, settings) for _ in range(count)]
                start_ups.append(
                    StartUp(entry.model, entry.bits, entry.engine, source, times, bare)
                )
                print(
                    f"{entry.model}, {entry.bits}, start-up: {entry.engine} from {source} "
                    f"{min(times):.2f} s, import torch {min(bare):.2f} s",
                    file=sys.stderr,
                )
    return start_ups
