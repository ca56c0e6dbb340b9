"""Install the peers, convert the models, and race. It needs Linux, cmake and a C++ compiler.

    python -m benchmarks.race
    python -m benchmarks.race --quick
    python -m benchmarks.race --models gpt2 --bits 8 --workloads decode-1 --rounds 1

benchmarks/race/schedule.py lists the cells of a run, and the flags take the place of its choices.
Every engine gets all the cores that this process may use, which `taskset` can narrow.
"""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import torch

from benchmarks.race import schedule
from benchmarks.race.baselines import BASELINES, FORMATS, IK, OURS, read_format, why_not
from benchmarks.race.quality import divergence
from benchmarks.race.results import Entry, Results
from benchmarks.race.run import excusing, run_model
from benchmarks.race.schedule import Race, choose_races
from benchmarks.race.start_up import time_start_up
from benchmarks.race.tables import markdown
from benchmarks.race.work_folder import WorkFolder, versions
from benchmarks.race.worker import ROOT
from benchmarks.race.workloads import WORKLOADS
from nanoinfer.bench.machine import describe_machine

Change = tuple[str, str, object]  # an engine, one of its settings, and a value


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.race",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--home", type=Path, default=ROOT / "build/race", help="the work folder")
    add("--json", type=Path, help="for the results; by default race.json in the work folder")
    add("--quick", action="store_true", help="fewer cells, in one round")
    add("--models", nargs="+", choices=schedule.ALL_MODELS)
    add("--bits", nargs="+", choices=FORMATS, type=read_format)
    add("--engines", nargs="+", choices=BASELINES)
    add("--workloads", nargs="+", choices=schedule.EVERYTHING)
    add("--rounds", type=int, help="for every workload; by default 1 to 3, fewer for slow ones")
    add("--ik-llama", type=Path, metavar="PATH", help="ik_llama.cpp's llama-batched-bench")
    add("--set", nargs="+", type=setting, default=[], metavar="ENGINE:KEY=VALUE", help="to try one")
    arguments = parser.parse_args()
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error("--rounds must be at least 1.")
    if sys.platform != "linux":
        parser.error("The race needs Linux. To time nanoinfer alone: python -m nanoinfer.bench")
    if (path := arguments.ik_llama) and not (path.is_file() and os.access(path, os.X_OK)):
        parser.error(f"{path} is not a program. Give --ik-llama the path of llama-batched-bench.")
    return arguments


def setting(text: str) -> Change:
    engine, _, rest = text.partition(":")
    key, _, value = rest.partition("=")
    if engine not in BASELINES or not value:
        raise argparse.ArgumentTypeError(f"{text} should look like llama.cpp:flash_attn=1")
    if engine != OURS and key not in (names := BASELINES[engine].setting_names()):
        known = ", ".join(sorted(names))
        raise argparse.ArgumentTypeError(f"{engine} has no setting {key}. It has {known}.")
    with suppress(ValueError):
        value = json.loads(value)
    return engine, key, value


def enter(engine: str, race: Race, changes: list[Change], has_ik_llama: bool) -> Entry:
    baseline, entry = BASELINES[engine], Entry(race.model, race.bits, engine)
    if engine.startswith(IK) and not has_ik_llama:
        entry.absent = "the race does not build it, and no `--ik-llama` was given"
    elif isinstance(reason := baseline.by_bits[race.bits], str):
        entry.absent = reason
    else:  # a change to ik_llama.cpp is also one to ik_llama.cpp-rtr
        changed = {key: value for whose, key, value in changes if engine.startswith(whose)}
        for name in ["load", *race.workloads]:
            if reason := why_not(engine, race.model, name):
                entry.gaps[name] = reason
            else:
                entry.settings[name] = baseline.settings(race.bits, name) | changed
    return entry


def run_race(
    work_folder: WorkFolder, entries: list[Entry], rounds: dict[str, int], results: Results
) -> Iterator[None]:
    """Add one model in one format to the results. Yield whenever there is more to save."""
    results.entries += entries
    for entry in (entry for entry in entries if not entry.absent):
        with excusing(entry):
            work_folder.files(entry.engine, entry.model, entry.settings["load"])
    if timed := {name: count for name, count in rounds.items() if name in WORKLOADS}:
        earlier = results.cells
        for cells in run_model(work_folder, entries, timed):
            results.cells = earlier + cells
            yield
    if "start-up" in rounds:
        results.start_ups += time_start_up(work_folder, entries, rounds["start-up"])
        yield
    for entry in entries:
        if "quality" in rounds and entry.takes_part_in("quality"):
            with excusing(entry, "quality"):
                settings = entry.settings["quality"]
                entry.kl_divergence = divergence(work_folder, entry.engine, entry.model, settings)
        yield


def main() -> None:
    arguments = parse_arguments()
    named = arguments.models, arguments.bits, arguments.engines, arguments.workloads
    if not (races := choose_races(schedule.QUICK if arguments.quick else schedule.USUAL, *named)):
        reasons = [f"{m} has no {w}: {why}." for (m, w), why in schedule.IMPOSSIBLE.items()]
        raise SystemExit(f"Nothing is left to race. {' '.join(reasons)} Name another model.")
    work_folder = WorkFolder(arguments.home, arguments.ik_llama)
    path = arguments.json or work_folder.folder / "race.json"
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    engines = [engine for race in races for engine in race.engines]
    results = Results(describe_machine(), versions(engines, work_folder.ik_llama))
    results.save(path)

    count = arguments.rounds or (1 if arguments.quick else None)
    for race in races:
        entries = [enter(e, race, arguments.set, bool(arguments.ik_llama)) for e in race.engines]
        rounds = {name: count or schedule.USUAL_ROUNDS[name] for name in race.workloads}
        for _ in run_race(work_folder, entries, rounds, results):
            results.save(path)
    print(f"{markdown(results)}\n\nSaved in {path}")


if __name__ == "__main__":
    main()
