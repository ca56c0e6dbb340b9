"""A SmolVLM's sizes: a Llama's, a vision encoder's, and how pictures are prepared for it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nanoinfer.models.known_settings import warn_of_unknown_settings
from nanoinfer.models.llama_config import LlamaConfig, without_nulls
from nanoinfer.plugins.images.tiling import LANCZOS, OPTIONS, Tiling
from nanoinfer.text.settings import read_settings
from nanoinfer.validation import list_of, real_number, whole_number


@dataclass(frozen=True, kw_only=True)
class VisionConfig:
    tile_size: int  # in pixels, along each edge
    patch_size: int
    n_embd: int
    n_inner: int
    n_layer: int
    n_head: int
    layer_norm_eps: float
    merge: int  # the connector makes one token of merge x merge patches
    mean: list[float]  # of red, green and blue
    std: list[float]

    def __post_init__(self) -> None:
        if self.n_embd % self.n_head or self.side % self.merge or not self.side:
            raise ValueError(
                f"The vision_config is inconsistent: {self.n_head} heads must divide a width of "
                f"{self.n_embd}, and a scale_factor of {self.merge} must divide {self.side} "
                "patches. Correct config.json."
            )

    @property
    def side(self) -> int:
        """The patches along each edge of a tile."""
        return self.tile_size // self.patch_size

    @property
    def tokens_per_tile(self) -> int:
        return (self.side // self.merge) ** 2


@dataclass(frozen=True, kw_only=True)
class SmolVLMConfig(LlamaConfig):
    vision: VisionConfig
    tiling: Tiling


# Our name for each size, its name in a vision_config, and its default.
SIZES = {
    "tile_size": ("image_size", 224),
    "patch_size": ("patch_size", 32),
    "n_embd": ("hidden_size", 1152),
    "n_inner": ("intermediate_size", 3072),
    "n_layer": ("num_hidden_layers", 12),
    "n_head": ("num_attention_heads", 16),
}
# Settings of which only this value is supported.
SUPPORTED = {
    "hidden_act": "gelu_pytorch_tanh",
    "num_channels": 3,
    "do_resize": True,
    "do_rescale": True,
    "do_normalize": True,
    "rescale_factor": 1 / 255,
}
KNOWN = {*SUPPORTED, *(name for name, _ in SIZES.values()), "layer_norm_eps", "max_image_size"}
KNOWN |= {"size", "do_image_splitting", "resample", "image_mean", "image_std"}
KNOWN |= {"text_config", "vision_config", "scale_factor", "tie_word_embeddings", "vocab_size"}
# These change no answer: tiles are all of one size, and a picture is always made RGB.
KNOWN |= {"do_pad", "do_convert_rgb", "image_processor_type", "processor_class", "video_sampling"}
KNOWN |= {"use_base_siglip", "add_cross_attention", "data_format", "image_seq_len"}


def read_vision(config: Mapping[str, Any], folder: Path) -> tuple[VisionConfig, Tiling]:
    """Return what config.json and the processor's own file say about pictures."""
    vision = section(config, "vision_config")
    processor = section(read_settings(folder, "processor_config.json"), "image_processor")
    processor = processor or without_nulls(read_settings(folder, "preprocessor_config.json"))
    sizes = {
        ours: whole_number(theirs, vision.get(theirs, default), 1)
        for ours, (theirs, default) in SIZES.items()
    }
    tile_size = sizes["tile_size"]

    given = vision | processor
    for name, value in (SUPPORTED | {"max_image_size": {"longest_edge": tile_size}}).items():
        if given.get(name, value) != value:
            raise ValueError(
                f"The model has {name}={given[name]!r}, and nanoinfer computes only {value!r}. "
                "Choose a version of the model with that."
            )
    warn_of_unknown_settings({**config, **given}, KNOWN)
    resample = whole_number("resample", processor.get("resample", LANCZOS), 0, 5)
    options = {name: processor[name] for name in OPTIONS if name in processor}
    vision_config = VisionConfig(
        **sizes,
        layer_norm_eps=real_number("layer_norm_eps", vision.get("layer_norm_eps", 1e-6), 0),
        merge=whole_number("scale_factor", config.get("scale_factor", 2), 1),
        mean=for_each_colour(processor, "image_mean"),
        std=for_each_colour(processor, "image_std"),
    )
    return vision_config, Tiling(tile_size, 4 * tile_size, resample=resample).with_options(options)


def section(settings: Mapping[str, Any], name: str) -> dict[str, Any]:
    part = settings.get(name) or {}
    if not isinstance(part, Mapping):
        raise ValueError(f"The model's {name} must be a JSON object, not {part!r}.")
    return without_nulls(part)


def for_each_colour(processor: Mapping[str, Any], name: str) -> list[float]:
    value = processor.get(name, 0.5)
    numbers = [value] * 3 if isinstance(value, int | float) else list_of(name, value)
    if len(numbers) != 3:
        raise ValueError(f"The model's {name} must have three numbers, not {value!r}.")
    return [real_number(name, number, 0, above=name == "image_std") for number in numbers]
