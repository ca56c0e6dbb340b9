"""`project bench`: timing the learner's engine as each stage leaves it, and keeping a ledger.

    {"format": 1, "runs": [{"name": "batching", "tokens_per_second": 61.2, ...}, ...]}

Runs are only ever appended. The picture shows the latest run of each name.
"""

import inspect
import json
from collections.abc import Sequence
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from nanoinfer.bench.machine import describe_machine
from nanoinfer.files import read_json_object, write_whole
from nanoinfer.learn.folder import shown
from nanoinfer.learn.project import workload
from nanoinfer.learn.project.package import imported
from nanoinfer.learn.project.stages import STAGES, Stage
from nanoinfer.learn.project.verdicts import judge
from nanoinfer.learn.project.workload import Request, Run, Serve
from nanoinfer.loading.hub import find_model
from nanoinfer.text.tokenizer import Tokenizer

FORMAT = 1
NO_BUDGET, BUDGET = 10**6, 128

# These are the stages that change the speed. The first two run one request at a time, so they are
# timed on only the given number of requests.
SEQUENTIAL = {"model": (workload.without_a_cache, 3), "generate": (workload.one_at_a_time, 8)}
BATCHED: dict[str, dict[str, Any]] = {
    "batching": {"max_num_batched_tokens": NO_BUDGET, "enable_prefix_caching": False},
    "scheduling": {"max_num_batched_tokens": BUDGET, "enable_prefix_caching": False},
    "prefix_cache": {"max_num_batched_tokens": BUDGET, "enable_prefix_caching": True},
}
# The further stages come in any order, so each is timed as the only addition to stage 10.
BATCHED["kernel"] = BATCHED["prefix_cache"]  # and the learner's own function: see `server_of`
BATCHED["speculation"] = BATCHED["prefix_cache"] | {"num_speculative_tokens": 4}


def bench(stages: Sequence[Stage], folder: Path, model_name: str) -> None:
    read_ledger(folder)  # if it cannot be added to, say so before the wait
    stages = passing(stages, folder)
    checkpoint = find_model(model_name)
    requests = workload.make_requests(Tokenizer(checkpoint))
    print(f"{len(requests)} requests on {model_name}. Leave the machine idle meanwhile.")

    expected = warm_run(workload.nanoinfer_server(checkpoint), requests)
    with imported(folder) as mine:
        model = mine.GPT2(*mine.load_checkpoint(checkpoint))
        for stage in stages:
            run = warm_run(server_of(stage, mine, model), requests)
            check_answers(stage, run, expected)
            record_run(stage.name, run, folder, model_name)
    if find_spec("transformers"):
        run = warm_run(workload.transformers_server(checkpoint), requests)
        record_run("transformers", run, folder, model_name)
    else:
        print("To see transformers beside your engine, run `pip install transformers`.")
    record_run("nanoinfer", expected, folder, model_name)
    draw(folder, model_name)


def passing(stages: Sequence[Stage], folder: Path) -> list[Stage]:
    """Return the stages to time. A stage's speed means nothing until it has passed its checks."""
    timed = [stage for stage in STAGES if stage.name in SEQUENTIAL | BATCHED]
    if others := [stage for stage in stages if stage not in timed]:
        names = ", ".join(stage.name for stage in timed)
        raise ValueError(f"The stage {others[0].name} has no timing. Choose from {names}.")
    wanted = list(stages) or timed
    statuses = [verdict.status for verdict in judge(wanted, folder, None)]
    passed = [stage for stage, status in zip(wanted, statuses, strict=True) if status == "passed"]
    for stage, status in zip(wanted, statuses, strict=True):
        if status != "passed" and (stages or status != "todo" or not passed):
            raise ValueError(f"The stage {stage.name} has to pass first. Check it to see why not.")
    return passed


def server_of(stage: Stage, mine: Any, model: Any) -> Serve:
    def serve(requests: list[Request]) -> Run:
        if stage.name in SEQUENTIAL:
            answer, count = SEQUENTIAL[stage.name]
            return workload.timed(answer(mine, model, requests[:count]), len(requests[:count]))
        known = inspect.signature(mine.Engine).parameters  # a later stage may add an option
        options = {name: value for name, value in BATCHED[stage.name].items() if name in known}
        if stage.name == "kernel":
            options["make_attend"] = mine.kernel_attend
        return workload.timed(workload.all_at_once(mine, model, requests, **options), len(requests))

    return serve


def warm_run(serve: Serve, requests: list[Request]) -> Run:
    """The first passes are slow, so a short request goes first and is not timed."""
    serve([Request(requests[0].prompt_ids[:8], 2)])
    return serve(requests)


def check_answers(stage: Stage, run: Run, expected: Run) -> None:
    """Rounding may flip a token in one answer of many. More than that is a fault."""
    wrong = sum(a != b for a, b in zip(run.answers, expected.answers, strict=False))
    if wrong > len(run.answers) // 16:
        raise ValueError(
            f"At the stage {stage.name}, {wrong} of {len(run.answers)} answers are not GPT-2's, so "
            "the timing was not recorded. The checks use a tiny model: is one of its sizes in your "
            "code, where the config's should be?"
        )


def record_run(name: str, run: Run, folder: Path, model_name: str) -> None:
    """Append a timing to the ledger, and print it."""
    pause = None if run.longest_pause is None else round(1000 * run.longest_pause)
    entry = {
        "name": name,
        "tokens_per_second": round(run.tokens_per_second, 1),
        "longest_pause_ms": pause,
        "model": model_name,
        "machine": describe_machine(),
        "time": datetime.now().isoformat(timespec="seconds"),
    }
    ledger = json.dumps({"format": FORMAT, "runs": [*read_ledger(folder), entry]}, indent=1)
    write_whole(folder / "ledger.json", f"{ledger}\n".encode())
    of_pause = "" if pause is None else f"   longest pause in an answer {pause:6,} ms"
    print(f"{name:14}{run.tokens_per_second:7.1f} tokens a second{of_pause}", flush=True)


def read_ledger(folder: Path) -> list[dict[str, Any]]:
    if not (path := folder / "ledger.json").exists():
        return []
    ledger = read_json_object(path)
    if isinstance(ledger.get("format"), int) and ledger["format"] > FORMAT:
        raise ValueError(f"{path} is of a newer format. Upgrade nanoinfer.")
    runs, keys = ledger.get("runs"), {"name", "tokens_per_second", "model"}
    if not (isinstance(runs, list) and all(isinstance(r, dict) and keys <= set(r) for r in runs)):
        raise ValueError(f"{path} is not a ledger of timings. Restore it, or move it away.")
    return runs


def draw(folder: Path, model_name: str) -> None:
    if not find_spec("matplotlib"):
        return print("To have the ledger drawn, run `pip install matplotlib`.")
    from nanoinfer.learn.plots.ledger import ledger_chart

    latest = {run["name"]: run for run in read_ledger(folder) if run["model"] == model_name}
    own = [latest.pop(stage.name) for stage in STAGES if stage.name in latest]
    ledger_chart(own, list(latest.values())).savefig(folder / "ledger.png", dpi=120)
    print(f"The ledger is {shown(folder / 'ledger.json')}, and ledger.png beside it draws it.")
