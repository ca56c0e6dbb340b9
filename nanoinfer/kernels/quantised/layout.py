"""How a quantised matrix lies in memory. It is one tensor of bytes.

    | mean | spread | panel 0: block, block, ... | panel 1: block, block, ... | ...

A panel is a few neighbouring outputs, and has a block for each group of inputs:

    | inputs 0-3 of each output | inputs 4-7 of each output | ... | a float16 scale for each |

That is the order in which a dot product of four bytes reads them: see cpu/quantised/dot.h. With 4
bits, byte i holds the codes of inputs i and i + 16. Zeros fill up the last group and panel.

A GPU wants long aligned runs instead. Its layout is planar, with panels of one output:

    | mean | spread | the codes of output 0, of output 1, ... | the scales of output 0, ... |
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from nanoinfer.kernels.quantised.columns import mean_and_spread, standardise
from nanoinfer.kernels.quantised.groups import (
    GROUP,
    count_groups,
    into_groups,
    quantise,
    quantise_to_4_bits,
)

DTYPE_OF = {8: torch.int8, 4: torch.uint8}  # a tensor's dtype identifies its format
SLAB = 2**18  # the numbers that are worked on at once: few enough to stay in a CPU's cache


class Layout(NamedTuple):
    outputs: int
    inputs: int
    bits: int
    panel: int
    planar: bool = False

    @property
    def blocks(self) -> tuple[int, int, int]:
        """The panels, the blocks in a panel, and the bytes in a block."""
        block = self.panel * (GROUP * self.bits // 8 + 2)
        return math.ceil(self.outputs / self.panel), count_groups(self.inputs), block

    @property
    def header(self) -> int:
        """The bytes of the mean and the spread, which are float32."""
        return 2 * 4 * GROUP * count_groups(self.inputs)

    @property
    def slab_rows(self) -> int:
        """The rows in a slab. It does not depend on the panel, whose width divides GROUP."""
        return math.ceil(SLAB / self.inputs / GROUP) * GROUP

    @property
    def shape(self) -> tuple[int, int]:
        """The tensor's shape. Its rows mean nothing, but there are as many as there are inputs."""
        return self.inputs, math.ceil((self.header + math.prod(self.blocks)) / self.inputs)


def layout_of(weight: Tensor, outputs: int, panel: int, planar: bool = False) -> Layout:
    layout = Layout(outputs, len(weight), 8 if weight.dtype == DTYPE_OF[8] else 4, panel, planar)
    if weight.dtype != DTYPE_OF[layout.bits] or weight.shape != layout.shape:
        raise ValueError(
            f"A quantised matrix with {outputs} outputs cannot be {weight.dtype} of shape "
            f"{tuple(weight.shape)}. Make it with these kernels' empty_weight."
        )
    return layout


def parts_of(weight: Tensor, layout: Layout) -> tuple[Tensor, Tensor, Tensor]:
    """Return views of the mean and spread as [2, padded inputs], the codes' bytes as
    [panels, outputs in one, groups, steps, 4], and the scales as [panels, outputs in one, groups].
    """
    header, rest = weight.view(-1)[: layout.header], weight.view(-1)[layout.header :]
    blocks, scale_bytes = rest[: math.prod(layout.blocks)], 2 * layout.panel
    panels, groups, _ = layout.blocks
    if layout.planar:
        cut = -panels * groups * scale_bytes
        codes, scales = blocks[:cut].view(panels, groups, -1), blocks[cut:].view(panels, groups, -1)
    else:
        blocks = blocks.view(layout.blocks)
        codes, scales = blocks[..., :-scale_bytes], blocks[..., -scale_bytes:]
    codes, scales = codes.unflatten(-1, (-1, layout.panel, 4)), scales.view(torch.float16)
    return header.view(torch.float32).view(2, -1), codes.movedim(3, 1), scales.movedim(2, 1)


def write_matrix(weight: Tensor, layout: Layout, values: Tensor) -> None:
    """Quantise `values`, [outputs, inputs], a slab at a time: it is never copied whole.

    This is the definition. cpu/quantised/columns.c and codes.c write the same bytes, sooner.
    """
    _, stored_codes, stored_scales = parts_of(weight, layout)
    slabs, panels = values.split(layout.slab_rows), layout.slab_rows // layout.panel
    mean, spread = mean_and_spread(slabs)
    write_header(weight, layout, mean, spread)

    for i, slab in enumerate(slabs):
        rows = F.pad(standardise(slab, mean, spread), (0, 0, 0, -len(slab) % layout.panel))
        groups = into_groups(rows).contiguous()
        codes, scales = quantise(groups) if layout.bits == 8 else quantise_to_4_bits(groups)
        place = slice(i * panels, (i + 1) * panels)
        stored_codes[place] = pack(codes, layout.bits).view(-1, *stored_codes.shape[1:])
        stored_scales[place] = scales.view(-1, *stored_scales.shape[1:])


def write_header(weight: Tensor, layout: Layout, mean: Tensor, spread: Tensor) -> None:
    header = weight.view(-1)[: layout.header].view(torch.float32)
    header.copy_(into_groups(torch.stack([mean, spread])).flatten())


def read_rows(weight: Tensor, layout: Layout, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the mean, the spread, and these rows of the standardised matrix, all as floats."""
    header, codes, scales = parts_of(weight, layout)
    place = rows // layout.panel, rows % layout.panel
    standard = unpack(codes[place].flatten(-2), layout.bits) * scales[place][..., None].float()
    mean, spread = header[:, : layout.inputs]
    return mean, spread, standard.flatten(1)[:, : layout.inputs]


def pack(codes: Tensor, bits: int) -> Tensor:
    """Turn each group's codes into bytes. A 4-bit code is stored 8 higher, so it has no sign."""
    if bits == 8:
        return codes.to(torch.int8)
    low, high = (codes + 8).to(torch.uint8).chunk(2, dim=-1)
    return low | high << 4


def unpack(stored: Tensor, bits: int) -> Tensor:
    if bits == 8:
        return stored.float()
    return torch.cat([stored & 15, stored >> 4], dim=-1).float() - 8
