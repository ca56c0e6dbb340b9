"""The engine's state and its running totals, as a handful of numbers."""

from collections import Counter
from dataclasses import dataclass

from nanoinfer.cache.hybrid_allocator import HybridAllocator
from nanoinfer.engine.scheduler import Scheduler


@dataclass(frozen=True, kw_only=True)
class Stats:
    """What `LLM.stats()` returns."""

    block_size: int
    num_blocks: int
    num_free_blocks: int  # that no request holds, the cached ones included
    num_cached_blocks: int  # that no request holds, but that a later prompt may find
    num_running: int
    num_waiting: int

    # Since the engine was made:
    num_steps: int = 0
    num_preemptions: int = 0
    num_computed_tokens: int = 0  # that went through the model
    num_cached_tokens: int = 0  # of prompts, that were found in the prefix cache
    num_imported_tokens: int = 0  # whose blocks came from a KV store or another engine
    num_generated_tokens: int = 0
    num_drafts: int = 0
    num_draft_tokens: int = 0  # in all of those drafts
    num_accepted_tokens: int = 0  # of those: each saved its request a step

    @property
    def acceptance_rate(self) -> float | None:
        """The share of the draft tokens that were accepted, or None if there were none."""
        return self.num_accepted_tokens / self.num_draft_tokens if self.num_draft_tokens else None


def take_stats(scheduler: Scheduler, totals: Counter[str]) -> Stats:
    allocator = scheduler.allocator
    total, free, cached = allocator.total_blocks, allocator.num_free_blocks, len(allocator.cached)
    if isinstance(allocator, HybridAllocator) and allocator.has_only_windows:
        allocator.sweep()
        (pages,) = allocator.pools  # no layer keeps anything in the blocks, so count the pages
        total, cached = pages.capacity, len(pages.cached)
        free = total - len(pages.in_use)
    return Stats(
        block_size=allocator.block_size,
        num_blocks=total,
        num_free_blocks=free,
        num_cached_blocks=cached,
        num_running=len(scheduler.running),
        num_waiting=len(scheduler.waiting),
        **totals,
    )
