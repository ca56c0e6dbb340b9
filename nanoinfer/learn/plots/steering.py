"""An automaton, the masks that it makes, and the tree of a beam search."""

from collections.abc import Callable, Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.patches import Circle
from torch import Tensor

from nanoinfer.learn.plots.distribution import percent
from nanoinfer.learn.plots.style import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    PALE,
    WHITE,
    Picture,
    Point,
    add_legend,
    arrow,
    as_canvas,
    box,
    new_figure,
    set_title,
    tint,
    token_label,
    write,
)
from nanoinfer.plugins.beams.search import Beam
from nanoinfer.plugins.structured.automaton import Automaton

Decode = Callable[[list[int]], str]
RADIUS = 0.2


def automaton_diagram(automaton: Automaton, places: Mapping[int, Point], title: str) -> Picture:
    """Draw each state at its place, (column, row). An accepting state has a double ring."""
    width, height = (max(place[i] for place in places.values()) + 0.6 for i in (0, 1))
    if any(state in automaton.edges[state].values() for state in places):
        height += 1.5 * RADIUS  # room for a loop under the lowest state
    figure, [axes] = new_figure(0.5 + 7.8 * height / width)
    as_canvas(axes, width, height)
    axes.set_aspect("equal")
    centres = {state: complex(x + 0.3, y + 0.3) for state, (x, y) in places.items()}
    for state, centre in centres.items():
        for radius in (RADIUS, 0.8 * RADIUS)[: 1 + (state in automaton.accepting)]:
            axes.add_patch(Circle(point(centre), radius, facecolor=tint(BLUE), edgecolor=INK))
        write(axes, *point(centre), str(state), fontsize=11)
        for target in set(automaton.edges[state].values()):
            taken_on = bytes(sorted(b for b, to in automaton.edges[state].items() if to == target))
            draw_edge(axes, centre, centres[target], edge_label(taken_on.decode()))
    set_title(axes, title)
    return figure


def draw_edge(axes: Axes, source: complex, target: complex, label: str) -> None:
    """Draw an arrow between two states' circles. A place is a complex number, x + yj."""
    if source == target:  # a loop, under the circle
        start, end = source + RADIUS * (-0.6 + 0.8j), source + RADIUS * (0.6 + 0.8j)
        arrow(axes, point(start), point(end), connectionstyle="arc3,rad=1.6")
        write(axes, *point(source + 2j * RADIUS), label, va="top")
        return
    way = target - source
    rim = RADIUS * way / abs(way)
    arrow(axes, point(source + rim), point(source + way - rim))
    write(axes, *point(source + way / 2 - 0.75j * rim), label)


def point(place: complex) -> Point:
    return place.real, place.imag


def edge_label(characters: str) -> str:
    is_range = 1 < len(characters) == ord(characters[-1]) - ord(characters[0]) + 1
    return f"{characters[0]}-{characters[-1]}" if is_range else characters.replace(" ", "space")


def mask_steps(steps: Sequence[tuple[list[int], Tensor, Tensor]], decode: Decode) -> Picture:
    """Draw each (output so far, probabilities, mask): the likeliest tokens, allowed or not."""
    figure, panels = new_figure(3.4, width=9, columns=len(steps))
    for axes, (output_ids, probabilities, mask) in zip(panels, steps, strict=True):
        best_allowed = (probabilities * mask).topk(min(3, int(mask.sum()))).indices.tolist()
        likeliest = probabilities.topk(8).indices.tolist()
        ids = list(dict.fromkeys(best_allowed + likeliest))[:8]
        ids.sort(key=lambda i: -float(probabilities[i]))
        shares = probabilities[ids].tolist()
        bars = axes.barh(range(8), shares, color=[BLUE if mask[i] else PALE for i in ids])
        axes.bar_label(bars, list(map(percent, shares)), padding=2, fontsize=8)
        labels = [token_label(decode([i])).replace("<|endoftext|>", "end token") for i in ids]
        axes.set_yticks(range(8), labels, parse_math=False)
        for label, i in zip(axes.get_yticklabels(), ids, strict=True):
            label.set(color=BLUE if mask[i] else GREY, fontweight="bold" if mask[i] else "normal")
        axes.set(xlim=(0, 1.6 * max(shares)), ylim=(7.6, -0.6), xticks=[], xlabel="probability")
        kept = percent(float(probabilities[mask].sum()))
        title = f'after "{token_label(decode(output_ids))}"\n{int(mask.sum())} allowed, with {kept}'
        axes.set_title(title, loc="left", fontsize=9, parse_math=False)
    add_legend(figure, {"allowed": BLUE, "ruled out": PALE})
    return figure


def beam_tree(rounds: Sequence[Sequence[Beam]], decode: Decode, title: str) -> Picture:
    """Draw the beams of each round in a column, the best on top, each joined to its parent."""
    height, winner = max(map(len, rounds)), rounds[-1][0].tokens
    figure, [axes] = new_figure(1 + 0.62 * height, width=9)
    as_canvas(axes, len(rounds) - 0.3, height - 0.25)
    rows = {beam.tokens: row for beams in rounds for row, beam in enumerate(beams)}
    lasting = {beam.tokens[: i + 1] for beam in rounds[-1] for i in range(len(beam.tokens))}
    fills = {"the best text": tint(ORANGE, 0.6), "other final beams": tint(BLUE), "dropped": WHITE}
    for column, beams in enumerate(rounds):
        for row, (tokens, logprob) in enumerate(beams):
            fate = "other final beams" if tokens in lasting else "dropped"
            fate = "the best text" if tokens == winner[: len(tokens)] else fate
            label = f"{token_label(decode([tokens[-1]]))}\n{logprob:.2f}"
            box(axes, (column, row), (0.7, 0.75), label, fills[fate])
            if column:
                start = column - 0.3, rows[tokens[:-1]] + 0.375
                arrow(axes, start, (column, row + 0.375), GREY if fate == "dropped" else INK)
    set_title(axes, title)
    add_legend(figure, fills)
    return figure
