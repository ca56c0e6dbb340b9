"""CUDA kernels on the rooflines of two GPUs, from their counters. No dot here is a measurement."""

from collections.abc import Collection, Mapping

from matplotlib.axes import Axes

from nanoinfer.learn.plots.style import (
    GREY,
    INK,
    MARKERS,
    Picture,
    colour_of,
    new_figure,
    set_title,
    write,
)
from nanoinfer.learn.profiler.gpus import GPUS, Gpu, estimate
from nanoinfer.learn.profiler.records import Profile

TRILLION = 1e12


def gpu_roofline(profiles: Mapping[str, Profile], without: Collection[str] = ()) -> Picture:
    """Draw a dot for each named profile. One that lies under its roof is bound by shared memory.

    The names in `without` are left out, and the others keep their colours and markers.
    """
    for name, profile in profiles.items():
        if not (profile.operations and profile.total("global").sectors):
            raise ValueError(
                f"{name} needs both arithmetic and global memory, to have an intensity."
            )
    figure, panels = new_figure(4.2, width=9, columns=len(GPUS), sharey=True)
    for axes, gpu in zip(panels, GPUS, strict=True):
        draw_gpu(axes, gpu, profiles, without)
    panels[0].set_ylabel("estimated TFLOP/s")
    handles, names = panels[0].get_legend_handles_labels()
    figure.legend(handles, names, loc="outside lower center", ncols=4, frameon=False, fontsize=9)
    return figure


def draw_gpu(
    axes: Axes, gpu: Gpu, profiles: Mapping[str, Profile], without: Collection[str]
) -> None:
    intensities = [p.operations / p.total("global").moved_bytes for p in profiles.values()]
    left, right = min([0.25, *intensities]) / 2, max([500, *intensities]) * 2
    slope = gpu.bytes_a_second / TRILLION
    roofs = {"float32": gpu.operations_a_second, "tensor cores": gpu.tensor_operations_a_second}
    for (name, rate), colour in zip(roofs.items(), (INK, GREY), strict=True):
        peak = rate / TRILLION
        axes.plot(
            [left, peak / slope, right], [left * slope, peak, peak], color=colour, linewidth=1.4
        )
        write(axes, right, 1.1 * peak, f"{name}: {peak:g}", ha="right", va="bottom", color=colour)

    for index, (name, profile) in enumerate(profiles.items()):
        if name in without:
            continue
        rate = profile.operations / estimate(gpu, *profile.launches).seconds / TRILLION
        marker = MARKERS[index % len(MARKERS)]
        axes.plot(
            intensities[index], rate, marker, color=colour_of(index), label=name, markersize=7
        )
    axes.set(xscale="log", yscale="log", xlim=(left, right))
    axes.set_ymargin(0.1)
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.yaxis.set_major_formatter("{x:,g}")
    axes.set_xlabel("operations for each byte moved")
    set_title(axes, f"{gpu.name}: an estimate, not a measurement")
