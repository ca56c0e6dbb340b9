"""The C kernels that write to the paged cache and attend to it, called from Python."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from nanoinfer.batch import Batch
from nanoinfer.kernels.cpu.checks import (
    NULL,
    address,
    batch_addresses,
    check_batch,
    dtype_code,
    heads_at,
    pool_addresses,
    sizes,
)
from nanoinfer.kernels.cpu.launcher import Launcher
from nanoinfer.kernels.cpu.memory import empty
from nanoinfer.kernels.reference_masked import Mask, Pools, check_mask

SEGMENT, RUN = 256, 16  # as in segment.h
PARTIALS_PER_THREAD, STORED_ROWS_PER_THREAD = 392, 32  # as in attention.c
INT8 = 4  # as in storage.h


def scales_address(pools: Pools) -> int:
    blocks, block_size, heads, _ = pools.keys.shape
    if pools.scales is None or pools.keys.dtype != torch.int8:
        raise ValueError("Pools have scales if they are of int8, and otherwise none.")
    return address("scales", pools.scales, (blocks, 2, heads, block_size))


def attention_scratch(head_dim: int, longest: int) -> list[Tensor]:
    """Return the scratch memory that attention.c describes, for texts of up to `longest` tokens."""
    threads, padded = torch.get_num_threads(), math.ceil(head_dim / RUN) * RUN
    return [
        empty(threads, 2 * SEGMENT * padded),
        empty(threads, PARTIALS_PER_THREAD, 2 + padded),
        empty(threads * STORED_ROWS_PER_THREAD, math.ceil(longest / SEGMENT), 2 + padded),
    ]


class CpuAttentionOperations:
    """A part of `CpuKernels`."""

    launcher: Launcher
    launch: Callable[..., None]
    narrow_attention = False  # whether to multiply in bfloat16 over a cache of bfloat16

    def _checked(self, batch: Batch, blocks: int, block_size: int) -> tuple[int, ...]:
        """Return a batch's addresses. Every layer calls this, but only the first checks."""
        if (blocks, block_size) not in batch.memo:
            addresses = batch_addresses(batch)
            self.launcher.check(check_batch, batch, blocks, block_size)
            batch.memo[blocks, block_size] = addresses
        return batch.memo[blocks, block_size]

    def write_kv(self, k: Tensor, v: Tensor, keys: Tensor, values: Tensor, batch: Batch) -> None:
        blocks, block_size, heads, head_dim = sizes("keys", keys, 4)
        tokens, (slot_mapping, *_) = len(batch.token_ids), self._checked(batch, blocks, block_size)
        self.launch(
            "write_kv",
            heads_at("k", k, (tokens, heads, head_dim)),
            heads_at("v", v, (tokens, heads, head_dim)),
            *pool_addresses(keys, values),
            slot_mapping,
            *(tokens, k.stride(0), v.stride(0), heads, head_dim, block_size, dtype_code(keys)),
        )

    def write_int8_kv(self, k: Tensor, v: Tensor, pools: Pools, batch: Batch) -> None:
        blocks, block_size, heads, head_dim = sizes("keys", pools.keys, 4)
        tokens, (slot_mapping, *_) = len(batch.token_ids), self._checked(batch, blocks, block_size)
        self.launch(
            "write_int8_kv",
            heads_at("k", k, (tokens, heads, head_dim)),
            heads_at("v", v, (tokens, heads, head_dim)),
            *pool_addresses(pools.keys, pools.values),
            *(scales_address(pools), slot_mapping),
            *(tokens, k.stride(0), v.stride(0), heads, head_dim, block_size),
        )

    def attention(self, q: Tensor, keys: Tensor, values: Tensor, batch: Batch) -> Tensor:
        return self.masked_attention(q, Pools(keys, values), batch, Mask())

    def grouped_attention(self, q: Tensor, keys: Tensor, values: Tensor, batch: Batch) -> Tensor:
        return self.attention(q, keys, values, batch)  # attention.c knows about groups

    def masked_attention(self, q: Tensor, pools: Pools, batch: Batch, mask: Mask) -> Tensor:
        keys, values, scales = pools
        blocks, block_size, kv_heads, head_dim = sizes("keys", keys, 4)
        _, heads, _ = sizes("q", q, 3)
        if not 0 < kv_heads <= heads or heads % kv_heads:
            raise ValueError(f"The {heads} heads of q cannot share {kv_heads} key heads equally.")
        check_mask(mask)
        _, *tables_starts_and_lengths = self._checked(batch, blocks, block_size)
        requests, table_width = batch.block_tables.shape
        tokens = len(batch.token_ids)
        shape = tokens, heads, head_dim
        out, scratch = empty(*shape), attention_scratch(head_dim, table_width * block_size)
        is_narrow = self.narrow_attention and keys.dtype == torch.bfloat16 and head_dim % 2 == 0
        self.launch(
            "packed_bf16_attention" if is_narrow else "attention",
            heads_at("q", q, shape),
            *pool_addresses(keys, values),
            NULL if scales is None else scales_address(pools),
            *tables_starts_and_lengths,
            *(tensor.data_ptr() for tensor in (out, *scratch)),
            *(requests, tokens, q.stride(0), heads, kv_heads, head_dim),
            *(block_size, table_width, dtype_code(keys) if scales is None else INT8),
            *(mask.window or 0, mask.bidirectional),
        )
        return out
