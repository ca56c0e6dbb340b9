"""What one forward pass sees.

The new tokens of every request lie end to end in one flat row, with no padding. Most layers
treat each token alone and never notice. Only attention needs to know where a request starts, and
where its earlier tokens are stored. With blocks of 4:

                       request A, a new prompt   request B, its sixth token
    token_ids          a0  a1  a2                b5
    positions           0   1   2                 5
    slot_mapping       12  13  14                 9
    block_tables       [3]                       [7, 2]
    query_start_loc     0                         3        4
    seq_lens            3                         6
    logit_rows                  2                 3

A position is a token's place in its own text. A slot is its place in the cache.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

CPU = torch.device("cpu")


class Chunk(NamedTuple):
    """One request's share of a forward pass."""

    token_ids: Sequence[int]  # the tokens to compute now
    start: int  # the position of the first of them; every token before it is in the cache
    block_table: Sequence[int]
    num_logits: int = 1  # how many of the last tokens need logits


@dataclass(frozen=True)
class Batch:
    """The inputs of one forward pass, as int64 tensors."""

    token_ids: Tensor  # [tokens]
    positions: Tensor  # [tokens]
    slot_mapping: Tensor  # [tokens] where each token's key and value are written
    block_tables: Tensor  # [requests, longest table] short tables are filled up with 0
    query_start_loc: Tensor  # [requests + 1] request i owns rows [i] up to [i + 1]
    seq_lens: Tensor  # [requests] the tokens that each request has, these included
    logit_rows: Tensor  # [logits] the rows whose next token is wanted

    @staticmethod
    def of(token_ids: Sequence[int], device: torch.device | str = "cpu") -> "Batch":
        """One whole text, with logits for every token: the input of a model with no cache."""
        count = len(token_ids)
        return build_batch([Chunk(token_ids, 0, [0], num_logits=count)], count, device)

    @cached_property
    def memo(self) -> dict[Any, Any]:
        """Room for a back end to keep what it worked out from this batch in an earlier layer."""
        return {}


def slot_of(position: int, block_table: Sequence[int], block_size: int) -> int:
    """Return the cache slot that holds the token at `position`.

    Block b owns the `block_size` slots that start at b * block_size. A request's blocks need not
    be neighbours. With blocks of 4 and the table [7, 2]:

        position   0  1  2  3 | 4  5
        slot      28 29 30 31 | 8  9
    """
    index, offset = divmod(position, block_size)
    return block_table[index] * block_size + offset


def build_batch(
    chunks: Sequence[Chunk], block_size: int, device: torch.device | str = "cpu"
) -> Batch:
    """Lay the chunks end to end, in order, as the inputs of one forward pass.

    The class Batch describes each field, and `int_tensor` makes one from a list. `logit_rows` has
    the last `num_logits` rows of each chunk. The chunks themselves are left as they are.
    """
    token_ids: list[int] = []
    positions: list[int] = []
    slot_mapping: list[int] = []
    logit_rows: list[int] = []
    query_start_loc, seq_lens = [0], []
    for chunk in chunks:
        span = range(chunk.start, chunk.start + len(chunk.token_ids))
        token_ids += chunk.token_ids
        positions += span
        slot_mapping += [slot_of(position, chunk.block_table, block_size) for position in span]
        logit_rows += range(len(token_ids) - chunk.num_logits, len(token_ids))
        query_start_loc.append(len(token_ids))
        seq_lens.append(span.stop)

    longest = max(len(chunk.block_table) for chunk in chunks)
    tables = [[*chunk.block_table] + [0] * (longest - len(chunk.block_table)) for chunk in chunks]
    fields = token_ids, positions, slot_mapping, tables, query_start_loc, seq_lens, logit_rows
    return Batch(*[int_tensor(field, device) for field in fields])


def int_tensor(
    numbers: Sequence[int] | Sequence[Sequence[int]], device: torch.device | str
) -> Tensor:
    """Return a list, or a list of equally long lists, as an int64 tensor on `device`."""
    return to_device(np.array(numbers, dtype=np.int64), device)  # beats torch.tensor


def to_device(array: NDArray[Any], device: torch.device | str) -> Tensor:
    """A plain copy to a GPU waits for all that is queued there. One from pinned memory queues."""
    tensor = torch.from_numpy(array)
    if device == CPU:
        return tensor
    if str(device).startswith("cuda"):
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
