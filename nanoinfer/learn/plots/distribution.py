"""The distribution of the next token, and what sampling does to it."""

from collections.abc import Callable, Mapping

from torch import Tensor

from nanoinfer.learn.plots.style import BLUE, GREY, Picture, new_figure, set_title, token_label


def distribution(
    panels: Mapping[str, Tensor], decode: Callable[[list[int]], str], top: int = 10
) -> Picture:
    """Draw each [vocab_size] tensor of probabilities under its title.

    Every panel shows the `top` likeliest tokens of the first, and one bar for all the others.
    `decode` turns ids into text.
    """
    first = next(iter(panels.values()))
    ids = first.sort(descending=True, stable=True).indices[:top].tolist()
    labels = [token_label(decode([token_id])) for token_id in ids] + ["all others"]
    height, width = 1 + 0.21 * len(labels), min(9, 3 + 2.5 * len(panels))
    figure, row = new_figure(height, width=width, columns=len(panels), sharex=True, sharey=True)
    for axes, (title, probabilities) in zip(row, panels.items(), strict=True):
        others = probabilities.detach().clone()
        others[ids] = 0
        shares = [*probabilities[ids].tolist(), float(others.sum())]
        bars = axes.barh(range(len(labels)), shares, color=[BLUE] * len(ids) + [GREY])
        axes.bar_label(bars, [percent(share) for share in shares], padding=2, fontsize=8)
        axes.set_xlabel("probability")
        set_title(axes, title)
    row[0].set_yticks(range(len(labels)), labels, parse_math=False)
    row[0].set(xlim=(0, row[0].get_xlim()[1] * 1.2), ylim=(len(labels) - 0.4, -0.6))
    row[0].set_xticks(
        [tick for tick in row[0].get_xticks() if tick <= min(1, row[0].get_xlim()[1])]
    )
    return figure


def percent(share: float) -> str:
    """Write a probability so that "impossible" and "unlikely" look different."""
    if share == 0:
        return "0"
    return "<0.1%" if share < 0.001 else f"{share:.1%}"
