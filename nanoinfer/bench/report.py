"""The figures of a benchmark, as a table, as a plot and as JSON."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from nanoinfer import __version__
from nanoinfer.bench.measure import Figures
from nanoinfer.files import writing

COLUMNS = [  # heading, field, factor, format
    ("requests", "requests", 1, ".0f"),
    ("in", "input_len", 1, ".0f"),
    ("out", "output_len", 1, ".0f"),
    ("tokens/s", "tokens_per_second", 1, ".1f"),
    ("first, ms", "first_token", 1e3, ".0f"),
    ("between, ms", "between_tokens", 1e3, ".1f"),
    ("p99, ms", "between_tokens_p99", 1e3, ".1f"),
    ("outside model", "outside_model", 1, ".1%"),
    ("memory, MB", "peak_memory", 1e-6, ".0f"),
    ("blocks", "peak_blocks", 1, ".0f"),
    ("error", "logprob_error", 1, ".0e"),
]
HEADING = "  ".join(f"{heading:>5}" for heading, *_ in COLUMNS)
X_AXES = {"batch": ("requests at once", "requests"), "length": ("prompt tokens", "input_len")}
Y_AXES = [
    ("output tokens a second", "tokens_per_second", 1),
    ("time to first token, ms", "first_token", 1e3),
    ("time between tokens, ms", "between_tokens", 1e3),
    ("peak memory, MB", "peak_memory", 1e-6),
]


def table_row(figures: Figures) -> str:
    cells = []
    for heading, name, factor, style in COLUMNS:
        value = getattr(figures, name)
        text = "-" if value is None else format(value * factor, style)
        cells.append(text.rjust(max(5, len(heading))))
    return "  ".join(cells)


def save_json(path: Path, format: str, version: int, content: Mapping[str, object]) -> None:
    header = {"format": format, "version": version, "nanoinfer": __version__}
    with writing(path):
        path.write_text(json.dumps({**header, **content}, indent=2))


def save_plot(path: Path, title: str, sweeps: Mapping[str, Sequence[Figures]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 3.2 * len(sweeps)), layout="constrained")
    figure.suptitle(title, fontsize=10)
    grid = figure.subplots(len(sweeps), len(Y_AXES), squeeze=False)
    for row, (sweep, runs) in zip(grid, sweeps.items(), strict=True):
        x_label, x_name = X_AXES[sweep]
        for axes, (y_label, y_name, factor) in zip(row, Y_AXES, strict=True):
            known = [run for run in runs if getattr(run, y_name) is not None]
            xs = [getattr(run, x_name) for run in known]
            ys = [getattr(run, y_name) * factor for run in known]
            axes.plot(xs, ys, "o-", color="#0072B2")
            axes.set_xscale("log", base=2)
            axes.set_xticks(xs, map(str, xs))
            axes.set(xlabel=x_label, ylabel=y_label, ylim=(0, 1.1 * max(ys, default=1)))
            axes.grid(alpha=0.3)
    with writing(path):
        figure.savefig(path, dpi=110)
