"""A batch whose tensors never move.

A captured graph holds addresses, not tensors. It sees a new batch only if that batch
is copied to the same addresses that were captured:

    step 1   Batch --copy--+
    step 2   Batch --copy--+-->  static buffers  <--addresses--  the graph
    step 3   Batch --copy--+
"""

from dataclasses import fields

from nanoinfer.batch import Batch


class StaticBatch:
    """Buffers for batches shaped like `example`, with block tables up to `table_width` wide."""

    def __init__(self, example: Batch, table_width: int) -> None:
        copies = {field.name: getattr(example, field.name).clone() for field in fields(example)}
        for name, narrow in copies.items():
            if narrow.dim() == 2:  # a table for each request
                copies[name] = narrow.new_zeros(len(narrow), table_width)
                copies[name][:, : narrow.shape[1]] = narrow
        self.batch = type(example)(**copies)

    def load(self, batch: Batch) -> None:
        """Make each tensor of `self.batch` hold what that of `batch` holds, without moving it.

        The shapes are equal, except that `batch.block_tables` may be narrower. What lies to the
        right of it in our tables is never read, and may stay as it is.
        """
        for field in fields(batch):
            source, buffer = getattr(batch, field.name), getattr(self.batch, field.name)
            if source.shape != buffer.shape:  # a slice takes longer to make than these copies do
                buffer = buffer[..., : source.shape[-1]]
            buffer.copy_(source)
