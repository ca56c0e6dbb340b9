"""What scripts for older releases of vLLM give to SamplingParams, and what we make of it."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from nanoinfer.sampling.config import LogitsProcessor

Class = TypeVar("Class", bound=type)

# Such scripts spell out that they want no beam search.
NO_BEAM_SEARCH = {"use_beam_search": False, "early_stopping": False, "length_penalty": 1.0}


def with_older_arguments(cls: Class) -> Class:
    """Make a class's constructor pass its keyword arguments through `current_arguments`."""
    construct = vars(cls)["__init__"]

    @wraps(construct)
    def construct_from_older(self: Any, *arguments: Any, **options: Any) -> None:
        construct(self, *arguments, **current_arguments(options))

    cls.__init__ = construct_from_older  # type: ignore[misc]
    return cls


def current_arguments(options: dict[str, Any]) -> dict[str, Any]:
    """Return the options that are set, by today's names."""
    given = {name: value for name, value in options.items() if not is_unset(name, value)}
    if "guided_decoding" in given:
        if "structured_outputs" in given:
            raise ValueError(
                "guided_decoding is another name for structured_outputs. Give only one of them."
            )
        given["structured_outputs"] = given.pop("guided_decoding")
    return given


def is_unset(name: str, value: object) -> bool:
    """None asks for a setting's default, except that max_tokens=None is as many as fit."""
    if value is None:
        return name != "max_tokens"
    return name in NO_BEAM_SEARCH and value == NO_BEAM_SEARCH[name]


def with_three_arguments(processor: Callable[..., Any]) -> LogitsProcessor:
    """Older releases of vLLM also take a processor of (output ids, logits), and so do we."""
    if accepts(processor, 3) or not accepts(processor, 2):
        return processor
    return wraps(processor)(lambda prompt_ids, output_ids, logits: processor(output_ids, logits))


def accepts(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * count)
    except (TypeError, ValueError):  # a compiled function may have no signature
        return False
    return True
