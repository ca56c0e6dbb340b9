"""What must be true before C sees a pointer.

C trusts every address and index that it is given. A wrong one would not raise: it would crash
Python, or quietly overwrite another request's keys. So tensors become addresses only here.
"""

import math
import struct
from itertools import chain

import torch
from torch import Tensor

from nanoinfer.batch import Batch
from nanoinfer.kernels.fast_paths import SamplingMetadata

DTYPE_CODES = {torch.float32: 0, torch.bfloat16: 1, torch.float16: 2}  # as in storage.h
NULL = 0
DRAW = struct.Struct("qqQddd")  # a SamplingMetadata, as sample.c declares it
MOST_IN_A_LIST = 1000  # Python checks this many indices in the time that torch takes to start


def sizes(name: str, tensor: Tensor, dimensions: int) -> tuple[int, ...]:
    """Return the shape of a tensor, if it has this many dimensions."""
    if len(shape := tensor.shape) != dimensions:
        raise ValueError(
            f"The C kernels need {name} with {dimensions} dimensions, not shape {tuple(shape)}."
        )
    return shape


def address(
    name: str,
    tensor: Tensor,
    shape: tuple[int, ...],
    dtype: torch.dtype = torch.float32,
    strides: tuple[int, ...] | None = None,
) -> int:
    """Return where a tensor starts, if it has this shape, dtype and strides (by default, dense)."""
    if tensor.shape == shape and tensor.dtype is dtype and tensor.is_cpu:
        if strides is None:
            if tensor.is_contiguous():
                return tensor.data_ptr()
        elif tensor.stride() == strides or _same_layout(tensor, strides):
            return tensor.data_ptr()
    raise ValueError(
        f"The C kernels need {name} on the CPU as {dtype}, with shape {tuple(shape)} and "
        f"{f'strides {strides}' if strides else 'no gaps'}. It is on {tensor.device} as "
        f"{tensor.dtype}, with shape {tuple(tensor.shape)} and strides {tensor.stride()}."
    )


def heads_at(name: str, tensor: Tensor, shape: tuple[int, int, int]) -> int:
    """Return where [tokens, heads, head_dim] starts. Between tokens there may be a gap."""
    sizes(name, tensor, 3)
    return address(name, tensor, shape, strides=(tensor.stride(0), shape[2], 1))


def rows_at(name: str, tensor: Tensor, shape: tuple[int, ...]) -> int:
    """Return where [rows, width] starts. Between rows there may be a gap."""
    sizes(name, tensor, 2)
    return address(name, tensor, shape, strides=(tensor.stride(0), 1))


def row_or_rows(name: str, tensor: Tensor, shape: tuple[int, ...]) -> tuple[int, int]:
    """Return where [rows, width] starts, and its stride. That is 0 for a [width] that all share."""
    if tensor.dim() == 1:
        return address(name, tensor, shape[1:]), 0
    return rows_at(name, tensor, shape), tensor.stride(0)


def buffer_address(buffer: bytearray) -> int:
    """Return where some bytes start. They must be kept, and not resized, while C uses them."""
    return torch.frombuffer(buffer, dtype=torch.uint8).data_ptr() if buffer else NULL


def _same_layout(tensor: Tensor, strides: tuple[int, ...]) -> bool:
    """The stride of a dimension of size 1 is never used, and torch may report any value."""
    dimensions = zip(tensor.shape, tensor.stride(), strides, strict=True)
    return all(size == 1 or actual == wanted for size, actual, wanted in dimensions)


def dtype_code(tensor: Tensor) -> int:
    """Return C's number for the format that a weight or a cache is stored in."""
    if tensor.dtype not in DTYPE_CODES:
        raise ValueError(f"The C kernels store float32, bfloat16 or float16, not {tensor.dtype}.")
    return DTYPE_CODES[tensor.dtype]


def pool_addresses(keys: Tensor, values: Tensor) -> tuple[int, int]:
    """Return where a layer's two pools start, if they are laid out as KVCache lays them out."""
    _, size, heads, dim = shape = keys.shape
    page = size * dim
    return (
        address("keys", keys, shape, keys.dtype, (heads * page, 1, page, size)),
        address("values", values, shape, keys.dtype, (heads * page, dim, page, 1)),
    )


def batch_addresses(batch: Batch) -> tuple[int, int, int, int]:
    """Return where slot_mapping, block_tables, query_start_loc and seq_lens start."""
    requests, width = sizes("block_tables", batch.block_tables, 2)
    return (
        address("slot_mapping", batch.slot_mapping, (len(batch.token_ids),), torch.int64),
        address("block_tables", batch.block_tables, (requests, width), torch.int64),
        address("query_start_loc", batch.query_start_loc, (requests + 1,), torch.int64),
        address("seq_lens", batch.seq_lens, (requests,), torch.int64),
    )


def draw_bytes(draw: SamplingMetadata, rows: int, vocab_size: int) -> bytes:
    """Return sampling metadata as C reads it, if it is valid for logits of this shape."""
    row, top_k, noise_key, temperature, top_p, min_p = draw
    if 0 <= row < rows and 0 <= temperature < math.inf and top_p > 0 and 0 <= min_p <= 1:
        try:
            return DRAW.pack(row, min(top_k, vocab_size), noise_key, temperature, top_p, min_p)
        except struct.error:  # a fraction for a whole number, or a key past 64 bits
            pass
    raise ValueError(f"{draw} is not valid for sampling from {rows} rows of logits.")


def check_indices(name: str, indices: Tensor, limit: int) -> None:
    """Raise unless each of `indices`, a row or a table, is at least 0 and below `limit`."""
    if indices.numel() > MOST_IN_A_LIST:
        numbers = [int(extreme) for extreme in indices.aminmax()]
    else:
        numbers = indices.tolist() if indices.dim() == 1 else [*chain(*indices.tolist())]
    lowest, highest = (min(numbers), max(numbers)) if numbers else (0, -1)
    if lowest < 0 or highest >= limit:
        worst = lowest if lowest < 0 else highest
        raise ValueError(f"{name} must be from 0 to {limit - 1}, but one is {worst}.")


def check_batch(batch: Batch, total_blocks: int, block_size: int) -> None:
    """Raise unless everything that the batch points to lies inside a cache of this size."""
    check_indices("slots", batch.slot_mapping, total_blocks * block_size)
    check_indices("blocks", batch.block_tables, total_blocks)
    check_indices("seq_lens", batch.seq_lens, batch.block_tables.shape[1] * block_size + 1)

    starts, lengths = batch.query_start_loc.tolist(), batch.seq_lens.tolist()
    fit = all(0 < starts[i + 1] - starts[i] <= length for i, length in enumerate(lengths))
    if not (fit and starts[0] == 0 and starts[-1] == batch.token_ids.shape[0]):
        raise ValueError(
            f"query_start_loc {starts} must rise from 0 to the batch's {len(batch.token_ids)} "
            f"tokens, and give no request more than its entry in seq_lens {lengths}."
        )
