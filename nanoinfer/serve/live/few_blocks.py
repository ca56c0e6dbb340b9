"""Making the cache look small for a while, so that a few short requests are preempted.

A request id that belongs to no request holds all the other blocks:

    blocks      |....|....|....|HELD|HELD|HELD|HELD|HELD|
                 --- usable ---

The scheduler does not know of the limit. It relies on every request fitting in the cache alone, so
`restore_if_needed` must run before each step. All of this runs on the engine's thread.
"""

from nanoinfer.cache.hybrid_allocator import HybridAllocator
from nanoinfer.cache.prefix_cache import PrefixCache
from nanoinfer.engine.engine import Engine

HELD, SET_ASIDE = "held back", "set aside"


def limit_blocks(usable: int, engine: Engine) -> None:
    """Hold back all but `usable` of the blocks."""
    allocator = engine.scheduler.allocator
    if isinstance(allocator, HybridAllocator):
        raise ValueError(
            "This model keeps windows or states beside its blocks, and those cannot be held back. "
            "Try a model with full attention, such as GPT-2 or SmolLM2."
        )
    if engine.groups:
        raise ValueError("The blocks can be limited only while no request runs. Try again soon.")
    restore_blocks(engine)
    if (count := allocator.total_blocks - usable) > 0:
        # The usable blocks are set aside first, so they are those that would be used next anyway.
        allocator.start(SET_ASIDE, [], usable * allocator.block_size)
        # The cached blocks are held as if a prompt had matched them, so they keep their contents.
        allocator.start(HELD, list(reversed(allocator.cached)), count * allocator.block_size)
        allocator.free(SET_ASIDE)


def restore_blocks(engine: Engine) -> None:
    allocator = engine.scheduler.allocator
    if HELD in allocator.block_table:
        allocator.free(HELD)
        allocator.free_blocks.sort(reverse=True)  # the lowest is handed out next, as at the start


def restore_if_needed(engine: Engine) -> None:
    """End the limit if there is more than one HTTP request, or one that does not fit in it."""
    allocator, groups = engine.scheduler.allocator, engine.groups.values()
    if HELD not in allocator.block_table:
        return
    usable = allocator.total_blocks - len(allocator.block_table[HELD])
    longest = max((len(group.prompt_ids) + group.max_tokens for group in groups), default=0)
    response_ids = {group.name.rpartition("-")[0] for group in groups}
    if len(response_ids) > 1 or allocator.blocks_for(longest) > usable:
        restore_blocks(engine)


def usable_blocks(allocator: PrefixCache) -> list[int] | None:
    """Return the blocks that are not held back, or None if there is no limit."""
    if HELD not in allocator.block_table:
        return None
    in_use = {block for id, table in allocator.block_table.items() if id != HELD for block in table}
    return sorted({*allocator.free_blocks, *allocator.cached, *in_use})
