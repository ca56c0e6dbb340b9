"""The pictures show the numbers that they were given, and leave matplotlib as they found it."""

import io
import math

import matplotlib
import pytest
import torch
from PIL import Image

from nanoinfer.batch import slot_of
from nanoinfer.cache.block_allocator import BlockAllocator
from nanoinfer.learn.plots.attention import attention_map
from nanoinfer.learn.plots.blocks import BlockState, block_map, block_states, draw_blocks
from nanoinfer.learn.plots.diagrams import gpt_diagram, mask_diagram, passes_diagram
from nanoinfer.learn.plots.distribution import distribution
from nanoinfer.learn.plots.slabs import slab_map, strip_diagram
from nanoinfer.learn.plots.slots import pool_map, slot_diagram
from nanoinfer.learn.plots.style import BLUE, ORANGE, new_figure
from nanoinfer.learn.plots.timings import bars, lines

AWKWARD = [" $", "$^$", "\n", "鬱"]  # matplotlib takes dollars for mathematics, and lacks glyphs
LABELS = {"xlabel": "tokens", "ylabel": "ms", "title": "Time"}


def spell(ids):
    return AWKWARD[ids[0]]


def texts(axes):
    return [text.get_text() for text in axes.texts if text.get_text()]


PICTURES = {
    "attention": lambda: attention_map(AWKWARD, {"head": torch.eye(4)}),
    "distribution": lambda: distribution({"$1 or $^": torch.full((4,), 0.25)}, spell),
    "lines": lambda: lines([1, 8], {"a": [1, 2], "b": [3, 4]}, **LABELS, log_x=True, log_y=True),
    "one point": lambda: lines([5], {"a": [0]}, **LABELS),
    "bars": lambda: bars({"a": 1.0}, xlabel="ms", title="Time"),
    "blocks": lambda: block_map(BlockAllocator(20, 16), "Empty"),
    "gpt": lambda: gpt_diagram(12),
    "mask": lambda: mask_diagram(5, 2),
    "passes": lambda: passes_diagram(["a", "b"], ["c", "d"]),
    "slabs": lambda: slab_map([3, 9], [16, 16], "Slabs"),
    "strip": lambda: strip_diagram({"now": "aab."}),
    "slots": lambda: slot_diagram(list("abcde"), [1, 0], 4, 2),
    "pool": lambda: pool_map(torch.zeros(2, 4, 1, 1), "Pool"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", PICTURES)
def test_a_picture_is_a_small_png_and_changes_no_setting(name):
    settings = dict.copy(matplotlib.rcParams)
    png, size = PICTURES[name]()._repr_png_()
    image = Image.open(io.BytesIO(png))
    assert len(png) < 40_000 and image.width > size["width"]
    assert image.convert("L").getextrema()[0] < 100, "something was drawn"
    assert dict.copy(matplotlib.rcParams) == settings


def test_every_panel_of_a_distribution_has_the_first_ones_tokens_and_sums_to_one():
    before, after = torch.tensor([0.1, 0.6, 0.3, 0]), torch.tensor([0.5, 0, 0.25, 0.25])
    left, right = distribution({"before": before, "after": after}, str, top=2).axes
    assert [label.get_text() for label in left.get_yticklabels()] == ["[1]", "[2]", "all others"]
    assert [bar.get_width() for bar in right.patches] == [0, 0.25, 0.75]
    assert texts(right) == ["0", "25.0%", "75.0%"]


def test_an_attention_map_greys_out_the_future_only_if_it_is_really_hidden():
    weights = torch.tensor([[1, 0, 0], [0, 0.5, 0.5], [0, 0, 1]])
    shown = attention_map(list("abc"), {"leaky": weights}).axes[0].images[0].get_array()
    assert shown.tolist() == [[1, None, None], [0, 0.5, 0.5], [0, 0, 1]]


def test_a_block_map_shows_who_holds_each_block_and_which_positions():
    allocator = BlockAllocator(3, 2)
    allocator.block_table, allocator.num_tokens = {"a": [2, 0]}, {"a": 3}
    shown = texts(block_map(allocator).axes[0])
    assert shown == ["2", "block 0: a", "block 1: free", "0", "1", "block 2: a"]


def test_a_block_in_two_tables_has_two_owners():
    blocks = block_states({"a": [0, 1], "b": [0]}, {"a": 5, "b": 4}, BlockAllocator(3, 4))
    assert [(block.owners, block.filled) for block in blocks] == [
        (("a", "b"), 4),
        (("a",), 1),
        ((), 0),
    ]


def test_shared_and_cached_blocks_are_told_apart_by_more_than_colour():
    _, [axes] = new_figure()
    blocks = [BlockState(("a", "b"), 16), BlockState(cached=True), BlockState()]
    draw_blocks(axes, blocks, 16, {"a": BLUE, "b": ORANGE})
    assert texts(axes) == ["block 0: a,b", "block 1: cached", "block 2: free"]
    assert sum(bool(patch.get_hatch()) for patch in axes.patches) == 1


def test_the_slot_diagram_agrees_with_the_engine():
    words, table = list("abcdefghij"), [1, 3, 0]
    shown = texts(slot_diagram(words, table, 4, 4).axes[0])
    cache = shown[shown.index("entry 2 says: block 0") :]  # each word, and then its slot's number
    slots = [int(cache[cache.index(word) + 1]) for word in words]
    assert slots == [slot_of(position, table, 4) for position in range(len(words))]


def test_a_pool_map_marks_the_slots_that_were_never_written():
    pool = torch.tensor([100, math.nan]).view(1, 2, 1, 1)
    assert texts(pool_map(pool, "Pool").axes[0]) == ["100", "0", "block 0", "?", "1"]
