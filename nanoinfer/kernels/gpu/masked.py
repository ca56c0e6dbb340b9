"""Paged attention with a window, with a prompt that is read both ways, or on 8-bit pools.

The grid and the layouts are those of attention.py, which is the one to read first. With a window,
the splits divide only what the program's rows can see:

    positions     0 .. 63 | 64 .. 127 | 128 .. 191 | 192 .. 200
                  (not read)   '- split 0 -'  '---- split 1 ----'

An 8-bit key has one scale, so that is applied to its score, and not to each of its numbers. In the
same way, a value's scale is applied to its weight.

A program finds its rows exactly as in attention.py. Those lines are repeated, so that the plain
kernel can be read from top to bottom.
"""

import triton
import triton.language as tl

from nanoinfer.kernels.gpu.attention import find_request, first_tile
from nanoinfer.kernels.gpu.dependent_launch import wait_for_inputs
from nanoinfer.kernels.gpu.online_softmax import LOWEST, dot


@triton.jit(do_not_specialize=["requests", "table_stride"])
def masked_attention(
    q, q_token_stride, q_head_stride, q_dim_stride,
    keys, key_block_stride, key_slot_stride, key_head_stride, key_dim_stride,
    values, value_block_stride, value_slot_stride, value_head_stride, value_dim_stride,
    block_tables, table_stride, query_start_loc, seq_lens, requests, scale, out, log_sums, scales,
    GROUP: tl.constexpr, HEAD_DIM: tl.constexpr, BLOCK_SIZE: tl.constexpr,
    ROWS: tl.constexpr, TILE: tl.constexpr, DIM: tl.constexpr,
    WINDOW: tl.constexpr, BIDIRECTIONAL: tl.constexpr, FACTORS: tl.constexpr,
):  # fmt: skip
    """No window is 0. `scales` is None, unless the pools have codes, to multiply as FACTORS."""
    tile, kv_head, split = tl.program_id(0), tl.program_id(1).to(tl.int64), tl.program_id(2)
    kv_heads, splits = tl.num_programs(1), tl.num_programs(2)
    request = find_request(query_start_loc, requests, tile, GROUP, ROWS)
    first_token = tl.load(query_start_loc + request)
    queries = (tl.load(query_start_loc + request + 1) - first_token).to(tl.int32)
    first_row = (tile - first_tile(query_start_loc, request, GROUP, ROWS)) * ROWS
    if first_row >= queries * GROUP:
        return
    rows, dims = first_row + tl.arange(0, ROWS), tl.arange(0, DIM)
    token, head = first_token + rows // GROUP, kv_head * GROUP + rows % GROUP
    is_row, in_head = rows < queries * GROUP, dims < HEAD_DIM

    # A row sees up to its `last_seen`. Together, the rows see from `begin` up to `end`.
    past = tl.load(seq_lens + request).to(tl.int32) - queries
    last_seen, begin = past + rows // GROUP, 0
    end = past + tl.minimum(queries, tl.cdiv(first_row + ROWS, GROUP))
    if BIDIRECTIONAL:
        last_seen, end = tl.where(past == 0, queries, last_seen), tl.where(past == 0, queries, end)
    if WINDOW:
        begin = tl.maximum(0, past + first_row // GROUP - WINDOW + 1)
    share = tl.cdiv(end - begin // TILE * TILE, splits * TILE) * TILE
    start = begin // TILE * TILE + split * share
    stop = tl.minimum(end, start + share)

    wait_for_inputs()
    q += (token * q_token_stride + head * q_head_stride)[:, None] + dims[None, :] * q_dim_stride
    our_q = tl.load(q, is_row[:, None] & in_head[None, :], 0.0)
    block_tables += request.to(tl.int64) * table_stride
    keys += kv_head * key_head_stride + dims[:, None] * key_dim_stride
    values += kv_head * value_head_stride + dims[None, :] * value_dim_stride
    top = tl.full([ROWS], LOWEST, tl.float32)
    total, mixed = tl.zeros([ROWS], tl.float32), tl.zeros([ROWS, DIM], tl.float32)
    for first in range(start, stop, TILE):
        positions = tl.multiple_of(first, TILE) + tl.arange(0, TILE)
        entries, offsets = positions // BLOCK_SIZE, positions % BLOCK_SIZE
        in_table = (entries >= begin // BLOCK_SIZE) & (entries < tl.cdiv(stop, BLOCK_SIZE))
        stored = (positions >= begin) & (positions < stop)
        blocks = tl.load(block_tables + entries, mask=in_table, other=0)
        key_at = blocks * key_block_stride + offsets * key_slot_stride
        k = tl.load(keys + key_at[None, :], in_head[:, None] & in_table[None, :], 0)
        value_at = blocks * value_block_stride + offsets * value_slot_stride
        v = tl.load(values + value_at[:, None], in_head[None, :] & stored[:, None], 0)

        key_scales, value_scales = scale, 1.0
        if scales is not None:
            scale_at = scales + (2 * blocks * kv_heads + kv_head) * BLOCK_SIZE + offsets
            key_scales = tl.load(scale_at, stored, 0.0)[None, :] * scale
            value_scales = tl.load(scale_at + kv_heads * BLOCK_SIZE, stored, 0.0)[None, :]
            k, v = k.to(FACTORS), v.to(FACTORS)
        visible = stored[None, :] & (positions[None, :] <= last_seen[:, None])
        if WINDOW:
            visible &= positions[None, :] > last_seen[:, None] - WINDOW
        scores = tl.where(visible, dot(our_q, k) * key_scales, float("-inf"))

        # This is softmax_step, except that the values' scales stay out of the total.
        new_top = tl.maximum(top, tl.max(scores, axis=1))
        shrink, weights = tl.exp(top - new_top), tl.exp(scores - new_top[:, None])
        top, total = new_top, total * shrink + tl.sum(weights, axis=1)
        mixed = mixed * shrink[:, None] + dot(weights * value_scales, v)

    total = tl.maximum(total, 1.0)  # this changes only the rows that saw nothing in this split
    out_at = (token * kv_heads * GROUP + head) * splits + split
    out += out_at[:, None] * HEAD_DIM + dims[None, :]
    tl.store(out, mixed / total[:, None], is_row[:, None] & in_head[None, :])
    tl.store(log_sums + out_at, top + tl.log(total), is_row)
