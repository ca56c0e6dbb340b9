"""The part of a quantised product that needs no codes: see kernels/quantised/columns.py.

    x @ weight.T  =  x @ mean  +  (x * spread) @ standard.T
                     '-offset-'   '--scaled--'

`scaled` is float16, for the tensor cores. The C kernels round it to 8 bits, which would gain
nothing here. A program takes one row of x, and fills up its last group with zeros.
"""

import triton
import triton.language as tl

from nanoinfer.kernels.gpu.dependent_launch import wait_for_inputs


@triton.jit
def scale_inputs(
    x, header, scaled, offsets, INPUTS: tl.constexpr, WIDTH: tl.constexpr, COLUMNS: tl.constexpr
):
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, COLUMNS)
    mean = tl.load(header + columns, columns < WIDTH, 0.0)
    spread = tl.load(header + WIDTH + columns, columns < WIDTH, 0.0)

    wait_for_inputs()
    inputs = tl.load(x + row * INPUTS + columns, columns < INPUTS, 0.0).to(tl.float32)
    tl.store(scaled + row * WIDTH + columns, inputs * spread, columns < WIDTH)
    tl.store(offsets + row, tl.sum(inputs * mean, axis=0))
