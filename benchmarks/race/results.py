"""The race's file, and what follows from it: ratios, shares of the limits, and goals."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.race.baselines import OURS, RANDOM_MODEL, Format
from benchmarks.race.titles import CELL_TITLES, race_title

FORMAT, VERSION = "nanoinfer-race", 2
QUANTISING = "the checkpoint, quantising while loading"


@dataclass
class Cell:
    """One figure of one model in one format. Each list has an entry for each round."""

    model: str
    bits: Format
    name: str
    rates: dict[str, list[float]] = field(default_factory=dict)  # tokens a second, by engine
    limits: list[dict[str, float]] = field(default_factory=list)  # operations and bytes a second
    cost: dict[str, float] = field(default_factory=dict)  # operations and bytes, for a token

    def add_round(self, rates: dict[str, float], limits: dict[str, float]) -> None:
        """An engine that has dropped out loses its earlier rounds too."""
        self.rates = {engine: [*self.rates.get(engine, []), rates[engine]] for engine in rates}
        self.limits.append(limits)

    def ratios(self, peer: str) -> list[float]:
        """A machine's speed drifts, so a ratio is taken within a round."""
        pairs = zip(self.rates[OURS], self.rates[peer], strict=True)
        return [ours / theirs for ours, theirs in pairs]

    @property
    def best_peer(self) -> str | None:
        """The one that nanoinfer does worst against, if it raced any."""
        peers = [engine for engine in self.rates if engine != OURS and OURS in self.rates]
        return min(peers, key=lambda peer: median(self.ratios(peer)), default=None)

    @property
    def ratio(self) -> float | None:
        return median(self.ratios(self.best_peer)) if self.best_peer else None

    def share(self, limit: str) -> float | None:
        """Return how much nanoinfer used of the machine's "bytes" or "operations" a second."""
        if OURS not in self.rates:
            return None
        rounds = zip(self.rates[OURS], self.limits, strict=True)
        return median(rate * self.cost[limit] / limits[limit] for rate, limits in rounds)


@dataclass
class Entry:
    """One engine on one model in one format."""

    model: str
    bits: Format
    engine: str
    absent: str | None = None  # the reason
    settings: dict[str, dict] = field(default_factory=dict)  # by workload
    peak_memory: int | None = None  # bytes
    kl_divergence: float | None = None
    gaps: dict[str, str] = field(default_factory=dict)  # the reason for each workload it misses

    def takes_part_in(self, workload: str) -> bool:
        return not self.absent and workload not in self.gaps


@dataclass
class StartUp:
    """The seconds from the start of one engine's process to its first token, by round."""

    model: str
    bits: Format
    engine: str
    source: str  # the kind of file that it loads
    seconds: list[float]
    import_torch: list[float]  # the seconds of a Python that does only that

    @property
    def delay(self) -> float:
        return median(self.seconds) - median(self.import_torch)


@dataclass
class Results:
    machine: str
    versions: dict[str, str]
    cells: list[Cell] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    start_ups: list[StartUp] = field(default_factory=list)

    def save(self, path: Path) -> None:
        unfinished = path.with_name(f"{path.name}.unfinished")
        unfinished.write_text(json.dumps({"format": FORMAT, "version": VERSION} | asdict(self)))
        unfinished.replace(path)


def load_results(path: Path) -> Results:
    try:
        content = json.loads(path.read_text())
    except (OSError, ValueError) as error:
        raise SystemExit(f"Cannot read {path} ({error}). Name the JSON of a race.") from None
    marks = isinstance(content, dict) and (content.pop("format", 0), content.pop("version", 0))
    if marks not in [(FORMAT, 1), (FORMAT, VERSION)]:
        raise SystemExit(f"{path} is not version 1 or 2 of {FORMAT}. Name the JSON of a race.")
    content["cells"] = [Cell(**cell) for cell in content["cells"]]
    content["entries"] = [Entry(**entry) for entry in content["entries"]]
    content["start_ups"] = [StartUp(**start_up) for start_up in content.get("start_ups", [])]
    if old := content.pop("start_up", None):  # version 1 timed only our command, on GPT-2
        times = old["first token"], old["import torch"]
        content["start_ups"] = [StartUp("gpt2", 32, OURS, "the checkpoint", *times)]
    return Results(**content)


class Outcome(NamedTuple):
    """How one cell stands against a goal."""

    margin: float  # the goal is met unless this is negative
    text: str


Judge = Callable[[Results], list[Outcome]]


def at_least(
    least: float, names: list[str], model: str | None = None, of_bandwidth: bool = False
) -> Judge:
    """Judge those cells, of one model or of all, by their ratio or their share of the bandwidth."""

    def judge(results: Results) -> list[Outcome]:
        outcomes = []
        for cell in results.cells:
            figure, style = (cell.share("bytes"), ".1%") if of_bandwidth else (cell.ratio, ".2f")
            if cell.name in names and model in (None, cell.model) and figure is not None:
                where = f"{race_title(cell.model, cell.bits)}, {CELL_TITLES[cell.name].lower()}"
                outcomes.append(Outcome(figure - least, f"{figure:{style}}: {where}"))
        return outcomes

    return judge


def judge_divergence(results: Results) -> list[Outcome]:
    """Divergences are compared as they are shown, so two that are only rounding noise tie."""
    measured, outcomes = [e for e in results.entries if e.kl_divergence is not None], []
    for entry in (entry for entry in measured if entry.engine == OURS):
        race = entry.model, entry.bits
        if peers := [e for e in measured if (e.model, e.bits) == race and e is not entry]:
            best = min(peers, key=lambda peer: peer.kl_divergence)
            ours, theirs = (round(abs(e.kl_divergence), 5) for e in (entry, best))
            text = f"{ours:.5f} against {best.engine}'s {theirs:.5f}: {race_title(*race)}"
            outcomes.append(Outcome((theirs - ours) / max(theirs, 1e-5), text))
    return outcomes


def judge_start_up(results: Results) -> list[Outcome]:
    return [
        Outcome(2 - start.delay, f"{start.delay:.2f} s: {race_title(start.model, start.bits)}")
        for start in results.start_ups
        if (start.model, start.engine) == (RANDOM_MODEL, OURS)
        and start.source in ("a GGUF file", "a saved folder")
    ]


BATCH_1 = ["decode-1", "decode-4096"]
GOALS: dict[str, Judge] = {
    "Prefill ahead of every peer": at_least(1, ["prefill", "long-prefill", "prefill-4096"]),
    "Prefill at 4,096 at 1.25 times the best peer": at_least(1.25, ["prefill-4096"]),
    "Decode at batch 1 at 90% of the bandwidth, on 1B": at_least(
        0.9, BATCH_1, RANDOM_MODEL, of_bandwidth=True
    ),
    "Decode at batch 1 at 75% of the bandwidth, on 135M": at_least(
        0.75, BATCH_1, "smollm2", of_bandwidth=True
    ),
    "Batches of 8 and 32 at 1.5 times the best peer, on 1B": at_least(
        1.5, ["decode-8", "decode-32"], RANDOM_MODEL
    ),
    "The agent load at 1.5 times the best peer, on 1B": at_least(1.5, ["agent"], RANDOM_MODEL),
    "KL divergence no higher than the best peer's": judge_divergence,
    "The first token within 2 s of `import torch`, from a quantised 1B file": judge_start_up,
}
