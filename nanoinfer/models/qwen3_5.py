"""Qwen3.5's text model: a Qwen3 in which three layers of every four are Gated DeltaNets.

Those layers keep a state of fixed size (delta_net.py). The fourth is attention, which can still
look up any token exactly. It rotates only a part of each head, and gates its own result.
"""

from typing import Any

from torch import Tensor, nn

from nanoinfer.batch import Batch
from nanoinfer.cache.kv_cache import KVCache
from nanoinfer.kernels.backend import Backend
from nanoinfer.models.delta_net import GatedDeltaNet
from nanoinfer.models.layers import Linear, RMSNorm
from nanoinfer.models.llama import Block, Llama
from nanoinfer.models.masked_attention import MaskedAttention
from nanoinfer.models.qwen3_5_checkpoint import KNOWN_SETTINGS, Qwen35Config, read_qwen35


class GatedAttention(nn.Module):
    """out(sigmoid(gate) * attention), with a gate for each number of the result."""

    def __init__(self, config: Qwen35Config, layer: int, backend: Backend) -> None:
        super().__init__()
        self.kernels, self.head_dim = backend.kernels, config.head_dim
        self.heads = [config.n_head] * 2 + [config.n_kv_head] * 2  # of q, the gate, k and v
        width, head_dim = config.n_embd, config.head_dim
        self.qkv = Linear(width, sum(self.heads) * head_dim, backend, bias=config.qkv_bias)
        self.q_norm = RMSNorm(head_dim, config.rms_norm_eps, backend)
        self.k_norm = RMSNorm(head_dim, config.rms_norm_eps, backend)
        self.attend = MaskedAttention(layer, config.n_kv_head, head_dim, backend)
        self.out = Linear(config.n_head * head_dim, width, backend, bias=config.out_bias)

    def forward(
        self, x: Tensor, cos_sin: Tensor, batch: Batch, kv_cache: KVCache | None, residual: Tensor
    ) -> Tensor:
        heads = self.qkv(x).view(-1, sum(self.heads), self.head_dim)
        q, gate, k, v = heads.split_with_sizes(self.heads, dim=1)
        mixed = self.attend(self.q_norm(q), self.k_norm(k), v, batch, kv_cache, cos_sin)
        return self.out(self.kernels.gate(gate.flatten(1), "sigmoid", mixed.flatten(1)), residual)


class Qwen35(Llama):
    config: Qwen35Config
    known_settings = KNOWN_SETTINGS
    read = staticmethod(read_qwen35)

    def new_block(self, config: Any, layer: int, backend: Backend) -> Block:
        if layer not in config.recurrent_layers:
            return Block(config, layer, backend, attention=GatedAttention(config, layer, backend))
        net = GatedDeltaNet(config.n_embd, config.delta_net, config.rms_norm_eps, layer, backend)
        return Block(config, layer, backend, attention=net)
