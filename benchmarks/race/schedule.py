"""Which cells are raced. All of them would take hours, and many would tell nothing new."""

from typing import NamedTuple

from benchmarks.race.baselines import BASELINES, GGUF, RANDOM_MODEL, Format
from benchmarks.race.workloads import WORKLOADS

SHORT = ["decode-1", "decode-8", "decode-32", "prefill"]
SLOW = ["mixed", "agent", "4096"]
UP_TO_896 = [*SHORT, "long-prefill", "long-decode", "mixed"]
EVERYTHING = [*WORKLOADS, "quality", "start-up"]

# For each model and format, the workloads. The race goes from the top down.
Schedule = dict[str, dict[Format, list[str]]]
USUAL: Schedule = {
    RANDOM_MODEL: {
        GGUF: [*SHORT, *SLOW, "start-up"],
        8: [*SHORT, *SLOW, "start-up"],
        4: [*SHORT, *SLOW, "start-up"],
        16: SHORT,
    },
    "granite-moe": {
        GGUF: ["decode-1", "decode-8", "prefill", "quality"],
        8: ["decode-1", "decode-8", "prefill", "quality"],
    },
    "smollm2": {
        16: ["decode-1", "decode-32", "prefill", "quality"],
        8: ["decode-1", "decode-32", "prefill", "4096", "quality"],
        4: ["decode-1", "decode-32", "prefill", "quality"],
    },
}
QUICK: Schedule = {
    RANDOM_MODEL: {GGUF: [*SHORT, "agent", "4096", "start-up"], 8: [*SHORT, "agent"]},
    "smollm2": {8: [*SHORT, "quality"]},
}
ONLY_WHEN_NAMED: Schedule = {"gpt2": {bits: [*UP_TO_896, "quality"] for bits in (32, 16, 8, 4)}}
ALL_MODELS = [*USUAL, *ONLY_WHEN_NAMED]

USUAL_ROUNDS = dict.fromkeys(EVERYTHING, 3) | dict.fromkeys(SLOW, 1)
USUAL_ROUNDS |= dict.fromkeys(["decode-8", "decode-32", "start-up"], 2)
SMALL_MODELS = ["gpt2", "smollm2"]  # transformers races only these, unless it is named
IMPOSSIBLE = {
    ("gpt2", "4096"): "it has 1,024 positions",
    (RANDOM_MODEL, "quality"): "its weights are random",
}


class Race(NamedTuple):
    """One model in one format."""

    model: str
    bits: Format
    engines: list[str]
    workloads: list[str]


def choose_races(
    schedule: Schedule,
    models: list[str] | None = None,
    formats: list[Format] | None = None,
    engines: list[str] | None = None,
    workloads: list[str] | None = None,
) -> list[Race]:
    """Return the schedule's races. Whatever is named takes the place of the schedule's choice."""
    races = []
    for model in dict.fromkeys(models or schedule):
        rows = (USUAL | ONLY_WHEN_NAMED | schedule)[model]
        usual = [name for name in BASELINES if name != "transformers" or model in SMALL_MODELS]
        for bits in dict.fromkeys(formats or rows):
            wanted = workloads or rows.get(bits, [*SHORT, "quality"])
            possible = [w for w in EVERYTHING if w in wanted and (model, w) not in IMPOSSIBLE]
            if possible:
                races.append(Race(model, bits, list(dict.fromkeys(engines or usual)), possible))
    return races
