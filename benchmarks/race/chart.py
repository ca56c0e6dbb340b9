"""Every cell of a race in one picture: how nanoinfer did against the best peer there."""

import math
from pathlib import Path

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from benchmarks.race.baselines import FORMATS
from benchmarks.race.results import Cell, Results
from benchmarks.race.titles import CELL_TITLES, TITLES, format_title


def draw_chart(results: Results, path: Path) -> None:
    """Draw a panel for each model, with a column for each format in which it raced."""
    if not (cells := [cell for cell in results.cells if cell.ratio is not None]):
        raise SystemExit("No cell has both nanoinfer and a peer. Race them both first.")
    rows = [name for name in CELL_TITLES if any(cell.name == name for cell in cells)]
    raced = {(cell.model, cell.bits) for cell in cells}
    columns = {c.model: [bits for bits in FORMATS if (c.model, bits) in raced] for c in cells}
    size = max(8, 2 + 1.15 * len(raced)), 1.6 + 0.58 * len(rows)
    figure = Figure(figsize=size, layout="constrained")
    widths = list(map(len, columns.values()))
    [panels] = figure.subplots(1, len(columns), sharey=True, squeeze=False, width_ratios=widths)
    for (model, formats), axes in zip(columns.items(), panels, strict=True):
        axes.set_title(TITLES[model], weight="bold", size=11)
        axes.set(xlim=(-0.5, len(formats) - 0.5), ylim=(len(rows) - 0.5, -0.5), frame_on=False)
        axes.set_xticks(range(len(formats)), map(format_title, formats))
        axes.set_yticks(range(len(rows)), [CELL_TITLES[name] for name in rows])
        axes.tick_params(length=0, labeltop=True, labelbottom=False, labelsize=11)
        for cell in (cell for cell in cells if cell.model == model):
            draw_cell(axes, formats.index(cell.bits), rows.index(cell.name), cell)
    figure.suptitle("nanoinfer's speed over the fastest peer's, at equal precision", size=14)
    key = "Blue is won, red is lost, and white was not raced. Each is the ratio to the peer named."
    figure.supxlabel(f"{key}\n{results.machine}", size=9, color="0.3")
    figure.savefig(path, dpi=130)


def draw_cell(axes: Axes, x: int, y: int, cell: Cell) -> None:
    depth = 0.05 + 0.2 * min(1, abs(math.log(cell.ratio, 3)))  # pale enough for black text
    colour = colormaps["RdBu"](0.5 + (depth if cell.ratio >= 1 else -depth))
    axes.add_patch(Rectangle((x - 0.48, y - 0.46), 0.96, 0.92, color=colour, linewidth=0))
    axes.text(x, y - 0.02, f"{cell.ratio:.2f}\N{MULTIPLICATION SIGN}", ha="center", size=14)
    axes.text(x, y + 0.29, cell.best_peer, ha="center", size=8, color="0.2")
