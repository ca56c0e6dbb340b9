"""GPT-2's sizes, and how its checkpoints name things: OpenAI's, transformers' and nanoGPT's."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

import torch
from torch import Tensor

from nanoinfer.kernels.reference import Activation
from nanoinfer.models.checkpoint import Checkpoint, StoredAs, full_name, tie_head
from nanoinfer.models.known_settings import refuse_other_tasks
from nanoinfer.validation import one_of, real_number, whole_number

# GPT-2 approximates GELU with a tanh, which goes by three names. nanoGPT computes it exactly.
ACTIVATIONS: dict[str, Activation] = {
    "gelu_new": "gelu",
    "gelu_pytorch_tanh": "gelu",
    "gelu_fast": "gelu",
    "gelu": "exact_gelu",
}


@dataclass(frozen=True, kw_only=True)
class GPTConfig:
    """The sizes of a GPT-2, named as in its config.json. The defaults are the smallest one's."""

    vocab_size: int = 50257
    n_positions: int = 1024  # the longest text
    n_embd: int = 768  # the width of a token's vector
    n_layer: int = 12
    n_head: int = 12
    n_inner: int | None = None  # the width inside the MLP; None is 4 * n_embd
    activation_function: str = "gelu_new"
    layer_norm_epsilon: float = 1e-5
    tie_word_embeddings: bool = True  # whether the token table is also the output head

    def __post_init__(self) -> None:
        for name in "vocab_size", "n_positions", "n_embd", "n_layer", "n_head":
            whole_number(name, getattr(self, name), 1)
        if self.n_inner is not None:
            whole_number("n_inner", self.n_inner, 1)
        one_of("activation_function", self.activation_function, ACTIVATIONS)
        real_number("layer_norm_epsilon", self.layer_norm_epsilon, 0)
        if self.n_embd % self.n_head:
            raise ValueError(f"n_embd ({self.n_embd}) must divide by n_head ({self.n_head}).")

    @property
    def n_kv_head(self) -> int:
        return self.n_head  # every head has keys and values of its own

    @property
    def head_dim(self) -> int:
        return self.n_embd // self.n_head

    @property
    def activation(self) -> Activation:
        return ACTIVATIONS[self.activation_function]


# Settings that change the arithmetic, and the values that our model computes.
SUPPORTED: dict[str, list[object]] = {
    "model_type": ["gpt2"],
    "scale_attn_weights": [True],
    "scale_attn_by_inverse_layer_idx": [False],
    "add_cross_attention": [False],
}
KNOWN_SETTINGS = frozenset(
    [
        *(field.name for field in fields(GPTConfig)),
        *SUPPORTED,
        *["n_ctx", "n_special", "predict_special_tokens", "reorder_and_upcast_attn"],  # no effect
        *["block_size", "bias"],  # nanoGPT's
    ]
)
OUR_NAMES = {
    "wte": "token_embedding",
    "wpe": "position_embedding",
    "ln_1": "attention_norm",
    "attn.c_attn": "attention.qkv",
    "attn.c_proj": "attention.out",
    "ln_2": "mlp_norm",
    "mlp.c_fc": "mlp.up",
    "mlp.c_proj": "mlp.down",
    "ln_f": "final_norm",
    "lm_head": "head",
}
WEIGHT_NAME = re.compile(r"(?:model\.)?(?:transformer\.)?(?:h\.(\d+)\.)?(.+)\.(weight|bias)")


def read_gpt2(checkpoint: Checkpoint) -> tuple[GPTConfig, Iterator[tuple[str, Tensor]]]:
    """Return a checkpoint's sizes, and its tensors under our names, read one at a time."""
    config = read_config(checkpoint.config)
    stored_as = {ours: [name] for name in checkpoint.names if (ours := our_name(name))}
    if config.tie_word_embeddings and not tie_head(checkpoint, stored_as):
        config = replace(config, tie_word_embeddings=False)
    return config, read_tensors(checkpoint, stored_as, config)


def read_tensors(
    checkpoint: Checkpoint, stored_as: StoredAs, config: GPTConfig
) -> Iterator[tuple[str, Tensor]]:
    # Inside its blocks, GPT-2 stores a matrix as [inputs, outputs]: the other way round from torch
    # and nanoGPT. A square matrix does not show which way it lies, but this one does.
    qkv = stored_as.get("blocks.0.attention.qkv.weight")
    inputs_first = qkv and checkpoint.tensors[qkv[0]].shape[:1] == (config.n_embd,)
    has_biases = checkpoint.config.get("bias", True)

    for ours, [name] in stored_as.items():
        tensor = checkpoint.read(name)
        if inputs_first and ours.startswith("blocks.") and tensor.ndim == 2:
            tensor = tensor.T
        yield ours, tensor
        bias = ours.removesuffix("weight") + "bias"
        if not has_biases and ours.startswith(("blocks.", "final_norm")) and bias not in stored_as:
            yield bias, torch.zeros(tensor.shape[:1])


def read_config(settings: dict[str, Any]) -> GPTConfig:
    if "block_size" in settings and "model_type" not in settings:  # nanoGPT's model_args
        settings = {"n_positions": settings["block_size"], "activation_function": "gelu"} | settings
    for name, supported in SUPPORTED.items():
        if settings.get(name, supported[0]) not in supported:
            raise ValueError(
                f"The model's config.json has {name}={settings[name]!r}, but only "
                f"{supported[0]!r} is supported. Choose a GPT-2 model, such as gpt2."
            )
    refuse_other_tasks(settings)
    known = {field.name for field in fields(GPTConfig)} & settings.keys()
    return GPTConfig(**{name: settings[name] for name in known})


def our_name(name: str) -> str | None:
    """Translate `h.0.ln_1.bias` into `blocks.0.attention_norm.bias`. None is not a weight."""
    match = WEIGHT_NAME.fullmatch(name)
    if not match or match[2] not in OUR_NAMES:
        return None  # such as the causal mask, which old checkpoints store
    layer, part, kind = match.groups()
    return full_name(layer, OUR_NAMES[part], kind)
