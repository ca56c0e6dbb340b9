import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from nanoinfer.plugins.images.tiles import cut_into_tiles
from nanoinfer.plugins.images.tiling import Tiling
from tests.plugins.images.photos import noise

TILING = Tiling(tile_size=16, longest_edge=64)


def test_a_wide_picture_becomes_a_grid_and_an_overview():
    picture = noise(48, 32)
    tiles = cut_into_tiles(picture, Tiling(tile_size=16, longest_edge=48))
    assert (tiles.rows, tiles.columns, len(tiles.pixels)) == (2, 3, 7)
    assert np.array_equal(tiles.pixels[5], np.array(picture)[16:, 32:])


@settings(max_examples=150)
@given(st.integers(1, 200), st.integers(1, 200), st.integers(1, 100), st.booleans())
@example(200, 1, 64, True)
@example(1, 200, 64, True)
@example(33, 33, 17, True)
def test_the_tiles_are_those_of_transformers(width, height, edge, split):
    from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil

    picture, options = noise(width, height), {"size": {"longest_edge": edge}}
    options["do_image_splitting"] = split
    processor = Idefics3ImageProcessorPil(max_image_size={"longest_edge": 16}, **options)
    theirs = processor([picture], do_rescale=False, do_normalize=False, return_row_col_info=True)
    ours = cut_into_tiles(picture, TILING.with_options(options))
    assert ([[ours.rows]], [[ours.columns]]) == (theirs["rows"], theirs["cols"])
    assert np.array_equal(torch.stack(ours.pixels).permute(0, 3, 1, 2), theirs["pixel_values"][0])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (False, "must be a dict"),
        ({"do_image_spliting": False}, "Did you mean do_image_splitting"),
        ({"do_image_splitting": "False"}, "True or False"),
        ({"size": 512}, "longest_edge"),
        ({"size": {"width": 512, "height": 512}}, "longest_edge"),
        ({"size": {"longest_edge": 0}}, "from 1 to 4096"),
        ({"size": {"longest_edge": 10**6}}, "from 1 to 4096"),
    ],
)
def test_a_bad_option_is_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        TILING.with_options(options)
