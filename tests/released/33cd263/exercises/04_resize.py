# nanoinfer exercise resize, format 1
# Give a request exactly the blocks that it needs. Your code stands in for BlockAllocator.resize.
# Test it with: python -m nanoinfer.learn check resize

from collections.abc import Hashable

from nanoinfer.cache.block_allocator import OutOfBlocksError


def resize(self, request_id: Hashable, num_tokens: int) -> None:
    """Give a request, new or known, exactly the blocks that `num_tokens` tokens need.

    That is `self.blocks_for(num_tokens)` of them. The list `self.block_table[request_id]`
    grows or shrinks at its end, through `self.take_block()` and `self.release_block(block)`,
    and `self.num_tokens[request_id]` records the new length. If `self.num_free_blocks` is too
    few, raise OutOfBlocksError and change nothing.
    """
    table = self.block_table.get(request_id, [])
    wanted = self.blocks_for(num_tokens)
    if wanted - len(table) > self.num_free_blocks:
        raise OutOfBlocksError(
            f"Request {request_id!r} needs {wanted - len(table)} more blocks of "
            f"{self.block_size} tokens, but {self.num_free_blocks} are free. "
            "Let another request finish, or raise total_blocks."
        )
    while len(table) < wanted:
        table.append(self.take_block())
    while len(table) > wanted:
        self.release_block(table.pop())
    self.block_table[request_id] = table
    self.num_tokens[request_id] = num_tokens
