"""The text models of Gemma 3 and Gemma 4.

Most layers see only a sliding window, and every few layers one sees the whole text. Each kind has
a RoPE of its own. Unlike a Llama, a block also norms what it adds to the stream, and its MLP
gates with GELU.

Gemma 4 adds three things:

    wider heads         in the layers that see the whole text, which may also use keys as values
    shared caches       its last layers have no keys or values, and read an earlier layer's
    per-layer inputs    a second, small embedding of each token for each layer
"""

import torch
from torch import Tensor, nn

from nanoinfer.batch import Batch
from nanoinfer.cache.kv_cache import KVCache
from nanoinfer.kernels.backend import Backend
from nanoinfer.kernels.reference_masked import Mask
from nanoinfer.models.gemma_checkpoint import read_gemma
from nanoinfer.models.gemma_config import KNOWN_SETTINGS, GemmaConfig, GemmaLayer, frequencies_of
from nanoinfer.models.layers import Embedding, Linear, RMSNorm, vector
from nanoinfer.models.masked_attention import MaskedAttention
from nanoinfer.models.model import Model
from nanoinfer.models.unscaled_norm import UnscaledNorm

NewKV = dict[int, tuple[Tensor, Tensor]]  # this pass's keys and values, of the layers that share


class Attention(nn.Module):
    def __init__(self, config: GemmaConfig, layer: int, backend: Backend) -> None:
        super().__init__()
        own, eps, bias = config.layers[layer], config.rms_norm_eps, config.qkv_bias
        self.source, self.head_dim = own.source, own.head_dim
        self.lends = any(other.source == layer for other in config.layers)
        self.heads = [config.n_head]  # of q, and of k and v if the layer makes them
        self.q_norm = RMSNorm(own.head_dim, eps, backend)
        if own.source is None:
            self.heads += [own.n_kv_head] * (1 if own.keys_are_values else 2)
            self.k_norm = RMSNorm(own.head_dim, eps, backend)
            self.v_norm = UnscaledNorm(own.head_dim, eps, backend) if config.norms_values else None
        self.qkv = Linear(config.n_embd, sum(self.heads) * own.head_dim, backend, bias=bias)
        cache, shared = (layer, False) if own.source is None else (own.source, True)
        sizes = own.n_kv_head, own.head_dim
        self.attend = MaskedAttention(cache, *sizes, backend, Mask(own.window), shared)
        self.out = Linear(config.n_head * own.head_dim, config.n_embd, backend, bias=bias)

    def forward(
        self, x: Tensor, cos_sin: Tensor, batch: Batch, kv_cache: KVCache | None, new_kv: NewKV
    ) -> Tensor:
        qkv = self.qkv(x).view(-1, sum(self.heads), self.head_dim)
        q, *own = qkv.split_with_sizes(self.heads, dim=1)
        if self.source is None:
            k, v = self.k_norm(own[0]), self.v_norm(own[-1]) if self.v_norm else own[-1]
            if self.lends:
                new_kv[self.attend.layer] = k, v
        else:
            k, v = new_kv[self.source]
        return self.out(self.attend(self.q_norm(q), k, v, batch, kv_cache, cos_sin).flatten(1))


class MLP(nn.Module):
    """down(gelu(gate(x)) * up(x))"""

    def __init__(self, width: int, own: GemmaLayer, function: str, backend: Backend) -> None:
        super().__init__()
        self.kernels, self.function, self.halves = backend.kernels, function, [own.n_inner] * 2
        self.gate_up = Linear(width, 2 * own.n_inner, backend, bias=False)
        self.down = Linear(own.n_inner, width, backend, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.gate_up(x).split_with_sizes(self.halves, dim=1)
        return self.down(self.kernels.gate(gate, self.function, up))


class Block(nn.Module):
    def __init__(self, config: GemmaConfig, layer: int, backend: Backend) -> None:
        super().__init__()
        self.kernels, self.function = backend.kernels, config.activation
        width, eps = config.n_embd, config.rms_norm_eps
        self.attention_norm = RMSNorm(width, eps, backend)
        self.attention = Attention(config, layer, backend)
        self.after_attention_norm = RMSNorm(width, eps, backend)
        self.mlp_norm = RMSNorm(width, eps, backend)
        self.mlp = MLP(width, config.layers[layer], config.activation, backend)
        self.after_mlp_norm = RMSNorm(width, eps, backend)
        if config.layer_input_width:
            self.input_gate = Linear(width, config.layer_input_width, backend, bias=False)
            self.input_out = Linear(config.layer_input_width, width, backend, bias=False)
            self.after_input_norm = RMSNorm(width, eps, backend)
        self.scale = vector(width, backend) if config.scales_layers else None

    def forward(
        self,
        x: Tensor,
        cos_sin: Tensor,
        batch: Batch,
        kv_cache: KVCache | None,
        new_kv: NewKV,
        layer_input: Tensor | None,
    ) -> Tensor:
        kernels = self.kernels
        learned = self.attention(self.attention_norm(x), cos_sin, batch, kv_cache, new_kv)
        x = kernels.scale_and_add(self.after_attention_norm(learned), 1, x)
        x = kernels.scale_and_add(self.after_mlp_norm(self.mlp(self.mlp_norm(x))), 1, x)
        if layer_input is not None:
            gated = kernels.gate(self.input_gate(x), self.function, layer_input)
            x = kernels.scale_and_add(self.after_input_norm(self.input_out(gated)), 1, x)
        return x if self.scale is None else kernels.gate(x, "identity", self.scale)


class LayerInputs(nn.Module):
    """Gives each layer a small vector for each token: from a table, plus from its embedding."""

    def __init__(self, config: GemmaConfig, backend: Backend) -> None:
        super().__init__()
        self.kernels, self.shape = backend.kernels, (-1, config.n_layer, config.layer_input_width)
        widths = config.n_layer * config.layer_input_width
        self.table = Embedding(config.layer_input_vocab_size, widths, backend)
        self.project = Linear(config.n_embd, widths, backend, bias=False)
        self.norm = RMSNorm(config.layer_input_width, config.rms_norm_eps, backend)

    def forward(self, x: Tensor, token_ids: Tensor) -> tuple[Tensor, ...]:
        scale_and_add = self.kernels.scale_and_add
        projected = scale_and_add(self.project(x), x.shape[1] ** -0.5)
        projected = self.norm(projected.view(self.shape)).flatten(1)
        both = scale_and_add(self.table(token_ids), self.shape[2] ** 0.5, projected)
        return scale_and_add(both, 2**-0.5).view(self.shape).unbind(1)


class Gemma(Model):
    config: GemmaConfig
    known_settings = KNOWN_SETTINGS
    read = staticmethod(read_gemma)

    def build(self, config: GemmaConfig, backend: Backend) -> None:
        self.token_embedding = Embedding(config.vocab_size, config.n_embd, backend)
        self.layer_inputs = LayerInputs(config, backend) if config.layer_input_width else None
        self.blocks = nn.ModuleList(Block(config, i, backend) for i in range(config.n_layer))
        self.final_norm = RMSNorm(config.n_embd, config.rms_norm_eps, backend)
        self.head = self.token_embedding
        if not config.tie_word_embeddings:
            self.head = Embedding(config.vocab_size, config.n_embd, backend)
        ropes = dict.fromkeys(layer.rope for layer in config.layers)
        self.frequencies = {rope: frequencies_of(rope).to(backend.device) for rope in ropes}
        if config.logit_cap:
            size, device = (config.vocab_size,), backend.device
            self.cap = torch.full(size, config.logit_cap, dtype=torch.float32, device=device)

    def forward(self, batch: Batch, kv_cache: KVCache | None = None) -> Tensor:
        config, kernels = self.config, self.backend.kernels
        cos_sins = {
            rope: kernels.rope_cos_sin(batch.positions, frequencies, rope.scale)
            for rope, frequencies in self.frequencies.items()
        }
        x = kernels.scale_and_add(self.token_embedding(batch.token_ids), config.n_embd**0.5)
        inputs = [None] * config.n_layer
        if self.layer_inputs:
            inputs = self.layer_inputs(x, batch.token_ids)
        new_kv: NewKV = {}
        for block, layer, layer_input in zip(self.blocks, config.layers, inputs, strict=True):
            x = block(x, cos_sins[layer.rope], batch, kv_cache, new_kv, layer_input)
        return self.final_norm(x)

    def logits(self, hidden: Tensor) -> Tensor:
        """cap * tanh(logit / cap) keeps every logit below the cap. Small ones hardly change."""
        logits, cap = super().logits(hidden), self.config.logit_cap
        return self.backend.kernels.gate(logits.div_(cap), "tanh", self.cap) if cap else logits
