"""The look that every picture shares.

The palette is Okabe and Ito's, which colour-blind readers can tell apart. Nothing here touches
pyplot or matplotlib's settings: a figure shows itself when it is the last line of a cell.
"""

import io
from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from PIL import Image

BLUE, ORANGE, GREEN, PINK = "#0072b2", "#e69f00", "#009e73", "#cc79a7"
SKY, RED, YELLOW = "#56b4e9", "#d55e00", "#f0e442"
PALETTE = (BLUE, ORANGE, GREEN, PINK, SKY, RED, YELLOW)
INK, GREY, PALE, WHITE = "#222222", "#8c8c8c", "#e8e8e8", "#ffffff"
SHADES = LinearSegmentedColormap.from_list("shades", [WHITE, BLUE])  # for amounts from 0 to 1
MARKERS = "os^Dv"  # so that lines differ in more than colour

SCREEN_DPI, IMAGE_DPI = 96, 144  # drawn larger than it is shown, to stay sharp

Point = tuple[float, float]


class Picture(Figure):
    """A figure that a notebook shows as a small PNG."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        full, small = io.BytesIO(), io.BytesIO()
        self.savefig(full, format="png", dpi=IMAGE_DPI, facecolor=WHITE)
        image = Image.open(full).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE)
        image.save(small, format="png", optimize=True)
        return small.getvalue(), {"width": round(self.get_figwidth() * SCREEN_DPI)}

    def __repr__(self) -> str:
        titles = [self.get_suptitle(), *(axes.get_title("left") for axes in self.axes)]
        return f"<Picture: {'; '.join(filter(None, titles))}>"


def new_figure(
    height: float = 3.2, *, width: float = 8, rows: int = 1, columns: int = 1, **options: Any
) -> tuple[Picture, list[Axes]]:
    """Return a figure, sized in inches, and its axes row by row. `options` go to `subplots`."""
    figure = Picture(figsize=(width, height), layout="constrained")
    panels = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(GREY)
        axes.tick_params(color=GREY, labelsize=9)
        axes.set_prop_cycle(color=PALETTE)
        axes.set_axisbelow(True)
    return figure, panels


def set_title(axes: Axes, title: str) -> None:
    """Put a title over one panel."""
    axes.set_title(title, loc="left", fontsize=11, color=INK, parse_math=False)


def add_legend(figure: Figure, meanings: Mapping[str, str]) -> None:
    """Say under a figure what each colour means."""
    keys = [Patch(facecolor=fill, edgecolor=GREY, label=name) for name, fill in meanings.items()]
    figure.legend(handles=keys, loc="outside lower center", ncols=4, frameon=False, fontsize=9)


def as_canvas(axes: Axes, width: float, height: float) -> None:
    """Make a panel a blank sheet of that size, with (0, 0) at its top left."""
    margin = max(width, height) / 200  # or the outlines at the edge would be cut in half
    axes.set(xlim=(-margin, width + margin), ylim=(height + margin, -margin))
    axes.set_axis_off()


def colour_of(index: int) -> str:
    """Return the colour of the series or request with that number."""
    return PALETTE[index % len(PALETTE)]


def tint(colour: str, strength: float = 0.4) -> str:
    """Return a colour mixed with white, pale enough to write on."""
    red, green, blue = (1 - strength * (1 - channel) for channel in to_rgb(colour))
    return to_hex((red, green, blue))


def write(axes: Axes, x: float, y: float, text: str, **options: Any) -> None:
    """Write centred text. A dollar sign does not start a formula."""
    defaults: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": 9, "color": INK}
    axes.text(x, y, text, parse_math=False, **defaults | options)


def box(
    axes: Axes, corner: Point, size: Point, text: str = "", fill: str = WHITE, **options: Any
) -> None:
    """Draw a rectangle with `text` in its middle. `options` go to the rectangle."""
    defaults: dict[str, Any] = {"facecolor": fill, "edgecolor": GREY, "linewidth": 0.6}
    axes.add_patch(Rectangle(corner, *size, **defaults | options))
    if text:
        write(axes, corner[0] + size[0] / 2, corner[1] + size[1] / 2, text)


def arrow(axes: Axes, start: Point, end: Point, colour: str = INK, **options: Any) -> None:
    """Draw an arrow. `options` are matplotlib's `arrowprops`."""
    style = {"arrowstyle": "-|>", "color": colour, "linewidth": 1.1, "shrinkA": 0, "shrinkB": 0}
    axes.annotate("", end, start, arrowprops=style | options)


def token_label(text: str) -> str:
    """Return a token's text with its spaces and line breaks made visible.

    Draw it with `parse_math=False`, as `write` does, or two dollar signs would enclose a formula.
    """
    return ascii(text)[1:-1].replace(" ", "·")
