"""Drawings of a mixture of experts: one token's way, tokens in groups, and real routing."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from nanoinfer.learn.plots.style import (
    BLUE,
    GREY,
    INK,
    PALE,
    SHADES,
    WHITE,
    Picture,
    arrow,
    as_canvas,
    box,
    colour_of,
    new_figure,
    set_title,
    tint,
    token_label,
    write,
)


def mixture_diagram(count: int, shares: Mapping[int, float]) -> Picture:
    """Draw one token's way through `count` experts. `shares` has those that it chose."""
    figure, [axes] = new_figure(0.6 + 0.55 * count)
    as_canvas(axes, 10, count)
    set_title(axes, f"The router sends a token through {len(shares)} of {count} experts")
    middle = count / 2
    for left, name in (0, "token"), (1.8, "router"), (8.8, "sum"):
        box(axes, (left, middle - 0.35), (1.2, 0.7), name)
    arrow(axes, (1.2, middle), (1.8, middle))
    for expert in range(count):
        y, corner = expert + 0.5, (4.3, expert + 0.15)
        if expert not in shares:
            box(axes, corner, (2.2, 0.7), f"expert {expert}: not read", PALE)
            continue
        box(axes, corner, (2.2, 0.7), f"expert {expert}", tint(colour_of(expert)))
        box(axes, (6.9, y - 0.35), (1.1, 0.7), f"times {shares[expert]:g}")
        for start, end in ((3, middle), (4.3, y)), ((6.5, y), (6.9, y)), ((8, y), (8.8, middle)):
            arrow(axes, start, end)
    return figure


def grouping_diagram(choices: Sequence[Sequence[int]], count: int) -> Picture:
    """Draw each token's experts on the left, and each expert's tokens on the right."""
    height = max(len(choices), count)
    figure, [left, right] = new_figure(0.6 + 0.5 * height, columns=2)
    as_canvas(left, 1.5 + len(choices[0]), height)
    as_canvas(right, 1 + len(choices), height)
    set_title(left, "The router lists each token's experts")
    set_title(right, "The products need each expert's tokens")
    for token, experts in enumerate(choices):
        write(left, 0.8, token + 0.5, f"token {token}", ha="right")
        for column, expert in enumerate(experts):
            corner = 1 + column, token + 0.1
            box(left, corner, (0.9, 0.8), f"expert {expert}", tint(colour_of(expert)))
    for expert in range(count):
        write(right, 0.8, expert + 0.5, f"expert {expert}", ha="right")
        tokens = [token for token, experts in enumerate(choices) if expert in experts]
        for column, token in enumerate(tokens):
            corner = 1 + column, expert + 0.1
            box(right, corner, (0.9, 0.8), f"token {token}", tint(colour_of(expert)))
        if not tokens:
            write(right, 1, expert + 0.5, "no tokens, so it is not read", ha="left", color=GREY)
    return figure


def routing_map(
    tokens: Sequence[str], experts: Tensor, shares: Tensor, *, count: int, title: str
) -> Picture:
    """Draw a row for each token, and in it the share of each expert that the token chose."""
    grid = shares.new_zeros(len(tokens), count).scatter(1, experts, shares)
    figure, [axes] = new_figure(1 + 0.18 * len(tokens))
    image = axes.imshow(grid.numpy(), cmap=SHADES, vmin=0, vmax=2 / shares.shape[1], aspect="auto")
    for row, expert in (grid > 0.5).nonzero().tolist():  # far beyond the darkest shade
        write(axes, expert, row, f"{grid[row, expert]:.0%}", color=WHITE, fontsize=6)
    axes.set_yticks(range(len(tokens)), [token_label(token) for token in tokens], parse_math=False)
    axes.set_xticks(range(0, count, 2))
    axes.set_xlabel("expert")
    figure.colorbar(image, label="share", extend="max")
    set_title(axes, title)
    return figure


def expert_loads(layers: Mapping[str, Tensor], count: int) -> Picture:
    """Draw how many tokens chose each expert. Each named layer has its [tokens, top_k] choices."""
    figure, panels = new_figure(2.6, width=9, columns=len(layers), sharey=True)
    for axes, (name, experts) in zip(panels, layers.items(), strict=True):
        loads = experts.flatten().bincount(minlength=count)
        axes.bar(range(count), (100 * loads / len(experts)).tolist(), color=BLUE)
        axes.axhline(100 * experts.shape[1] / count, color=INK, linestyle="--", linewidth=1)
        axes.set(xlabel="expert", ylim=(0, 100))
        set_title(axes, name)
    panels[0].set_ylabel("% of tokens that chose it")
    return figure
