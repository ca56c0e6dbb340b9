"""Attention over a paged cache, which is how one token looks at another.

A model makes the queries, keys and values. This layer says what it keeps in the cache, writes that,
and reads it. Every family uses it, or its subclass in masked_attention.py.
"""

from torch import Tensor, nn

from nanoinfer.batch import Batch
from nanoinfer.cache.kv_cache import KVCache, KVCacheSpec
from nanoinfer.kernels.backend import Backend
from nanoinfer.kernels.reference import causal_attention


class PagedAttention(nn.Module):
    """Writes one layer's new keys and values to their slots, and attends to all that are stored."""

    def __init__(self, layer: int, n_kv_head: int, head_dim: int, backend: Backend) -> None:
        super().__init__()
        self.kernels, self.layer = backend.kernels, layer
        self.cache_spec = KVCacheSpec(n_kv_head, head_dim)

    def forward(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        batch: Batch,
        kv_cache: KVCache | None,
        cos_sin: Tensor | None = None,
    ) -> Tensor:
        """Return what each token learns from its past, as [tokens, heads, head_dim] like q."""
        if kv_cache is None:
            check_one_text(batch)
            return causal_attention(*self.without_a_cache(q, k, v, cos_sin)).contiguous()

        keys, values = kv_cache.keys[self.layer], kv_cache.values[self.layer]
        if cos_sin is None:
            self.kernels.write_kv(k, v, keys, values, batch)
        else:  # Llama rotates its queries and keys by their position
            q = self.kernels.rope_and_write_kv(q, k, v, cos_sin, keys, values, batch)
        if q.shape[1] > k.shape[1]:  # Llama's heads share their keys and values
            return self.kernels.grouped_attention(q, keys, values, batch)
        return self.kernels.attention(q, keys, values, batch)

    def without_a_cache(
        self, q: Tensor, k: Tensor, v: Tensor, cos_sin: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return q, k and v as `causal_attention` takes them: rotated, with equally many heads."""
        if cos_sin is not None:
            q, k = self.kernels.rope(q, cos_sin), self.kernels.rope(k, cos_sin)
        group = q.shape[1] // k.shape[1]
        return q, k.repeat_interleave(group, dim=1), v.repeat_interleave(group, dim=1)


def check_one_text(batch: Batch) -> None:
    """With no cache, a token can see only the tokens of this very pass."""
    if batch.seq_lens.tolist() != [len(batch.token_ids)]:
        raise ValueError("With no cache, a batch must be one whole text. Use Batch.of.")
