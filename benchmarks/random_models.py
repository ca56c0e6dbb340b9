"""Checkpoints of real shapes and random weights, which both we and transformers can load.

Their made-up vocabularies are of full size, so that sampling is no cheaper than it really is.
"""

import itertools
import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from nanoinfer import GPTConfig
from nanoinfer.models.llama_config import read_config
from nanoinfer.text.vocabulary import END_OF_TEXT, byte_spellings

Settings = dict[str, Any]  # a config.json
Shapes = Iterator[tuple[str, tuple[int, ...]]]

GPT2: Settings = {"model_type": "gpt2", **asdict(GPTConfig())}
LLAMA_1B: Settings = {  # Llama 3.2's
    "model_type": "llama",
    "vocab_size": 128_256,
    "max_position_embeddings": 131_072,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 64,
    "tie_word_embeddings": True,
}
QWEN3_06B: Settings = {
    "model_type": "qwen3",
    "vocab_size": 151_936,
    "max_position_embeddings": 40_960,
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "tie_word_embeddings": True,
}
GRANITE_MOE: Settings = {  # Granite 3.1 1B-A400M
    "model_type": "granitemoe",
    "vocab_size": 49_155,
    "max_position_embeddings": 131_072,
    "hidden_size": 1024,
    "intermediate_size": 512,
    "num_hidden_layers": 24,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "num_local_experts": 32,
    "num_experts_per_tok": 8,
    "tie_word_embeddings": True,
}
# These two have the head sizes of transformers' default configs, in far smaller models.
SMALL_GEMMA3: Settings = {
    "model_type": "gemma3_text",
    "vocab_size": 32_768,
    "max_position_embeddings": 32_768,
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_hidden_layers": 12,
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
    "head_dim": 256,
    "sliding_window": 512,
}
SMALL_QWEN35: Settings = {
    "model_type": "qwen3_5_text",
    "vocab_size": 32_768,
    "max_position_embeddings": 32_768,
    "hidden_size": 1024,
    "intermediate_size": 3584,
    "num_hidden_layers": 12,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 256,
    "linear_num_value_heads": 16,
    "tie_word_embeddings": True,
}


def gpt2_shapes(settings: Settings) -> Shapes:
    width = settings["n_embd"]
    yield "wte.weight", (settings["vocab_size"], width)
    yield "wpe.weight", (settings["n_positions"], width)
    layer = {"ln_1": (width,), "attn.c_attn": (width, 3 * width), "attn.c_proj": (width, width)}
    layer |= {"ln_2": (width,), "mlp.c_fc": (width, 4 * width), "mlp.c_proj": (4 * width, width)}
    parts = {f"h.{i}.{name}": layer[name] for i in range(settings["n_layer"]) for name in layer}
    for name, shape in (parts | {"ln_f": (width,)}).items():
        yield f"{name}.weight", shape
        yield f"{name}.bias", shape[-1:]


def llama_shapes(settings: Settings) -> Shapes:
    config = read_config(settings)
    width, inner = config.n_embd, config.n_inner
    q, kv = config.n_head * config.head_dim, config.n_kv_head * config.head_dim
    yield "model.embed_tokens.weight", (config.vocab_size, width)
    yield "model.norm.weight", (width,)
    layer = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (q, width),
        "self_attn.k_proj": (kv, width),
        "self_attn.v_proj": (kv, width),
        "self_attn.o_proj": (width, q),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    if config.qk_norm:
        layer |= {"self_attn.q_norm": (config.head_dim,), "self_attn.k_norm": (config.head_dim,)}
    for i, name in itertools.product(range(config.n_layer), layer):
        yield f"model.layers.{i}.{name}.weight", layer[name]


def save_random_model(folder: Path, settings: Settings, dtype: torch.dtype) -> int:
    """Write a checkpoint with a tied head into a new folder. Return the bytes of its weights."""
    folder.mkdir()
    weights, device = {}, "cuda" if torch.cuda.is_available() else "cpu"  # which is far quicker
    for name, shape in (gpt2_shapes if settings["model_type"] == "gpt2" else llama_shapes)(
        settings
    ):
        is_a_norm = len(shape) == 1 and name.endswith("weight")
        weights[name] = (
            torch.empty(shape, dtype=dtype, device=device).normal_(float(is_a_norm), 0.02).cpu()
        )
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    end = save_vocabulary(folder, settings["vocab_size"])
    ends = {"bos_token_id": end, "eos_token_id": end}
    (folder / "config.json").write_text(json.dumps(settings | ends))
    return sum(weight.nbytes for weight in weights.values())


def made_up_tokens(count: int) -> list[str]:
    """Return every byte, then pairs of bytes, then triples."""
    letters = list(byte_spellings().values())
    words = ("".join(word) for n in (1, 2, 3) for word in itertools.product(letters, repeat=n))
    return list(itertools.islice(words, count))


def merges_of(tokens: list[str]) -> list[tuple[str, str]]:
    return [(token[:-1], token[-1]) for token in tokens if len(token) > 1]


def save_vocabulary(folder: Path, size: int) -> int:
    """Write a vocabulary of that many tokens, and return the id of the one that ends a text."""
    tokens = [*made_up_tokens(size - 1), END_OF_TEXT]
    (folder / "vocab.json").write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
    return size - 1


def save_tokenizer_json(folder: Path, size: int) -> None:
    """Replace `vocab.json` with the kind of file that a real Llama has, which is slower to read."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    tokens = made_up_tokens(size - 1)
    ids = {token: i for i, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(ids, merges_of(tokens)))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([END_OF_TEXT])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "vocab.json").unlink()


def save_as_gguf(folder: Path, path: Path) -> None:
    """Write a random Llama again as a GGUF file. llama.cpp's converter refuses its tokenizer."""
    import gguf

    config = read_config(json.loads((folder / "config.json").read_text()))
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.n_layer)
    writer.add_context_length(config.n_positions)
    writer.add_embedding_length(config.n_embd)
    writer.add_feed_forward_length(config.n_inner)
    writer.add_head_count(config.n_head)
    writer.add_head_count_kv(config.n_kv_head)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    tokens = made_up_tokens(config.vocab_size)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_merges([" ".join(pair) for pair in merges_of(tokens)])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.n_layer)
    for name, weight in load_file(folder / "model.safetensors").items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp's RoPE pairs neighbours, where transformers' pairs the two halves of a head.
            halves = weight.view(-1, 2, config.head_dim // 2, config.n_embd)
            weight = halves.transpose(1, 2).reshape(weight.shape)
        weight = weight.float() if weight.ndim == 1 else weight.half()
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
