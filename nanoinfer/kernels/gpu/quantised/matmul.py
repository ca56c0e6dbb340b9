"""A quantised matrix times many vectors, on the tensor cores.

    scaled   [token][input]       float16
    out      [token][output]

The grid is (tiles of tokens, tiles of outputs). A program walks along the inputs, STEP groups at
a time. Codes become float16 in its registers, so the matrix never exists as floats in memory.
"""

import triton
import triton.language as tl

from nanoinfer.kernels.gpu.dependent_launch import wait_for_inputs
from nanoinfer.kernels.gpu.quantised.codes import GROUP, dequantise, load_codes


@triton.jit(do_not_specialize=["count"])
def quantised_matmul(
    scaled, offsets, codes, scales, out, count,
    OUTPUTS: tl.constexpr, GROUPS: tl.constexpr, BITS: tl.constexpr,
    TOKENS: tl.constexpr, ROWS: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    tokens = tl.program_id(0).to(tl.int64) * TOKENS + tl.arange(0, TOKENS)
    rows = tl.program_id(1).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    is_token, width = tokens < count, GROUPS * GROUP

    wait_for_inputs()
    sums = tl.zeros([ROWS, TOKENS], tl.float32)
    for first in range(0, GROUPS, STEP):
        groups, columns = first + tl.arange(0, STEP), tl.arange(0, STEP * GROUP) + first * GROUP
        stored, group_scales = load_codes(codes, scales, rows, groups, OUTPUTS, GROUPS, BITS)
        mask = (columns < width)[:, None] & is_token[None, :]
        vectors = tl.load(scaled + tokens[None, :] * width + columns[:, None], mask, 0.0)
        # The matrix is the left factor, as only that one can come straight from registers.
        sums = tl.dot(dequantise(stored, group_scales, BITS), vectors, sums)

    sums += tl.load(offsets + tokens, is_token)[None, :]
    mask = (rows < OUTPUTS)[:, None] & is_token[None, :]
    tl.store(out + tokens[None, :] * OUTPUTS + rows[:, None], sums, mask)
