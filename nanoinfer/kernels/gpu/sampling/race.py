"""The first launch: a Gumbel-max race within each tile of the vocabulary.

    logits    [row][token]
    draws     [draw][row, temperature, key_high, key_low, top_k, top_p, min_p]      float64
    tiles     [draw][top, total, best, winner][tile]

The grid is (draws, tiles), so that even one row keeps the GPU busy. A program sees only its own
tile, so it measures scores from that tile's top, as the online softmax does.
"""

import triton
import triton.language as tl

from nanoinfer.kernels.gpu.sampling.noise import gumbel_noise

SETTINGS = tl.constexpr(7)  # of a draw
LOWEST = tl.constexpr(-3.4e38)  # the top of a tile whose tokens are all forbidden


@triton.jit
def read_draw(logits, row_stride, draws):
    """Return this program's row of logits, whether it is greedy, its temperature and its key."""
    draw = draws + tl.program_id(0) * SETTINGS
    row, temperature = tl.load(draw).to(tl.int64), tl.load(draw + 1).to(tl.float32)
    key_high, key_low = tl.load(draw + 2).to(tl.uint32), tl.load(draw + 3).to(tl.uint32)
    greedy = temperature == 0
    return logits + row * row_stride, greedy, tl.where(greedy, 1.0, temperature), key_high, key_low


@triton.jit
def race_tiles(logits, row_stride, draws, tiles, VOCAB: tl.constexpr, TILE: tl.constexpr):
    row, greedy, temperature, key_high, key_low = read_draw(logits, row_stride, draws)
    tile, count = tl.program_id(1), tl.num_programs(1)
    ids = tile * TILE + tl.arange(0, TILE)
    x = tl.load(row + ids, ids < VOCAB, float("-inf"))
    x = tl.where(x == x, x, float("inf"))  # tl.max would overlook a NaN, which spoils its row

    top = tl.maximum(tl.max(x, axis=0), LOWEST)
    scores = (x - top) / temperature
    total = tl.sum(tl.exp(scores), axis=0)
    if not greedy:
        scores += gumbel_noise(key_high, key_low, ids)
    best, winner = tl.max(scores, axis=0, return_indices=True)  # the first, in a tie

    tiles += tl.program_id(0) * 4 * count + tile
    tl.store(tiles, top)
    tl.store(tiles + count, total)
    tl.store(tiles + 2 * count, best)
    tl.store(tiles + 3 * count, winner.to(tl.float32))  # its place in the tile, which is exact
