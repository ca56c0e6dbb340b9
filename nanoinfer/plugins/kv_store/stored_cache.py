"""A prefix cache with a store behind it. To the scheduler, it just has more hits."""

import hashlib
from collections import Counter
from collections.abc import Hashable, Sequence

from nanoinfer.cache.kv_cache import KVCache
from nanoinfer.cache.prefix_cache import PrefixCache
from nanoinfer.plugins.kv_store.store import KVStore
from nanoinfer.plugins.kv_store.transfer import block_bytes, import_blocks


class StoredCache(PrefixCache):
    """`fingerprint` is a hash of all that determines a block's contents, apart from its text."""

    def __init__(
        self,
        total_blocks: int,
        kv_cache: KVCache,
        store: KVStore,
        fingerprint: bytes,
        totals: Counter[str],
    ) -> None:
        super().__init__(total_blocks, kv_cache.block_size)
        self.kv_cache, self.store = kv_cache, store
        self.fingerprint, self.totals = fingerprint, totals

    def key(self, block_hash: bytes) -> bytes:
        return hashlib.sha256(self.fingerprint + block_hash).digest()

    def match(self, token_ids: Sequence[int]) -> list[int]:
        """Load any missing blocks from the store, and then match as usual."""
        count = import_blocks(self, self.kv_cache, token_ids, self.load)
        self.totals["num_imported_tokens"] += count * self.block_size
        return super().match(token_ids)

    def load(self, block_hash: bytes) -> bytes | None:
        return self.store.load(self.key(block_hash))

    def commit(self, request_id: Hashable, token_ids: Sequence[int], start: int, end: int) -> None:
        """Save each block as it fills. Its bytes are copied now, since it may soon be reused."""
        super().commit(request_id, token_ids, start, end)
        filled = self.block_table[request_id][start // self.block_size : end // self.block_size]
        for block in reversed(filled):  # so a text's start counts as newer, and is evicted last
            block_hash = self.hash_of[block]
            is_duplicate = self.block_of[block_hash] != block
            if not (is_duplicate or self.store.is_down):
                self.store.save(self.key(block_hash), block_bytes(self.kv_cache, block))
