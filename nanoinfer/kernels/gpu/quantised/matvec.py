"""A quantised matrix times one vector: gpu/matvec.py, with a half or a quarter of the bytes."""

import triton
import triton.language as tl

from nanoinfer.kernels.gpu.dependent_launch import wait_for_inputs
from nanoinfer.kernels.gpu.quantised.codes import GROUP, dequantise, load_codes


@triton.jit
def quantised_matvec(
    scaled, offsets, codes, scales, out,
    OUTPUTS: tl.constexpr, GROUPS: tl.constexpr, BITS: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    groups, columns = tl.arange(0, COLUMNS // GROUP), tl.arange(0, COLUMNS)[None, :]
    stored, group_scales = load_codes(codes, scales, rows, groups, OUTPUTS, GROUPS, BITS)

    wait_for_inputs()
    vector = tl.load(scaled + columns, columns < GROUPS * GROUP, 0.0)
    tile = dequantise(stored, group_scales, BITS)
    y = tl.sum(tile.to(tl.float32) * vector.to(tl.float32), axis=1)
    tl.store(out + rows, y + tl.load(offsets), rows < OUTPUTS)
