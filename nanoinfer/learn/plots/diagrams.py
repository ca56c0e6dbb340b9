"""Drawings of ideas, as opposed to measurements."""

from collections.abc import Sequence

from nanoinfer.learn.plots.style import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PALE,
    Picture,
    add_legend,
    arrow,
    as_canvas,
    box,
    new_figure,
    set_title,
    tint,
    write,
)


def gpt_diagram(n_layer: int) -> Picture:
    """Draw the path of the tokens through GPT-2, with the inside of one block."""
    figure, [axes] = new_figure(2.7, width=9)
    as_canvas(axes, 20, 5.4)
    set_title(axes, "GPT-2: every block reads x, and adds to it")
    box(axes, (3.5, 0.1), (10.9, 4.6), fill="none", linestyle="--", linewidth=1)
    write(axes, 8.95, 5.1, f"one block; there are {n_layer}, one after another", color=GREY)

    box(axes, (0, 2.9), (2.8, 1.4), "token and\nposition\nembeddings", tint(GREEN))
    for left, name, colour in (4, "attention", BLUE), (9.3, "MLP", ORANGE):
        arrow(axes, (left + 0.6, 3.6), (left + 0.6, 1.9))
        box(axes, (left - 0.1, 1), (1.4, 0.9), "norm", PALE)
        arrow(axes, (left + 1.3, 1.45), (left + 2.1, 1.45))
        box(axes, (left + 2.1, 1), (2.4, 0.9), name, tint(colour))
        arrow(axes, (left + 3.3, 1.9), (left + 3.3, 3.25))
        box(axes, (left + 2.95, 3.25), (0.7, 0.7), "+")
    write(axes, 7.1, 0.6, "reads earlier tokens", color=GREY)
    write(axes, 12.4, 0.6, "each token alone", color=GREY)
    for start, end in (2.8, 6.95), (7.65, 12.25), (12.95, 15), (16.4, 17), (18.4, 18.9):
        arrow(axes, (start, 3.6), (end, 3.6), linewidth=1.8)
    write(axes, 5.2, 4.15, "x: [tokens, width]")
    box(axes, (15, 3), (1.4, 1.2), "final\nnorm", PALE)
    box(axes, (17, 3), (1.4, 1.2), "head", tint(GREEN))
    write(axes, 19, 3.6, "logits", ha="left")
    return figure


def mask_diagram(tokens: int, queries: int) -> Picture:
    """Draw which keys each query may see: for a whole text, and for its last `queries` tokens."""
    figure, panels = new_figure(2.9, columns=2)
    for axes, count in zip(panels, (tokens, queries), strict=True):
        as_canvas(axes, tokens + 3, tokens + 1.4)
        set_title(axes, f"{count} queries, {tokens} keys")
        write(axes, 3 + tokens / 2, 0.3, "position of the key", color=GREY)
        for key in range(tokens):
            write(axes, 3.5 + key, 1, str(key))
        for row, position in enumerate(range(tokens - count, tokens)):
            y = 1.4 + position
            write(axes, 2.85, y + 0.5, f"row {row}: position {position}", ha="right")
            for key in range(tokens):
                text, fill = ("sees", tint(BLUE)) if key <= position else ("", PALE)
                box(axes, (3 + key, y), (1, 1), text, fill)
    return figure


def passes_diagram(prompt: Sequence[str], answer: Sequence[str]) -> Picture:
    """Draw which tokens each forward pass computes, without a KV cache and with one."""
    figure, panels = new_figure(2.6, width=9, columns=2)
    text = [token.strip() for token in (*prompt, *answer)]
    new, again, cached = tint(BLUE, 0.5), tint(ORANGE, 0.6), PALE
    for axes, has_cache in zip(panels, (False, True), strict=True):
        old = cached if has_cache else again
        as_canvas(axes, len(text) + 1.8, len(answer) + 0.7)
        set_title(axes, "With a KV cache" if has_cache else "With no cache")
        for position in range(len(text) - 1):
            write(axes, 1.8 + position, 0.35, str(position), color=GREY)
        write(axes, 1.2, 0.35, "position", ha="right", color=GREY)
        for row in range(len(answer)):
            length, y = len(prompt) + row, 0.7 + row
            phase = "decode" if row else "prefill"
            write(axes, 1.2, y + 0.4, phase if has_cache else f"pass {row + 1}", ha="right")
            for position in range(length):
                fill = new if row == 0 or position == length - 1 else old
                box(axes, (1.3 + position, y), (1, 0.8), text[position], fill)
            write(axes, 1.4 + length, y + 0.4, f"→ {text[length]}", ha="left")
    meanings = {"computed": new, "computed again": again, "keys and values read back": cached}
    add_legend(figure, meanings)
    return figure
