"""IBM's Granite, with or without experts: a Llama with four constant factors.

Its config.json names them:

    embedding_multiplier    scales the token vectors
    attention_multiplier    scales the attention scores, in the place of 1 / sqrt(head_dim)
    residual_multiplier     scales what each attention and each MLP adds to the stream
    logits_scaling          divides the logits
"""

import math
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from nanoinfer.batch import Batch
from nanoinfer.cache.kv_cache import KVCache
from nanoinfer.kernels.backend import Backend
from nanoinfer.models.checkpoint import Checkpoint
from nanoinfer.models.experts import MixtureOfExperts
from nanoinfer.models.experts_checkpoint import (
    EXPERT_SETTINGS,
    ExpertsConfig,
    mixtral_experts,
    read_with_experts,
)
from nanoinfer.models.llama import Block, Llama
from nanoinfer.models.llama_checkpoint import read_llama
from nanoinfer.models.llama_config import KNOWN_SETTINGS, LlamaConfig, without_nulls
from nanoinfer.models.model import NamedTensors
from nanoinfer.models.relatives import ScoreScalingRope
from nanoinfer.validation import one_of, real_number

MODEL_TYPES = "granite", "granitemoe"
FACTORS = "embedding_multiplier", "attention_multiplier", "residual_multiplier", "logits_scaling"


@dataclass(frozen=True, kw_only=True)
class GraniteConfig(LlamaConfig):
    embedding_multiplier: float
    attention_multiplier: float
    residual_multiplier: float
    logits_scaling: float
    experts: ExpertsConfig | None = None


class GraniteBlock(Block):
    def __init__(self, config: GraniteConfig, layer: int, backend: Backend) -> None:
        experts = config.experts
        mixture = MixtureOfExperts(config.n_embd, experts, backend) if experts else None
        super().__init__(config, layer, backend, mixture)
        self.kernels, self.factor = backend.kernels, config.residual_multiplier

    def forward(self, x: Tensor, cos_sin: Tensor, batch: Batch, kv_cache: KVCache | None) -> Tensor:
        learned = self.attention(self.attention_norm(x), cos_sin, batch, kv_cache, residual=None)
        x = self.kernels.scale_and_add(learned, self.factor, x)
        return self.kernels.scale_and_add(self.mlp(self.mlp_norm(x), residual=None), self.factor, x)


class Granite(Llama):
    config: GraniteConfig
    known_settings = KNOWN_SETTINGS | EXPERT_SETTINGS | {*FACTORS}

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> tuple[GraniteConfig, NamedTensors]:
        one_of("A Granite's model_type", checkpoint.config.get("model_type"), MODEL_TYPES)
        settings, experts = without_nulls(checkpoint.config), None
        factors: dict[str, Any] = {
            name: real_number(name, settings.get(name, 1.0), 0, above=True) for name in FACTORS
        }
        if settings.get("model_type") == "granitemoe":
            experts = mixtral_experts(settings)
            config, weights = read_with_experts(checkpoint, settings, experts.count)
        else:
            config, weights = read_llama(checkpoint)
        score_factor = factors["attention_multiplier"] * math.sqrt(config.head_dim)
        rope = ScoreScalingRope(**vars(config.rope), score_factor=score_factor)
        config = replace(config, rope=rope)
        return GraniteConfig(**vars(config), **factors, experts=experts), weights

    def new_block(self, config: Any, layer: int, backend: Backend) -> Block:
        return GraniteBlock(config, layer, backend)

    def embed(self, batch: Batch) -> Tensor:
        vectors = super().embed(batch)
        return self.backend.kernels.scale_and_add(vectors, self.config.embedding_multiplier)

    def logits(self, hidden: Tensor) -> Tensor:
        return super().logits(hidden).div_(self.config.logits_scaling)
