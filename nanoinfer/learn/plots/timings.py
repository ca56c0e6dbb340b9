"""Plain charts of measurements: lines and bars."""

from collections.abc import Mapping, Sequence

from matplotlib.ticker import LogLocator, NullFormatter, NullLocator

from nanoinfer.learn.plots.style import BLUE, MARKERS, PALE, Picture, new_figure, set_title


def lines(
    x: Sequence[float],
    series: Mapping[str, Sequence[float]],
    *,
    xlabel: str,
    ylabel: str,
    title: str,
    log_x: bool = False,
    log_y: bool = False,
) -> Picture:
    """Draw each named series against `x`. A linear y axis starts from 0."""
    figure, [axes] = new_figure(width=7)
    for i, (name, values) in enumerate(series.items()):
        marker = MARKERS[i % len(MARKERS)] if len(x) <= 32 else ""
        axes.plot(x, values, label=name, marker=marker, markersize=4, clip_on=False)
    if log_x:
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
    if log_x or list(x) == list(range(int(x[0]), int(x[0]) + min(len(x), 20))):
        axes.set_xticks(x, [f"{value:g}" for value in x])
    if log_y:
        axes.set_yscale("log")
        low, high = axes.get_ylim()
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 1000 else (1,)))
        axes.yaxis.set_major_formatter("{x:,.10g}")
        axes.yaxis.set_minor_formatter(NullFormatter())
    else:
        axes.set_ylim(0, axes.get_ylim()[1] * 1.05)
    if len(series) > 1:
        axes.legend(frameon=False, fontsize=9, loc="center left", bbox_to_anchor=(1.01, 0.5))
    axes.set(xlabel=xlabel, ylabel=ylabel)
    axes.grid(axis="y", color=PALE)
    set_title(axes, title)
    return figure


def bars(values: Mapping[str, float], *, xlabel: str, title: str, decimals: int = 1) -> Picture:
    """Draw one bar for each name, top to bottom, with its value at the end."""
    figure, [axes] = new_figure(1 + 0.36 * len(values), width=7)
    drawn = axes.barh(list(values), list(values.values()), color=BLUE, height=0.65)
    labels = [f"{value:,.{decimals}f}" for value in values.values()]
    axes.bar_label(drawn, labels, padding=3, fontsize=9)
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.set_xlabel(xlabel)
    set_title(axes, title)
    return figure
