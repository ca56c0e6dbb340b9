"""Attention over several segments, which are copied, read in place, or shared among threads."""

import pytest
import torch

from nanoinfer.kernels.cpu.attention_calls import SEGMENT
from nanoinfer.kernels.reference_masked import Mask
from tests.kernels.cpu.compare import assert_close, assert_same_bits
from tests.kernels.cpu.test_attention import Pools, text
from tests.kernels.long_context_cases import both_attentions

LENGTH = 2 * SEGMENT + 9
MASKS = [Mask(), Mask(window=SEGMENT + 5), Mask(window=7)]
DTYPES = pytest.mark.parametrize("dtype", [torch.float16, torch.int8], ids=str)


@DTYPES
@pytest.mark.parametrize("threads", [1, 5])
def test_queries_on_both_sides_of_a_boundary_match_torch(cpu, dtype, threads, set_threads):
    set_threads(threads)
    decode = [(SEGMENT - 1, 1), (SEGMENT, 1), (2 * SEGMENT - 2, 4), (3, 1)]
    prefill = [(SEGMENT - 20, 41), (LENGTH, 1)]
    for mask in MASKS:
        for requests in decode, prefill:
            assert_close(*both_attentions(cpu, requests, mask, (16, 1, 3, 16), dtype))


@DTYPES
def test_a_token_has_the_same_bits_however_its_segments_are_read(cpu, dtype, set_threads):
    for mask in MASKS:
        set_threads(1)
        whole, expected = both_attentions(cpu, [(0, LENGTH)], mask, (16, 1, 2, 16), dtype)
        assert_close(whole, expected)
        cases = (1, 16, 1), (1, 16, 2), (1, 48, 16), (1, 5, 3), (11, 512, 4), (30, 7, 2)
        for new, block_size, threads in cases:
            set_threads(threads)
            sizes = block_size, 1, 2, 16
            part, _ = both_attentions(cpu, [(LENGTH - new, new)], mask, sizes, dtype)
            assert_same_bits(part, whole[-new:])


def test_a_segment_with_far_higher_scores_takes_all_the_weight(cpu):
    for position in 3, SEGMENT + 3, LENGTH - 2:
        tokens = text(LENGTH, 16)
        tokens[position, 1] = 1000 * tokens[-1, 0]  # a key that matches the last query
        result = Pools(cpu, [tokens], 16, torch.float32).step((0, 0, LENGTH))
        assert_same_bits(result[-1], tokens[position, 2])


def test_a_nan_in_any_segments_keys_is_not_lost_in_the_merge(cpu):
    for position in 3, SEGMENT + 3, LENGTH - 2:
        tokens = text(LENGTH, 16)
        tokens[position, 1, :, 5] = torch.nan
        result = Pools(cpu, [tokens], 16, torch.float32).step((0, 0, LENGTH))
        assert result[position:].isnan().all() and result[:position].isfinite().all()
