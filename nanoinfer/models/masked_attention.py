"""The attention layer for everything that attention.py leaves out.

That is a sliding window, a prompt that is read in both directions, keys and values that belong to
an earlier layer, RoPE on only a part of each head, and a cache of 8-bit numbers.
"""

from torch import Tensor, nn

from nanoinfer.batch import Batch
from nanoinfer.cache.hybrid_batch import HybridBatch, with_pages
from nanoinfer.cache.hybrid_cache import pools_of
from nanoinfer.cache.kv_cache import KVCache
from nanoinfer.kernels.backend import Backend
from nanoinfer.kernels.reference_masked import Mask, Pools, attention_under
from nanoinfer.models.attention import PagedAttention, check_one_text

CAUSAL = Mask()


class MaskedAttention(PagedAttention):
    """With `shared`, it stores nothing. `layer` is then the earlier one whose keys it reads."""

    def __init__(
        self,
        layer: int,
        n_kv_head: int,
        head_dim: int,
        backend: Backend,
        mask: Mask = CAUSAL,
        shared: bool = False,
    ) -> None:
        super().__init__(layer, n_kv_head, head_dim, backend)
        self.mask, self.shared = mask, shared

    def forward(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        batch: Batch,
        kv_cache: KVCache | None,
        cos_sin: Tensor | None = None,
    ) -> Tensor:
        """A shared layer is given the earlier layer's k and v. It needs them only with no cache."""
        if kv_cache is None:
            check_one_text(batch)
            return attention_under(self.mask, *self.without_a_cache(q, k, v, cos_sin)).contiguous()

        batch = with_pages(batch, kv_cache)
        if self.mask.window and isinstance(batch, HybridBatch):
            batch = batch.windowed
        pools = pools_of(kv_cache, self.layer)
        q = self.rotated(q, cos_sin) if self.shared else self.store(q, k, v, cos_sin, pools, batch)
        return self.kernels.masked_attention(q, pools, batch, self.mask)

    def store(
        self, q: Tensor, k: Tensor, v: Tensor, cos_sin: Tensor | None, pools: Pools, batch: Batch
    ) -> Tensor:
        """Write the rotated keys and the values, and return the rotated queries.

        The plain layer's single kernel for that can neither write codes nor rotate part of a head.
        """
        keys, values, scales = pools
        if scales is not None:
            self.kernels.write_int8_kv(self.rotated(k, cos_sin), v, pools, batch)
        elif cos_sin is not None and covers(cos_sin, q):
            return self.kernels.rope_and_write_kv(q, k, v, cos_sin, keys, values, batch)
        else:
            self.kernels.write_kv(self.rotated(k, cos_sin), v, keys, values, batch)
        return self.rotated(q, cos_sin)

    def rotated(self, x: Tensor, cos_sin: Tensor | None) -> Tensor:
        if cos_sin is None:
            return x
        return (self.kernels.rope if covers(cos_sin, x) else self.kernels.partial_rope)(x, cos_sin)

    def without_a_cache(
        self, q: Tensor, k: Tensor, v: Tensor, cos_sin: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        return super().without_a_cache(self.rotated(q, cos_sin), self.rotated(k, cos_sin), v, None)


def covers(cos_sin: Tensor, x: Tensor) -> bool:
    """Return whether there is an angle for every pair of a head."""
    return 2 * cos_sin.shape[-1] == x.shape[-1]


def use_masked_attention(model: nn.Module, backend: Backend) -> None:
    """Exchange each plain attention layer for one that can use a cache of 8-bit numbers."""
    for name, layer in list(model.named_modules()):
        if type(layer) is PagedAttention:
            model.set_submodule(name, MaskedAttention(layer.layer, *layer.cache_spec, backend))
