"""Reading the folder that PEFT saves for a LoRA adapter.

    adapter_config.json          the base model, and each layer's rank and alpha
    adapter_model.safetensors    for each layer, lora_A [rank, inputs] and lora_B [outputs, rank]

An adapted layer computes x @ weight.T + scale * x @ A.T @ B.T. PEFT has many variants that compute
something else from the same two matrices, so a setting that we do not know is refused.
"""

import math
import re
import time
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from reprlib import repr as short
from typing import Any, NamedTuple

import regex

from nanoinfer.files import read_json_object
from nanoinfer.loading.checkpoints.files import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from nanoinfer.loading.checkpoints.safetensors_file import list_safetensors
from nanoinfer.loading.checkpoints.torch_file import TorchFile
from nanoinfer.models.checkpoint import Stored, damaged, unwrapped
from nanoinfer.validation import flag, real_number, whole_number

MOST_RANK, MOST_CONFIG_BYTES = 1024, 2**20
MOST_HEADER_BYTES, MOST_TENSORS, LONGEST_NAME = 2**22, 10_000, 300
MOST_PATTERNS, LONGEST_PATTERN, PATTERN_SECONDS = 2000, 300, 5
COMPUTED = {
    "peft_type",
    "task_type",
    "r",
    "lora_alpha",
    "rank_pattern",
    "alpha_pattern",
    "use_rslora",
}
HARMLESS = {
    *["base_model_name_or_path", "auto_mapping", "peft_version", "inference_mode", "lora_dropout"],
    *["megatron_core", "qalora_group_size", "runtime_config", "eva_config", "ensure_weight_tying"],
    # The tensors themselves say which layers are adapted, and which way round those lie.
    *["target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"],
    "fan_in_fan_out",
    "revision",  # of the base model, which opening.py checks if it has to find that
}
# Any other initialisation also changes the base model's weights, which the adapter does not hold.
SUPPORTED: dict[str, list[object]] = {
    "init_lora_weights": [True, False, "gaussian", "eva", "orthogonal"],
    "bias": ["none"],
}
SMALL_COUNT = re.compile(r"\{\d{0,2}(,\d{0,2})?\}")
TENSOR_NAME = re.compile(r"(?:base_model\.model\.)?(.+)\.lora_([AB])(?:\.default)?\.weight")
ADVICE_TO_MERGE = "Merge it into its base model with peft's merge_and_unload(), and load that."


class Factors(NamedTuple):
    """One layer's two matrices, which have not been read yet."""

    a: Stored
    b: Stored
    scale: float


def adapter_config_file(folder: Path) -> Path:
    if not (folder / ADAPTER_CONFIG).is_file():
        raise ValueError(f"{folder} has no {ADAPTER_CONFIG}. Name the folder that PEFT saved.")
    return folder / ADAPTER_CONFIG


def adapter_file(folder: Path) -> Path:
    for name in ADAPTER_WEIGHTS:
        if (folder / name).is_file():
            return folder / name
    raise ValueError(f"The adapter in {folder} has no {ADAPTER_WEIGHTS[0]}. Save it again.")


def read_adapter_config(folder: Path) -> dict[str, Any]:
    """Return the settings, if they describe a plain LoRA of a language model."""
    path = adapter_config_file(folder)
    if path.stat().st_size > MOST_CONFIG_BYTES:
        raise ValueError(f"{path} has over {MOST_CONFIG_BYTES:,} bytes. Restore the file.")
    config = {name: value for name, value in read_json_object(path).items() if value is not None}
    supported = SUPPORTED | {"peft_type": ["LORA"], "task_type": ["CAUSAL_LM"]}
    for name, value in config.items():
        is_known = value in supported[name] if name in supported else name in COMPUTED | HARMLESS
        if not is_known and (value or name in supported):
            raise ValueError(
                f"The adapter in {folder} has {name}={short(value)}, but nanoinfer computes only a "
                f"plain LoRA of a language model. {ADVICE_TO_MERGE}"
            )
    flag("use_rslora", config.get("use_rslora", False))
    return config


def read_factors(folder: Path) -> dict[str, Factors]:
    """Return the factors of each adapted layer, by its name in transformers' model."""
    config, found = read_adapter_config(folder), dict[str, dict[str, Stored]]()
    for name, stored in tensors_in(path := adapter_file(folder)).items():
        if not (match := TENSOR_NAME.fullmatch(unwrapped(name))):
            raise ValueError(
                f"The adapter in {path} has {name}, which is no lora_A or lora_B of a linear "
                f"layer. {ADVICE_TO_MERGE}"
            )
        found.setdefault(match[1], {})[match[2]] = stored
    if not found:
        raise ValueError(f"The adapter in {path} has no tensors. Save it again.")
    try:
        settings = ranks_and_scales(config, found)
    except ValueError as error:
        raise ValueError(f"{folder / ADAPTER_CONFIG} has a wrong setting. {error}") from error

    factors = {}
    for layer, (rank, scale) in settings.items():
        pair = found[layer]
        shapes = [pair[letter].shape if letter in pair else () for letter in "AB"]
        if [len(shape) for shape in shapes] != [2, 2] or not shapes[0][0] == shapes[1][1] == rank:
            raise ValueError(
                f"The adapter in {path} needs two matrices of rank {rank} for {layer}, but their "
                f"shapes are {short(shapes[0])} and {short(shapes[1])}. Save it again."
            )
        factors[layer] = Factors(pair["A"], pair["B"], scale)
    return factors


def tensors_in(path: Path) -> dict[str, Stored]:
    if path.suffix == ".safetensors":
        tensors = safetensors_in(path)
    else:
        state = TorchFile(path).state()
        tensors = {".".join(key): leaf for key, leaf in state.items() if isinstance(leaf, Stored)}
    if len(tensors) > MOST_TENSORS or any(len(name) > LONGEST_NAME for name in tensors):
        raise ValueError(
            f"{path} has over {MOST_TENSORS:,} tensors, or a name of over {LONGEST_NAME} "
            f"characters. {ADVICE_TO_MERGE}"
        )
    return tensors


def safetensors_in(path: Path) -> dict[str, Stored]:
    try:
        return list_safetensors(path, MOST_HEADER_BYTES)
    except (MemoryError, RuntimeError) as error:  # it may be too large to be mapped
        raise damaged(path, error) from error


def ranks_and_scales(
    config: Mapping[str, Any], layers: Collection[str]
) -> dict[str, tuple[int, float]]:
    ranks = settings_by_layer(config, "rank_pattern", layers)
    alphas = settings_by_layer(config, "alpha_pattern", layers)
    settings = {}
    for layer in layers:
        rank = whole_number("An adapter's r", ranks.get(layer, config.get("r", 8)), 1, MOST_RANK)
        alpha = real_number("lora_alpha", alphas.get(layer, config.get("lora_alpha", 8)), 0)
        settings[layer] = rank, alpha / (math.sqrt(rank) if config.get("use_rslora") else rank)
    return settings


def settings_by_layer(
    config: Mapping[str, Any], name: str, layers: Collection[str]
) -> dict[str, object]:
    """A pattern is a regular expression for the end of a layer's name. The first match counts."""
    patterns, deadline = config.get(name, {}), time.monotonic() + PATTERN_SECONDS
    if not isinstance(patterns, Mapping) or len(patterns) > MOST_PATTERNS:
        raise ValueError(
            f"An adapter's {name} must map layers to numbers, {MOST_PATTERNS} at most."
        )
    settings: dict[str, object] = {}
    for pattern, value in patterns.items():
        try:
            matches = matcher(pattern, deadline)
            settings |= {
                layer: value for layer in layers if layer not in settings and matches(layer)
            }
        except (regex.error, TimeoutError, RecursionError) as error:
            raise ValueError(
                f"An adapter's {name} has {short(pattern)}, which cannot be matched ({error}). "
                "Write it as a layer's name."
            ) from error
    return settings


def matcher(pattern: str, deadline: float) -> Callable[[str], object]:
    if re.fullmatch(r"[\w.]+", pattern):  # a plain name. There may be one for every layer.
        return lambda layer: f".{layer}".endswith(f".{pattern}")
    # Large or nested counts, as in (a{999}){999}, would fill the memory as they are compiled.
    has_large_counts = pattern.count("{") > 1 or (
        "{" in pattern and not SMALL_COUNT.search(pattern)
    )
    if len(pattern) > LONGEST_PATTERN or has_large_counts or time.monotonic() > deadline:
        raise TimeoutError("it takes too long")
    compiled = regex.compile(rf"(.*\.)?({pattern})$")
    return lambda layer: compiled.match(layer, timeout=max(0.001, deadline - time.monotonic()))
