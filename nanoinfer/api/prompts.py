"""The forms that a prompt may take, and how each becomes token ids."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypedDict

from nanoinfer.engine.images import PromptImage
from nanoinfer.models.model import Model
from nanoinfer.plugins.images.prompts import as_question, image_sources, place_images
from nanoinfer.plugins.images.smolvlm import SmolVLM
from nanoinfer.text.tokenizer import Tokenizer
from nanoinfer.validation import flag, list_of, refuse_option, whole_number


class WithImages(TypedDict, total=False):
    multi_modal_data: Mapping[str, Any]  # {"image": one, or a list}
    mm_processor_kwargs: Mapping[str, Any]


class WithOptions(WithImages, total=False):
    add_special_tokens: bool


class TextPrompt(WithOptions):
    prompt: str


class TokensPrompt(WithImages):
    prompt_token_ids: Sequence[int]


Prompt = str | TextPrompt | TokensPrompt
KEYS = list(TextPrompt.__annotations__ | TokensPrompt.__annotations__)
ONLY_TEXT = "this model reads only text. HuggingFaceTB/SmolVLM-256M-Instruct accepts images."


def each_prompt(prompts: object) -> Iterable[Any]:
    """Return what a caller gave, in a list if that is a single prompt."""
    if isinstance(prompts, str | bytes | Mapping) or not isinstance(prompts, Iterable):
        return [prompts]
    return prompts


def prompt_text(prompt: object) -> str | None:
    """Return the text of a prompt, if it has one."""
    text = prompt.get("prompt") if isinstance(prompt, Mapping) else prompt
    return text if isinstance(text, str) else None


def read_prompt(
    prompt: object, model: Model, tokenizer: Tokenizer, max_model_len: int
) -> tuple[list[int], list[PromptImage]]:
    """Return the ids of a prompt and its tiles, or raise a ValueError that says what is wrong."""
    fields = fields_of(prompt)
    ids = prompt_ids(fields, tokenizer, max_model_len)
    sources = image_sources(fields.get("multi_modal_data"))
    if not isinstance(model, SmolVLM):
        if sources:
            raise ValueError(f"The prompt has an image, but {ONLY_TEXT}")
        return ids, []

    if sources and is_plain_text(fields, tokenizer):
        question = as_question(fields["prompt"], len(sources), tokenizer)
        ids = tokenizer.encode_prompt(question, max_model_len, add_special_tokens=False)
    tiling = model.config.tiling.with_options(fields.get("mm_processor_kwargs"))
    tokens_per_tile = model.config.vision.tokens_per_tile
    return place_images(ids, sources, tiling, tokens_per_tile, tokenizer, max_model_len)


def set_image_defaults(model: Model, mm_processor_kwargs: object) -> None:
    """Change how images are cut into tiles, for prompts that do not specify it."""
    if isinstance(model, SmolVLM):
        tiling = model.config.tiling.with_options(mm_processor_kwargs)
        model.config = replace(model.config, tiling=tiling)
    elif mm_processor_kwargs:
        raise ValueError(f"mm_processor_kwargs are for images, but {ONLY_TEXT}")


def fields_of(prompt: object) -> dict[str, Any]:
    """Return a prompt of any form as a dict, without the fields that are None."""
    if isinstance(prompt, str):
        return {"prompt": prompt}
    if not (isinstance(prompt, Mapping) and prompt):
        raise ValueError(
            'A prompt must be a string, {"prompt": "..."} or {"prompt_token_ids": [...]}, '
            f"not {'an empty dict' if isinstance(prompt, Mapping) else type(prompt).__name__}."
        )
    fields = {key: value for key, value in prompt.items() if value is not None}
    for key in fields:
        if key not in KEYS:
            refuse_option("A prompt", key, KEYS)
    return fields


def prompt_ids(fields: Mapping[str, Any], tokenizer: Tokenizer, max_model_len: int) -> list[int]:
    add_special_tokens = fields.get("add_special_tokens", True)
    flag("add_special_tokens", add_special_tokens)
    if "prompt_token_ids" not in fields:
        text: Any = fields.get("prompt")
        return tokenizer.encode_prompt(text, max_model_len, add_special_tokens)
    ids = list_of("prompt_token_ids", fields["prompt_token_ids"], max_model_len - 1)
    ids = [whole_number("A token id", token_id, 0, tokenizer.vocab_size - 1) for token_id in ids]
    return ids or tokenizer.encode_prompt("", max_model_len)


def is_plain_text(fields: Mapping[str, Any], tokenizer: Tokenizer) -> bool:
    """A prompt with <image>, or any other special token, counts as already formatted."""
    if "prompt_token_ids" in fields or not fields.get("add_special_tokens", True):
        return False
    return tokenizer.special_ids.isdisjoint(tokenizer.encode(fields["prompt"], False))
