"""Loading a model together with its tokenizer, as both engines do."""

import os
from pathlib import Path
from typing import TypeVar

import torch

from nanoinfer.kernels.choosing import check_options, choose_backend
from nanoinfer.loading.checkpoints.opening import check_choices, open_checkpoint
from nanoinfer.loading.checkpoints.surroundings import find_tokenizer
from nanoinfer.loading.fit import check_fit
from nanoinfer.loading.hub import find_model, local_model
from nanoinfer.loading.registry import model_class
from nanoinfer.models.checkpoint import Checkpoint
from nanoinfer.models.gpt2_checkpoint import GPTConfig
from nanoinfer.models.known_settings import warn_of_unknown_settings
from nanoinfer.models.model import Model
from nanoinfer.text.tokenizer import Tokenizer

Family = TypeVar("Family", bound=Model)


def load_model(
    name: str | os.PathLike[str],
    dtype: str | torch.dtype,
    kernels: str,
    device: str | torch.device,
    *,
    quantization: str | None = None,
    load_format: str = "auto",
    epoch: int | str | None = None,
    use_ema: bool = False,
) -> tuple[Model, Tokenizer]:
    """Return the model of that name, folder or file, and its tokenizer."""
    check_options(kernels, dtype, device, quantization)
    check_choices(load_format, epoch, use_ema)
    if not local_model(name, weights=load_format != "dummy"):
        check_before_download(name, dtype, kernels, device, quantization)

    checkpoint = open_checkpoint(name, load_format=load_format, epoch=epoch, use_ema=use_ema)
    model = build_model(model_class(checkpoint), checkpoint, dtype, kernels, device, quantization)
    tokenizer = Tokenizer(tokenizer_folder(checkpoint.folder, model))
    if tokenizer.vocab_size > model.config.vocab_size:
        raise ValueError(
            f"The tokenizer has {tokenizer.vocab_size} tokens, but the model knows only "
            f"{model.config.vocab_size}. Check that the two belong together."
        )
    return model, tokenizer


def load_as(
    family: type[Family],
    name: str | os.PathLike[str],
    dtype: str | torch.dtype,
    kernels: str,
    device: str | torch.device,
    quantization: str | None,
) -> Family:
    """Return a model of this family, whatever the config calls it, and no tokenizer."""
    check_options(kernels, dtype, device, quantization)  # before a long download
    return build_model(family, open_checkpoint(name), dtype, kernels, device, quantization)


def build_model(
    family: type[Family],
    checkpoint: Checkpoint,
    dtype: str | torch.dtype,
    kernels: str,
    device: str | torch.device,
    quantization: str | None,
) -> Family:
    config, weights = family.read(checkpoint)
    backend = choose_backend(
        kernels, dtype, device, checkpoint.dtype, config.head_dim, quantization
    )
    check_fit(family, config, backend)
    if family.known_settings is not None:
        warn_of_unknown_settings(checkpoint.config, family.known_settings)
    model = family(config, backend=backend, weights=None if checkpoint.is_dummy else weights)
    model.settings = checkpoint.config
    return model


def check_before_download(
    name: str | os.PathLike[str],
    dtype: str | torch.dtype,
    kernels: str,
    device: str | torch.device,
    quantization: str | None,
) -> None:
    """The config alone tells whether we can run a model, and whether it fits."""
    outline = open_checkpoint(name, load_format="dummy")
    family = model_class(outline)
    config, _ = family.read(outline)
    backend = choose_backend(kernels, dtype, device, outline.dtype, config.head_dim, quantization)
    check_fit(family, config, backend)


def tokenizer_folder(folder: Path, model: Model) -> Path:
    """nanoGPT saves no tokenizer. It uses GPT-2's, and may pad the table to a round size."""
    padding = model.config.vocab_size - GPTConfig.vocab_size
    if not find_tokenizer([folder]) and isinstance(model.config, GPTConfig) and 0 <= padding < 1024:
        return find_model("gpt2", weights=False)
    return folder
