"""How long a step would take on GPUs that we do not have: chapter 9's roofline, for a Llama.

Nothing here was measured. The limits are those of the data sheet, reduced to a share that we
assume a good kernel reaches. A replica's GPUs count as one large GPU, as if every matrix
multiplication were split evenly among them, with no communication.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from nanoinfer.bench.roofline import Cost, Limits, least_seconds
from nanoinfer.models.llama_config import LlamaConfig

ITEM_BYTES = 2  # weights, keys and values are all in 16 bits
USABLE_MEMORY = 0.9  # the rest is for activations

Chunks = Sequence[tuple[int, int]]  # for each request: (tokens cached, tokens to compute)


class GPU(NamedTuple):
    operations_a_second: float
    bytes_a_second: float
    memory: float  # in bytes


H100 = GPU(989e12, 3.35e12, 80e9)  # the SXM version, on dense matrices of 16 bits
LLAMA_3_70B = LlamaConfig(
    vocab_size=128_256,
    n_positions=8192,
    n_embd=8192,
    n_inner=28_672,
    n_layer=80,
    n_head=64,
    n_kv_head=8,
    head_dim=128,
)


@dataclass(frozen=True, kw_only=True)
class Costs:
    """What one replica can hold, and how long it takes to compute and to send."""

    model: LlamaConfig
    gpu: GPU
    num_gpus: int
    share_of_arithmetic: float = 0.5
    share_of_bandwidth: float = 0.7
    network_bytes_a_second: float = 50e9  # 400 gigabits

    def __post_init__(self) -> None:
        for name in "share_of_arithmetic", "share_of_bandwidth", "network_bytes_a_second":
            if not getattr(self, name) > 0:
                raise ValueError(f"{name} must be above 0, not {getattr(self, name)}.")
        if self.cache_tokens < 1:
            raise ValueError(
                f"The weights take {self.weight_bytes / 1e9:.0f} GB, which leaves no room for a "
                f"cache on {self.num_gpus} x {self.gpu.memory / 1e9:.0f} GB. Raise num_gpus."
            )

    @cached_property
    def limits(self) -> Limits:
        return Limits(
            self.num_gpus * self.gpu.operations_a_second * self.share_of_arithmetic,
            self.num_gpus * self.gpu.bytes_a_second * self.share_of_bandwidth,
        )

    @cached_property
    def attention_weights(self) -> int:
        """The numbers in attention's matrices, over all the layers: Q and out, and K and V."""
        model = self.model
        return 2 * model.n_layer * model.n_embd * (model.n_head + model.n_kv_head) * model.head_dim

    @cached_property
    def mlp_weights(self) -> int:
        """The numbers in the three matrices of one MLP, over all the layers."""
        return 3 * self.model.n_layer * self.model.n_embd * self.model.n_inner

    @cached_property
    def layer_weights(self) -> int:
        return self.attention_weights + self.mlp_weights

    @property
    def head_weights(self) -> int:
        return self.model.n_embd * self.model.vocab_size

    @property
    def weight_bytes(self) -> int:
        tables = 1 if self.model.tie_word_embeddings else 2  # the tokens' table, and the head
        return ITEM_BYTES * (self.layer_weights + tables * self.head_weights)

    @property
    def kv_bytes_per_token(self) -> int:
        return 2 * self.model.n_layer * self.model.n_kv_head * self.model.head_dim * ITEM_BYTES

    @property
    def cache_tokens(self) -> int:
        spare = self.num_gpus * self.gpu.memory * USABLE_MEMORY - self.weight_bytes
        return int(spare // self.kv_bytes_per_token)

    def products(self, rows: int, logit_rows: int) -> Cost:
        """Return the cost of the matrix multiplications. Only `logit_rows` go through the head."""
        operations = 2 * (rows * self.layer_weights + logit_rows * self.head_weights)
        return Cost(operations, ITEM_BYTES * (self.layer_weights + self.head_weights))

    def attention(self, chunks: Chunks) -> Cost:
        """Every query head does arithmetic, but only the kv heads are read."""
        pairs = sum(count * start + count * (count + 1) // 2 for start, count in chunks)
        widths = self.model.n_layer * self.model.n_head * self.model.head_dim
        return Cost(4 * pairs * widths, sum(map(sum, chunks)) * self.kv_bytes_per_token)

    def step_seconds(self, chunks: Chunks) -> float:
        """The matrix multiplications and attention run one after the other, so their times add."""
        products = self.products(count_rows(chunks), len(chunks))
        return sum(least_seconds(cost, self.limits) for cost in (products, self.attention(chunks)))

    def transfer_seconds(self, num_tokens: int) -> float:
        return num_tokens * self.kv_bytes_per_token / self.network_bytes_a_second


def count_rows(chunks: Chunks) -> int:
    return sum(count for _, count in chunks)
