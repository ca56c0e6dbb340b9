"""SwiGLU: the first half of each row gates the second.

    x     [row][gate0 gate1 ... up0 up1 ...]
    out   [row][column] = silu(gate) * up

The grid is (rows, stretches of COLUMNS), so that even one row makes work for several programs.
"""

import triton
import triton.language as tl

from nanoinfer.kernels.gpu.dependent_launch import wait_for_inputs


@triton.jit
def swiglu(x, out, WIDTH: tl.constexpr, COLUMNS: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    gate_at, mask = x + row * 2 * WIDTH + columns, columns < WIDTH
    wait_for_inputs()
    gate, up = tl.load(gate_at, mask).to(tl.float32), tl.load(gate_at + WIDTH, mask).to(tl.float32)
    tl.store(out + row * WIDTH + columns, gate / (1 + tl.exp(-gate)) * up, mask)
