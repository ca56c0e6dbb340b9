"""From a LoadConfig to a model and its tokenizer.

a name --hub.py--> a folder --checkpoints/--> a Checkpoint --registry.py--> a family --> a model
"""

import os
from pathlib import Path
from typing import Any

from nanoinfer.graphs.fusion import fuse_norms
from nanoinfer.graphs.replay import replay_of
from nanoinfer.loading.building import Cut, Family, QuantisedCheckpoint, build_from_floats
from nanoinfer.loading.checkpoints.metadata import find_tokenizer
from nanoinfer.loading.checkpoints.opening import open_checkpoint
from nanoinfer.loading.config import LoadConfig
from nanoinfer.loading.fit import check_fit
from nanoinfer.loading.gguf.finding import ON_THE_HUB
from nanoinfer.loading.gpu_check import check_long_context_kernels
from nanoinfer.loading.hub import local_model
from nanoinfer.loading.registry import model_class
from nanoinfer.loading.tokenizers import load_tokenizer, named_tokenizer
from nanoinfer.models.checkpoint import Checkpoint
from nanoinfer.models.known_settings import warn_of_unknown_settings
from nanoinfer.models.masked_attention import use_masked_attention
from nanoinfer.models.model import Model
from nanoinfer.text.tokenizer import Tokenizer
from nanoinfer.validation import config_from


def load_model(*arguments: Any, **options: Any) -> tuple[Model, Tokenizer]:
    """Return a model and its tokenizer. The arguments are those of LoadConfig."""
    return load(LoadConfig(*arguments, **options))


def load(config: LoadConfig) -> tuple[Model, Tokenizer]:
    is_here = local_model(config.model, weights=config.load_format != "dummy")
    if not (is_here or ON_THE_HUB.fullmatch(os.fspath(config.model))):
        check_before_download(config)
    named = None if config.tokenizer is None else named_tokenizer(config.tokenizer)
    checkpoint = open_checkpoint(config)
    model = build_model(model_class(checkpoint), checkpoint, config)
    return model, tokenizer_for(model, checkpoint, named)


def tokenizer_for(model: Model, checkpoint: Checkpoint, named: Path | None) -> Tokenizer:
    if checkpoint.adapter and not named:  # a fine-tune may bring its own chat template
        named = find_tokenizer([checkpoint.adapter])
    return load_tokenizer(named, checkpoint.folder, model)


def load_as(family: type[Family], arguments: dict[str, Any]) -> Family:
    """Return a model of this family, whatever its config calls it. See `Model.from_pretrained`."""
    config = config_from(LoadConfig, arguments)
    return build_model(family, open_checkpoint(config), config)


def build_model(
    family: type[Family], checkpoint: Checkpoint, config: LoadConfig, cut: Cut | None = None
) -> Family:
    """With `cut`, the model is one rank's part of the whole: see parallel/."""
    if isinstance(checkpoint, QuantisedCheckpoint):
        model = checkpoint.build(family, config, cut)
    else:
        model = build_from_floats(family, checkpoint, config, cut)
    if family.known_settings is not None:
        warn_of_unknown_settings(checkpoint.config, family.known_settings)
    model.settings, backend = checkpoint.config, model.backend
    model.folders = [folder for folder in (checkpoint.adapter, checkpoint.folder) if folder]
    if backend.kv_cache_dtype == "int8":
        use_masked_attention(model, backend)
    if backend.device.type == "cuda" and backend.kernels.name != "reference":
        check_long_context_kernels(model)
    fuse_norms(model)
    replay_of(model)  # the first call gives the model its wrapper
    return model


def check_before_download(config: LoadConfig) -> None:
    """A model's config.json alone tells whether we can run it, and whether it fits."""
    outline = open_checkpoint(config.without_weights())
    family = model_class(outline)
    sizes, _ = family.read(outline)
    check_fit(family, sizes, config.backend(outline.dtype, sizes.head_dim))
