"""A race's results, as Markdown."""

from collections.abc import Iterable
from statistics import median

from benchmarks.race.results import GOALS, Cell, Entry, Results, StartUp
from benchmarks.race.titles import CELL_TITLES, TITLES, format_title, race_title


def markdown(results: Results) -> str:
    parts = [describe(results), "### Goals", goals_table(results)]
    for model in unique(entry.model for entry in results.entries):
        if cells := [cell for cell in results.cells if cell.model == model]:
            parts += [f"### {TITLES[model]}", speed_table(cells)]
    if results.start_ups:
        parts += ["### Start-up", start_up_table(results.start_ups)]
    if any(entry.peak_memory or entry.kl_divergence is not None for entry in results.entries):
        parts += ["### Memory and quality", entries_table(results.entries)]
    if lines := absences(results.entries):
        parts += ["Why a cell is empty:", "\n".join(lines)]
    return "\n\n".join(parts)


def absences(entries: list[Entry]) -> list[str]:
    """Return a line for each engine and reason."""
    found: dict[tuple[str, str], list[tuple[Entry, str]]] = {}
    for entry in entries:
        for workload, reason in ({"": entry.absent} if entry.absent else entry.gaps).items():
            found.setdefault((entry.engine, reason), []).append((entry, workload))
    return [f"- {scope(places, entries)}: {reason}." for (_, reason), places in found.items()]


def scope(places: list[tuple[Entry, str]], entries: list[Entry]) -> str:
    """Name the engine and workloads. Name models and formats only if it raced in others."""
    engine, workloads = places[0][0].engine, unique(workload for _, workload in places if workload)
    models, formats = unique(e.model for e, _ in places), unique(e.bits for e, _ in places)
    own = [entry for entry in entries if entry.engine == engine]
    if workloads:
        own = [entry for entry in own if {*workloads} & {*entry.settings, *entry.gaps}]
    parts = [[engine]]
    others = [entry for entry in own if entry.model not in models]
    if any(workloads or entry.bits in formats for entry in others):
        parts.append([TITLES[model] for model in models])
    if any(entry.bits not in formats and entry.model in models for entry in own):
        parts.append([format_title(bits) for bits in formats])
    parts.append([f"`{workload}`" for workload in workloads])
    return ", ".join(" and ".join(part) for part in parts if part)


def describe(results: Results) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in results.versions.items())
    text = f"{results.machine}. {versions}."
    if limits := [limits for cell in results.cells for limits in cell.limits]:
        bandwidth = spread([limit["bytes"] / 1e9 for limit in limits], ".1f")
        arithmetic = spread([limit["operations"] / 1e9 for limit in limits], ".0f")
        text += (
            f"\nThe limits were {bandwidth} GB/s and {arithmetic} GFLOP/s."
            "\nRates are in tokens a second: the median of the rounds, then the least and the most."
        )
    return text


def speed_table(cells: list[Cell]) -> str:
    engines, rows = unique(engine for cell in cells for engine in cell.rates), []
    for cell in cells:
        rates = [rate_spread(cell.rates.get(engine)) for engine in engines]
        shares = [show(cell.share(limit), ".0%") for limit in ("bytes", "operations")]
        work = [format_title(cell.bits), CELL_TITLES[cell.name], len(cell.limits)]
        rows.append([*work, *rates, verdict(cell), *shares])
    head = ["Format", "Work", "Rounds", *engines, "Ratio", "Of bandwidth", "Of multiply-adds"]
    return table(head, rows)


def rate_spread(rates: list[float] | None) -> str:
    return spread(rates, ".1f" if rates and median(rates) < 100 else ".0f")


def verdict(cell: Cell) -> str:
    if cell.ratio is None:
        return ""
    ratio = spread(cell.ratios(cell.best_peer), ".2f")
    return ratio if cell.ratio >= 1 else f"**{ratio}, lost**"


def start_up_table(start_ups: list[StartUp]) -> str:
    rows = []
    for start in start_ups:
        times = [spread(seconds, ".2f") for seconds in (start.seconds, start.import_torch)]
        what = [race_title(start.model, start.bits), start.engine, start.source]
        rows.append([*what, len(start.seconds), *times])
    head = ["Model", "Engine", "From", "Rounds", "Seconds to the first token", "`import torch`"]
    return table(head, rows)


def entries_table(entries: list[Entry]) -> str:
    """Peak memory, and then the KL divergence."""
    entries = [entry for entry in entries if not entry.absent]
    engines, texts = unique(entry.engine for entry in entries), {}
    for entry in entries:
        memory = f"{entry.peak_memory / 1e6:.0f} MB" if entry.peak_memory else ""
        divergence = "" if entry.kl_divergence is None else f"KL {abs(entry.kl_divergence):.5f}"
        row = texts.setdefault(race_title(entry.model, entry.bits), dict.fromkeys(engines, ""))
        row[entry.engine] = ", ".join(filter(None, [memory, divergence]))
    return table(["Model", *engines], [[key, *row.values()] for key, row in texts.items()])


def goals_table(results: Results) -> str:
    rows = []
    for goal, judge in GOALS.items():
        if outcomes := judge(results):
            met = sum(outcome.margin >= 0 for outcome in outcomes)
            result = "Met" if met == len(outcomes) else "**Missed**"
            rows.append([goal, result, f"{met} of {len(outcomes)}", min(outcomes).text])
    return table(["Goal", "Result", "Cells that meet it", "The worst"], rows)


def spread(values: list[float] | None, style: str) -> str:
    if not values:
        return ""
    middle = format(median(values), style)
    return f"{middle} ({min(values):{style}}-{max(values):{style}})" if values[1:] else middle


def show(value: float | None, style: str) -> str:
    return "" if value is None else format(value, style)


def table(head: list[str], rows: list[list]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def unique(items: Iterable) -> list:
    return list(dict.fromkeys(items))
