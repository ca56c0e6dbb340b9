"""Heads on disk: one safetensors file, whose header says which model they were trained for."""

import os
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import save

from nanoinfer.files import write_whole
from nanoinfer.loading.checkpoints.safetensors_file import open_safetensors
from nanoinfer.models.model import Model
from nanoinfer.models.weights import load_weights
from nanoinfer.plugins.speculation.heads import Heads

FORMAT, VERSION = "nanoinfer-heads", "1"
ADVICE = "Make one with `python -m nanoinfer.train_heads`."


def sizes_of(model: Model) -> str:
    config = model.config
    return f"{config.n_layer} layers, width {config.n_embd}, {config.vocab_size} tokens"


def save_heads(heads: Heads, path: Path, model: Model, model_name: str) -> None:
    """Write heads that are on the reference kernels, where a weight is a plain matrix."""
    tensors = {name: weight.detach().cpu() for name, weight in heads.named_parameters()}
    header = {"format": FORMAT, "version": VERSION, "model": model_name, "sizes": sizes_of(model)}
    write_whole(path, save(tensors | {"shortlist": heads.shortlist.cpu()}, header))


def load_heads(name: str | os.PathLike[str], model: Model, vocab_size: int) -> Heads:
    """Return the heads in a file, on the model's back end. A fine-tuned model may use them too."""
    try:
        with open_safetensors(Path(os.path.expanduser(name))) as file:
            check_header(file.metadata() or {}, name, model)
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 (no dict)
    except (SafetensorError, OSError) as error:
        raise ValueError(f"{name} is not a file of heads ({error}). {ADVICE}") from error

    shortlist = tensors.pop("shortlist", torch.empty(0))
    count = sum(key.endswith(".mix.weight") for key in tensors)
    is_list = shortlist.dtype == torch.int64 and shortlist.dim() == 1 and len(shortlist) > 0
    if not (count and is_list and shortlist.min() >= 0 and shortlist.max() < vocab_size):
        raise ValueError(f"{name} is damaged: it lacks its heads or their shortlist. {ADVICE}")
    heads = Heads(model.config.n_embd, count, shortlist, model.backend)
    load_weights(heads, tensors.items())
    return heads


def check_header(header: dict[str, str], name: str | os.PathLike[str], model: Model) -> None:
    if header.get("format") != FORMAT:
        raise ValueError(f"{name} is not a file of heads. {ADVICE}")
    if header.get("version") != VERSION:
        raise ValueError(f"{name} has heads of version {header.get('version')}. Upgrade nanoinfer.")
    if header.get("sizes") != sizes_of(model):
        raise ValueError(
            f"The heads in {name} were trained for {header.get('model')} ({header.get('sizes')}), "
            f"but this model has {sizes_of(model)}. Train heads for it with "
            "`python -m nanoinfer.train_heads`."
        )
