"""Reading the checkpoints of Llama's more distant relatives, which have parts that it lacks."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from nanoinfer.models.checkpoint import Checkpoint, StoredAs, full_name, siblings, tie_head
from nanoinfer.models.known_settings import refuse_other_tasks
from nanoinfer.models.llama_config import LlamaConfig, check_supported, without_nulls
from nanoinfer.models.model import NamedTensors
from nanoinfer.models.rope import RopeConfig
from nanoinfer.validation import real_number

Config = TypeVar("Config", bound=LlamaConfig)
Parts = Mapping[str, list[str]]  # each of our layers, and the checkpoint's that it is stacked from

# A text model inside a larger one has a longer prefix. Whatever has another prefix is not read.
WEIGHT_NAME = re.compile(
    r"(?:model\.|language_model\.)*(?:layers\.(?P<layer>\d+)\.)?(?P<part>.+?)(?:\.(?P<kind>weight|bias))?"
)
ROPE_SETTINGS = "rope_theta", "rope_parameters", "rope_scaling", "partial_rotary_factor"


@dataclass(frozen=True, kw_only=True)
class ScoreScalingRope(RopeConfig):
    """A RoPE that also multiplies the attention scores by `score_factor`, at no cost.

    RoPE scales both queries and keys, and so scales the scores by the square.
    """

    score_factor: float

    @property
    def scale(self) -> float:
        return super().scale * math.sqrt(self.score_factor)


def text_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings of the text model, which may be only a part of a checkpoint."""
    refuse_other_tasks(settings)
    check_supported(without_nulls({"quantization_config": settings.get("quantization_config")}))
    text = settings.get("text_config", settings)
    if not isinstance(text, Mapping):
        raise ValueError(f"text_config must hold names and their values, not {text!r}.")
    outer = {name: settings.get(name) for name in ("model_type", "tie_word_embeddings")}
    return without_nulls(text) | without_nulls(outer)


def rope_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return all that a config says about RoPE, as one set of parameters."""
    rope = {"rope_theta": 1e4}
    rope |= {
        name: settings[name] for name in ("rope_theta", "partial_rotary_factor") if name in settings
    }
    for name in "rope_parameters", "rope_scaling":
        given = settings.get(name, {})
        if not isinstance(given, Mapping):
            raise ValueError(f"{name} must be one set of RoPE parameters, not {given!r}.")
        rope |= without_nulls({"rope_type": given.get("type")}) | without_nulls(given)
    return rope


def with_rope(settings: Mapping[str, Any], rope: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings with that RoPE in the place of their own, for Llama's `read_config`."""
    rope = {name: value for name, value in rope.items() if name != "partial_rotary_factor"}
    others = {name: value for name, value in settings.items() if name not in ROPE_SETTINGS}
    return others | {"rope_parameters": rope}


def rotated_width(head_dim: int, factor: object) -> int:
    width = int(head_dim * real_number("partial_rotary_factor", factor, 0, 1, above=True))
    if width % 2 or not width:
        raise ValueError(
            f"RoPE rotates pairs, but partial_rotary_factor={factor} gives it {width} of a head's "
            f"{head_dim} numbers. Check the config."
        )
    return width


def find_parts(checkpoint: Checkpoint, parts: Parts) -> StoredAs:
    """Return each of our names, with the checkpoint's names for its parts, in order."""
    our_names = {theirs: ours for ours, each in parts.items() for theirs in each}
    stored_as: StoredAs = {}
    for name in checkpoint.names:
        match = WEIGHT_NAME.fullmatch(name)
        if not match or name.endswith(".inv_freq"):
            continue
        layer, part, kind = match.groups()
        if part in our_names:
            ours = our_names[part]
            key = full_name(layer, ours, kind or "").rstrip(".")
            stored_as[key] = siblings(checkpoint, name, part, parts[ours])
        elif layer:
            raise ValueError(f"The checkpoint has {name}, which is no part of this model's layers.")
    return stored_as


def read_parts(checkpoint: Checkpoint, config: Config, parts: Parts) -> tuple[Config, NamedTensors]:
    return read_found(checkpoint, config, find_parts(checkpoint, parts))


def read_found(
    checkpoint: Checkpoint, config: Config, stored_as: StoredAs
) -> tuple[Config, NamedTensors]:
    """Return the config, and the tensors under our names. A head that differs is not tied."""
    if config.tie_word_embeddings and not tie_head(checkpoint, stored_as):
        config = replace(config, tie_word_embeddings=False)
    return config, ((ours, stacked(checkpoint, names)) for ours, names in stored_as.items())


def stacked(checkpoint: Checkpoint, names: list[str]) -> Tensor:
    """Put the parts one under another. The total is checked on loading."""
    parts = [checkpoint.read(name) for name in names]
    if len(parts) == 1:
        return parts[0]
    if len({(part.shape[1:], part.ndim, part.dtype) for part in parts}) > 1 or not parts[0].ndim:
        raise ValueError(f"These do not belong together: {', '.join(names)}. Save them again.")
    return torch.cat(parts)


def add_one_to_norms(weights: NamedTensors, norms: re.Pattern[str]) -> Iterator[tuple[str, Tensor]]:
    """Some families' norms scale by 1 + weight. We add the 1 once, while loading."""
    for name, tensor in weights:
        yield name, tensor.float() + 1 if norms.search(name) else tensor
        del tensor  # before the next is read
