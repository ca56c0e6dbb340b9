"""How a Llama's checkpoint names its weights, and how they become ours.

Matrices that read the same input are stacked, so that one product does the work of several:

    q_proj, k_proj, v_proj  ->  attention.qkv          gate_proj, up_proj  ->  mlp.gate_up
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor

from nanoinfer.models.checkpoint import Checkpoint, StoredAs, full_name, siblings, stack, tie_head
from nanoinfer.models.llama_config import LlamaConfig, read_config

# Each of our layers, and the checkpoint's layers that it is stacked from.
PARTS = {
    "token_embedding": ["embed_tokens"],
    "attention_norm": ["input_layernorm"],
    "attention.qkv": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "attention.q_norm": ["self_attn.q_norm"],
    "attention.k_norm": ["self_attn.k_norm"],
    "attention.out": ["self_attn.o_proj"],
    "mlp_norm": ["post_attention_layernorm"],
    "mlp.gate_up": ["mlp.gate_proj", "mlp.up_proj"],
    "mlp.down": ["mlp.down_proj"],
    "final_norm": ["norm"],
    "head": ["lm_head"],
}
OUR_NAMES = {theirs: ours for ours, parts in PARTS.items() for theirs in parts}
WEIGHT_NAME = re.compile(r"(?:layers\.(\d+)\.)?(.+)\.(\w+)")


def read_llama(
    checkpoint: Checkpoint, settings: Mapping[str, Any] | None = None, prefix: str = "model."
) -> tuple[LlamaConfig, Iterator[tuple[str, Tensor]]]:
    """Return a checkpoint's sizes, and its tensors under our names, read one at a time.

    For a Llama inside a larger model, pass its part of the config, and the prefix of its names.
    """
    config = read_config(checkpoint.config if settings is None else settings)
    stored_as = find_weights(checkpoint, prefix)
    if config.tie_word_embeddings and not tie_head(checkpoint, stored_as):
        config = replace(config, tie_word_embeddings=False)
    return config, ((ours, stack(checkpoint, names)) for ours, names in stored_as.items())


def find_weights(checkpoint: Checkpoint, prefix: str) -> StoredAs:
    """Return each of our names, with the checkpoint's names for its parts, in order."""
    stored_as: StoredAs = {}
    for name in checkpoint.names:
        match = WEIGHT_NAME.fullmatch(name.removeprefix(prefix))
        if not match or match[3] == "inv_freq":  # old checkpoints store RoPE's speeds
            continue
        layer, part, kind = match.groups()
        if part not in OUR_NAMES:
            if layer:
                raise ValueError(f"The checkpoint has {name}, which is no part of a Llama's layer.")
            continue  # such as an image encoder, or a second head for training
        ours = OUR_NAMES[part]
        stored_as[full_name(layer, ours, kind)] = siblings(checkpoint, name, part, PARTS[ours])
    return stored_as
