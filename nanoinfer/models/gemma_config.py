"""A Gemma's sizes, layer by layer, and how a config.json says them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from nanoinfer.models import llama_config
from nanoinfer.models.known_settings import TEXT_ONLY
from nanoinfer.models.layer_types import (
    FULL,
    SLIDING,
    count_layers,
    full_in_every,
    read_layer_types,
    window_of,
)
from nanoinfer.models.llama_config import LlamaConfig, read_config, read_rope, refuse_unless
from nanoinfer.models.relatives import ScoreScalingRope, rope_settings, text_settings, with_rope
from nanoinfer.models.rope import rope_frequencies
from nanoinfer.validation import flag, one_of, real_number, whole_number

MODEL_TYPES = ["gemma3", "gemma3_text", "gemma4", "gemma4_text"]
# What a config.json means by leaving a setting out. The larger Gemma 3s leave out most of them.
DEFAULTS: dict[str, Any] = {
    **{"vocab_size": 262_208, "hidden_size": 2304, "intermediate_size": 9216, "head_dim": 256},
    **{"num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4},
    **{"max_position_embeddings": 131_072, "tie_word_embeddings": True, "sliding_window": 4096},
    **{"query_pre_attn_scalar": 256, "hidden_activation": "gelu_pytorch_tanh"},
    **{"sliding_window_pattern": 6, "rope_theta": 1e6, "rope_local_base_freq": 1e4},
}
GEMMA4_DEFAULTS: dict[str, Any] = {
    **{"vocab_size": 262_144, "num_hidden_layers": 30, "sliding_window": 512},
    **{"vocab_size_per_layer_input": 262_144, "hidden_size_per_layer_input": 256},
    **{"global_head_dim": 512, "num_kv_shared_layers": 0},
    **{"attention_k_eq_v": False, "use_double_wide_mlp": False},
    "rope_parameters": {FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25}},
}
SUPPORTED: dict[str, list[object]] = {
    "attn_logit_softcapping": [None],
    "use_bidirectional_attention": [False, "vision"],  # the second changes nothing for a text
    "enable_moe_block": [False],
}
ACTIVATIONS = {"gelu_pytorch_tanh": "gelu", "gelu_new": "gelu", "silu": "silu"}
KNOWN_SETTINGS = llama_config.KNOWN_SETTINGS | {
    *[*DEFAULTS, *GEMMA4_DEFAULTS, *SUPPORTED, "final_logit_softcapping", "cache_implementation"],
    *["per_layer_config", "num_global_key_value_heads", TEXT_ONLY],
    *["num_experts", "top_k_experts", "moe_intermediate_size", "expert_intermediate_size"],
}


@dataclass(frozen=True, kw_only=True)
class GemmaRope(ScoreScalingRope):
    head_dim: int
    moving_pairs: int  # the others have a speed of 0


@dataclass(frozen=True, kw_only=True)
class GemmaLayer:
    head_dim: int
    n_kv_head: int
    n_inner: int
    rope: GemmaRope
    window: int | None
    keys_are_values: bool = False  # one product makes both
    source: int | None = None  # the layer whose keys and values it reads, if it has none


@dataclass(frozen=True, kw_only=True)
class GemmaConfig(LlamaConfig):
    layers: tuple[GemmaLayer, ...]
    activation: str
    logit_cap: float  # 0 is none
    norms_values: bool = False  # Gemma 4 has this and the rest
    scales_layers: bool = False
    layer_input_width: int = 0
    layer_input_vocab_size: int = 0


def frequencies_of(rope: GemmaRope) -> Tensor:
    speeds = rope_frequencies(rope, rope.head_dim)
    speeds[rope.moving_pairs :] = 0
    return speeds


def read_gemma_config(given: Mapping[str, Any]) -> GemmaConfig:
    is_gemma4 = "4" in one_of("A Gemma's model_type", given.get("model_type"), MODEL_TYPES)
    settings = DEFAULTS | (GEMMA4_DEFAULTS if is_gemma4 else {}) | text_settings(given)
    refuse_unless(SUPPORTED, settings)
    others = {k: v for k, v in settings.items() if k not in ("sliding_window", "layer_types")}
    plain = read_config(with_rope(others, {}))
    interval = whole_number("sliding_window_pattern", settings["sliding_window_pattern"], 1)
    usual = full_in_every(interval, count_layers(plain.n_layer), SLIDING)
    types = read_layer_types(settings, [FULL, SLIDING], usual)
    cap = settings.get("final_logit_softcapping")
    config = GemmaConfig(
        **vars(plain),
        layers=(),
        activation=ACTIVATIONS[
            one_of("hidden_activation", settings["hidden_activation"], ACTIVATIONS)
        ],
        logit_cap=0 if cap is None else real_number("final_logit_softcapping", cap, 0, above=True),
    )
    if is_gemma4:
        return as_gemma4(config, settings, [*types[:-1], FULL])  # its last layer always is
    scalar = real_number("query_pre_attn_scalar", settings["query_pre_attn_scalar"], 0, above=True)
    sizes = config.head_dim, config.n_kv_head
    return replace(config, layers=tuple(read_layer(settings, t, *sizes, scalar) for t in types))


def read_layer(
    settings: Mapping[str, Any], kind: str, head_dim: int, n_kv_head: int, scalar: float
) -> GemmaLayer:
    """The layer's scores are divided by the root of `scalar`, and not by that of head_dim."""
    by_kind = settings.get("rope_parameters", {})
    if not isinstance(by_kind, Mapping) or not by_kind.keys() <= {FULL, SLIDING}:
        raise ValueError(
            f"A Gemma's rope_parameters has one set for {FULL}, and one for {SLIDING}."
        )
    own = {"rope_theta": settings["rope_theta" if kind == FULL else "rope_local_base_freq"]}
    own["rope_parameters"] = by_kind.get(kind) or {}
    own["rope_scaling"] = settings.get("rope_scaling", {}) if kind == FULL else {}
    given, share = rope_settings(own), 1.0
    if given.get("rope_type") == "proportional":
        share = real_number("partial_rotary_factor", given.pop("partial_rotary_factor", 1), 0, 1)
        given |= {"rope_type": "linear", "factor": given.get("factor", 1.0)}
    length = {"max_position_embeddings": settings["max_position_embeddings"]}
    rope = GemmaRope(
        **vars(read_rope(length | {"rope_parameters": given})),
        head_dim=head_dim,
        moving_pairs=int(share * head_dim // 2),
        score_factor=math.sqrt(head_dim / scalar),
    )
    window = window_of(settings) if kind == SLIDING else None
    inner = settings["intermediate_size"]
    return GemmaLayer(
        head_dim=head_dim, n_kv_head=n_kv_head, n_inner=inner, rope=rope, window=window
    )


def as_gemma4(config: GemmaConfig, settings: Mapping[str, Any], types: list[str]) -> GemmaConfig:
    for name in "attention_k_eq_v", "use_double_wide_mlp":
        flag(name, settings[name])
    shared = settings["num_kv_shared_layers"]
    first_shared = len(types) - whole_number("num_kv_shared_layers", shared, 0, len(types) - 1)
    last_of_its_kind = {kind: index for index, kind in enumerate(types[:first_shared])}
    layers: list[GemmaLayer] = []
    for index, kind in enumerate(types):
        sizes = heads_of_layer(config, settings, index, kind)
        layer = read_layer(settings, kind, sizes.head_dim, sizes.n_kv_head, scalar=1)
        layer = replace(layer, keys_are_values=settings["attention_k_eq_v"] and kind == FULL)
        if index >= first_shared:
            if kind not in last_of_its_kind or layers[last_of_its_kind[kind]] != layer:
                raise ValueError(
                    f"With num_kv_shared_layers={shared}, layer {index} has no earlier layer of "
                    "its kind and shape to share with. Check the config."
                )
            inner = layer.n_inner * (2 if settings["use_double_wide_mlp"] else 1)
            layer = replace(layer, source=last_of_its_kind[kind], n_inner=inner)
        layers.append(layer)

    width = whole_number("hidden_size_per_layer_input", settings["hidden_size_per_layer_input"], 0)
    rows = settings["vocab_size_per_layer_input"] if width else config.vocab_size
    return replace(
        config,
        layers=tuple(layers),
        norms_values=True,
        scales_layers=True,
        layer_input_width=width,
        layer_input_vocab_size=whole_number("vocab_size_per_layer_input", rows, config.vocab_size),
    )


def heads_of_layer(
    config: GemmaConfig, settings: Mapping[str, Any], index: int, kind: str
) -> LlamaConfig:
    """Newer files list the layers whose heads differ. Older ones describe all the full layers."""
    own = {"head_dim": settings["global_head_dim"]} if kind == FULL else {}
    if own and settings["attention_k_eq_v"] and "num_global_key_value_heads" in settings:
        own["num_key_value_heads"] = settings["num_global_key_value_heads"]
    if (listed := settings.get("per_layer_config")) is not None:
        if not isinstance(listed, Mapping):
            raise ValueError(
                f"per_layer_config must hold layers and their settings, not {listed!r}."
            )
        by_number = {int(key): value for key, value in listed.items() if str(key).isdecimal()}
        own = by_number.get(index, {})
    if not isinstance(own, Mapping) or not own.keys() <= {"head_dim", "num_key_value_heads"}:
        raise ValueError(
            f"per_layer_config has {own!r}, but only head_dim and num_key_value_heads may differ "
            "between layers."
        )
    n_kv_head = own.get("num_key_value_heads", config.n_kv_head)
    return replace(config, head_dim=own.get("head_dim", config.head_dim), n_kv_head=n_kv_head)
