"""The roofline, with any run of the engine on it.

To draw a run, record its steps:

    with llm.observe(Trace()) as trace:
        llm.generate(prompts)
    trace_roofline(trace)
"""

import math
from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullLocator

from nanoinfer.bench.roofline import Limits, Timing, measure_limits, step_timing
from nanoinfer.learn.plots.style import (
    GREY,
    INK,
    MARKERS,
    Picture,
    colour_of,
    new_figure,
    set_title,
)
from nanoinfer.plugins.tracing.step import Step
from nanoinfer.plugins.tracing.trace import Trace

BILLION = 1e9
KINDS = "decode", "prefill", "prefill and decode"
LABEL_GAP = 1.5  # the least ratio of intensity between two labelled dots


def roofline(
    limits: Limits, series: Mapping[str, Sequence[Timing]], *, title: str, rows: Sequence[int] = ()
) -> Picture:
    """Draw each named series as a line under the roof. `rows` go over the first one's dots."""
    figure, axes = under_the_roof(limits, [t for line in series.values() for t in line], title)
    for index, (name, timings) in enumerate(series.items()):
        draw_dots(axes, timings, name, index, linestyle="-")
    if rows:
        top, first = axes.secondary_xaxis("top"), next(iter(series.values()))
        top.set_xticks([timing.cost.intensity for timing in first], map(str, rows), fontsize=9)
        top.xaxis.set_minor_locator(NullLocator())
        top.spines["top"].set_color(GREY)
        top.set_xlabel("rows in the product")
    if series:
        figure.legend(loc="outside lower center", ncols=5, frameon=False, fontsize=9)
    return figure


def trace_roofline(
    trace: Trace, limits: Limits | None = None, *, title: str = "Each forward pass of a run"
) -> Picture:
    """Draw a dot for each step of a trace. With no `limits`, this CPU's are measured now."""
    if not isinstance(trace, Trace):
        raise ValueError(f"This needs a Trace, not a {type(trace).__name__}. See Trace.load.")
    steps = [(step, step_timing(step)) for step in trace.steps if step.batch]
    if not steps:
        raise ValueError("The trace is empty. Generate inside `with llm.observe(Trace())`.")

    figure, axes = under_the_roof(limits or measure_limits(), [t for _, t in steps], title)
    for index, kind in enumerate(KINDS):
        if timings := [timing for step, timing in steps if kind_of(step) == kind]:
            draw_dots(axes, timings, kind, index, linestyle="", alpha=0.7)
    slowest_first = sorted(steps, key=lambda pair: pair[1].operations_a_second)
    label_dots(axes, [(timing, str(num_tokens(step))) for step, timing in slowest_first])
    key = "Labels give the tokens in the pass."
    axes.legend(loc="lower right", frameon=False, fontsize=9, title=key, title_fontsize=9)
    return figure


def kind_of(step: Step) -> str:
    decoding = [work.kind == "decode" for work in step.batch]
    if all(decoding):
        return "decode"
    return "prefill and decode" if any(decoding) else "prefill"


def num_tokens(step: Step) -> int:
    return sum(work.num_tokens for work in step.batch)


def under_the_roof(limits: Limits, timings: Sequence[Timing], title: str) -> tuple[Picture, Axes]:
    """Return a figure with the roof on it, and room for these dots."""
    peak, bandwidth = limits.operations_a_second / BILLION, limits.bytes_a_second / BILLION
    across = [0.5, 8 * limits.ridge, *(timing.cost.intensity for timing in timings)]
    left, right = min(*across, limits.ridge / 8) / 1.5, max(across) * 1.5
    up = [bandwidth * left, peak, *(timing.operations_a_second / BILLION for timing in timings)]
    bottom, top = min(up) / 1.8, max(up) * 1.8

    figure, [axes] = new_figure(4.6)
    axes.set(xscale="log", yscale="log", xlim=(left, right), ylim=(bottom, top))
    axes.set_xlabel("arithmetic intensity: operations for each byte read")
    axes.set_ylabel("billions of operations a second (GFLOP/s)")
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5), numticks=20))
        axis.set_minor_locator(NullLocator())
        axis.set_major_formatter("{x:,g}")
    set_title(axes, title)

    roof = [left, limits.ridge, right], [bandwidth * left, peak, peak]
    axes.plot(*roof, color=INK, linewidth=1.8)
    axes.plot([limits.ridge] * 2, [bottom, peak], color=GREY, linewidth=0.8, linestyle=":")
    axes.text(limits.ridge / 1.05, bottom * 1.08, "ridge", ha="right", fontsize=9, color=GREY)
    slope = math.sqrt(left * limits.ridge)
    reading = f"memory-bound: {bandwidth:,.0f} GB/s"
    along = math.degrees(math.atan(bandwidth))  # in the data's units, which the axes then stretch
    write_above(axes, reading, slope, bandwidth * slope, rotation=along)
    arithmetic = f"compute-bound: {peak:,.0f} GFLOP/s"
    write_above(axes, arithmetic, math.sqrt(limits.ridge * right), peak, rotation=0)
    return figure, axes


def write_above(axes: Axes, text: str, x: float, y: float, rotation: float) -> None:
    label = axes.text(x, 1.1 * y, text, ha="center", va="bottom", fontsize=9, color=INK)
    label.set(rotation=rotation, rotation_mode="anchor", transform_rotates_text=True)


def draw_dots(
    axes: Axes, timings: Sequence[Timing], name: str, index: int, linestyle: str, alpha: float = 1
) -> None:
    axes.plot(
        [timing.cost.intensity for timing in timings],
        [timing.operations_a_second / BILLION for timing in timings],
        label=name,
        color=colour_of(index),
        marker=MARKERS[index % len(MARKERS)],
        markersize=4.5,
        linestyle=linestyle,
        linewidth=1.2,
        alpha=alpha,
    )


def label_dots(axes: Axes, dots: Sequence[tuple[Timing, str]]) -> None:
    """Write a label under each dot, unless an earlier label is too close."""
    taken: list[float] = []
    for timing, text in dots:
        x, y = timing.cost.intensity, timing.operations_a_second / BILLION
        if all(max(x / other, other / x) >= LABEL_GAP for other in taken):
            taken.append(x)
            axes.annotate(
                text, (x, y), (0, -13), textcoords="offset points", ha="center", fontsize=8
            )
