"""HRM-Text: two stacks of layers, each of which is run several times for every token.

The low stack refines its state a few times, and then the high stack takes one step from that:

    high = the embeddings,  low = a fixed vector
    H_cycles times:     L_cycles times:  low = L(low + high)
                        and then         high = H(high + low)

Each pass through a layer has other inputs, so each has keys and values of its own. The model is
a prefix LM: a prompt's tokens all see each other, and an answer's tokens see only what is earlier.
"""

from torch import Tensor, nn

from nanoinfer.batch import Batch
from nanoinfer.cache.kv_cache import KVCache
from nanoinfer.kernels.backend import Backend
from nanoinfer.kernels.reference_masked import Mask
from nanoinfer.models.hrm_checkpoint import KNOWN_SETTINGS, HrmConfig, read_hrm
from nanoinfer.models.layers import Embedding, Linear, vector
from nanoinfer.models.llama import MLP
from nanoinfer.models.masked_attention import MaskedAttention
from nanoinfer.models.model import Model
from nanoinfer.models.rope import rope_frequencies
from nanoinfer.models.unscaled_norm import UnscaledNorm


class Layer(nn.Module):
    """The weights of one layer of a stack."""

    def __init__(self, config: HrmConfig, backend: Backend) -> None:
        super().__init__()
        width, heads_width = config.n_embd, config.n_head * config.head_dim
        self.gate_qkv = Linear(width, 4 * heads_width, backend, bias=config.qkv_bias)
        self.out = Linear(heads_width, width, backend, bias=config.out_bias)
        self.mlp = MLP(config, backend)


class Pass(nn.Module):
    """One use of a layer. It has a part of the cache, and no weights."""

    def __init__(self, config: HrmConfig, layer: Layer, index: int, backend: Backend) -> None:
        super().__init__()
        self.config, self.kernels = config, backend.kernels
        self.weights = (layer,)  # in a tuple, or torch would list them once for every pass
        self.norm = UnscaledNorm(config.n_embd, config.rms_norm_eps, backend)
        mask = Mask(bidirectional=config.prefix_lm)
        self.attend = MaskedAttention(index, config.n_head, config.head_dim, backend, mask)

    def forward(self, x: Tensor, cos_sin: Tensor, batch: Batch, kv_cache: KVCache | None) -> Tensor:
        (layer,), heads = self.weights, self.config.n_head
        projected = layer.gate_qkv(self.norm(x)).view(-1, 4 * heads, self.config.head_dim)
        gate, q, k, v = projected.split_with_sizes([heads] * 4, dim=1)
        mixed = self.attend(q, k, v, batch, kv_cache, cos_sin)
        x = layer.out(self.kernels.gate(gate.flatten(1), "sigmoid", mixed.flatten(1)), residual=x)
        return layer.mlp(self.norm(x), residual=x)


class HrmText(Model):
    """`blocks` has every pass, in order, and the config's `n_layer` counts those."""

    config: HrmConfig
    known_settings = KNOWN_SETTINGS
    read = staticmethod(read_hrm)

    def build(self, config: HrmConfig, backend: Backend) -> None:
        self.token_embedding = Embedding(config.vocab_size, config.n_embd, backend)
        self.first_low = vector(config.n_embd, backend)
        low, high = ([Layer(config, backend) for _ in range(config.stack_depth)] for _ in "LH")
        self.low, self.high = nn.ModuleList(low), nn.ModuleList(high)
        order = (low * config.low_cycles + high) * config.high_cycles
        self.blocks = nn.ModuleList(
            Pass(config, layer, i, backend) for i, layer in enumerate(order)
        )
        self.norm = UnscaledNorm(config.n_embd, config.rms_norm_eps, backend)
        frequencies = rope_frequencies(config.rope, config.head_dim)
        self.frequencies = nn.Buffer(frequencies.to(backend.device), persistent=False)
        self.head = self.token_embedding
        if not config.tie_word_embeddings:
            self.head = Embedding(config.vocab_size, config.n_embd, backend)

    def forward(self, batch: Batch, kv_cache: KVCache | None = None) -> Tensor:
        config, kernels, passes = self.config, self.backend.kernels, iter(self.blocks)
        cos_sin = kernels.rope_cos_sin(batch.positions, self.frequencies, config.rope.scale)

        def next_stack(high: Tensor, low: Tensor) -> Tensor:
            x = kernels.scale_and_add(high, 1, low)
            for _ in range(config.stack_depth):
                x = next(passes)(x, cos_sin, batch, kv_cache)
            return self.norm(x)

        high = kernels.scale_and_add(self.token_embedding(batch.token_ids), config.embedding_scale)
        low: Tensor = self.first_low
        for _ in range(config.high_cycles):
            for _ in range(config.low_cycles):
                low = next_stack(high, low)
            high = next_stack(high, low)
        return high
