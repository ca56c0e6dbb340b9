"""The pictures show the accesses that were made."""

import pytest
import torch

from nanoinfer.learn.plots.accesses import block_map, warp_requests
from nanoinfer.learn.plots.gpu_roofline import gpu_roofline
from nanoinfer.learn.profiler.functions import profile
from tests.profiler.test_counters import KERNELS
from tests.profiler.test_functions import SHIFT


def test_a_request_is_drawn_with_each_lane_at_its_address():
    picture = warp_requests(KERNELS.profile("a stride of two")[0], kind="load")
    (axes,) = picture.axes
    places = {text.get_text(): text.get_position() for text in axes.texts}
    assert (places["1"][0], places["17"][0]) == (2.5, 2.5) and places["17"][1] == places["1"][1] + 1
    assert axes.get_title("left").endswith("one load, in 8 sectors")
    assert picture._repr_png_()[0].startswith(b"\x89PNG")


@pytest.mark.parametrize(("name", "passes"), [("a column of a tile", 32), ("strided float4", 8)])
def test_the_picture_finds_the_passes_that_the_profiler_counted(name, passes):
    picture = warp_requests(KERNELS.profile(name)[0], "shared", "load")
    assert f"in {passes} passes" in repr(picture)


def test_a_blocks_map_has_a_colour_for_each_warp():
    picture = block_map(KERNELS.profile("rows of 16")[0], 64, ("x", "load"))
    cells = picture.axes[0].images[0].get_array()
    assert cells[:5, 0].tolist() == [1, 1, 2, 2, 0] and not cells[:, 16:].any()


def test_an_array_that_was_passed_twice_is_found_by_either_name():
    numbers = torch.zeros(8)
    result = profile(SHIFT, "shift", x=numbers, y=numbers, n=8)
    assert "one load" in repr(warp_requests(result, array="x"))
    assert "one store" in repr(warp_requests(result, array="y"))


def test_an_access_that_was_not_made_is_refused_with_those_that_were():
    with pytest.raises(ValueError, match="It has a global load of x, a global store of y"):
        warp_requests(KERNELS.profile("a stride of two")[0], "shared")


def test_a_memory_bound_kernel_lies_on_the_slope_and_is_called_an_estimate():
    picture = gpu_roofline({"update": KERNELS.profile("update")[0]})
    intensity, rate = picture.axes[0].lines[-1].get_xydata()[0]
    assert (intensity, rate) == pytest.approx((1 / 12, 0.32 / 12))
    assert "not a measurement" in repr(picture)
