"""Checking and tokenizing prompts, so that the engine is sure to accept them.

In `LLM`, tokenizing happens between steps, not in a thread beside them. It is a thousandth of the
work (see docs/performance.md), and a thread would only take a core away from the kernels.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import replace
from typing import Any, NamedTuple

from nanoinfer.api.prompts import each_prompt, fields_of, prompt_text, read_prompt
from nanoinfer.api.token_masks import with_token_masks
from nanoinfer.api.truncation import truncated_prompt
from nanoinfer.engine.engine import Engine
from nanoinfer.engine.images import PromptImage
from nanoinfer.engine.whole_prompts import WholePrompts, check_whole_prompt
from nanoinfer.sampling.params import SamplingParams, params_over
from nanoinfer.sampling.processors import processors_for
from nanoinfer.validation import list_of, whole_number


class CheckedRequest(NamedTuple):
    """A prompt that the engine is sure to accept."""

    number: int
    prompt: str | None
    prompt_ids: list[int]
    params: SamplingParams
    images: list[PromptImage]
    priority: int = 0
    adapter: Any = None


class Refused(NamedTuple):
    number: int
    prompt: str | None
    cause: str


def check_each(engine: Engine, prompts: Any, params: Any) -> Iterator[CheckedRequest | Refused]:
    """Pair prompts with their settings now, and check each one when it is asked for."""
    prompts = each_prompt(prompts)
    if params is None or isinstance(params, SamplingParams):
        settings = itertools.repeat(own_copy(params, engine))
        return (check(engine, i, prompt, next(settings)) for i, prompt in enumerate(prompts))
    if isinstance(params, str | Mapping) or not isinstance(params, Iterable):
        raise ValueError("sampling_params must be a SamplingParams, or one for each prompt.")
    if isinstance(prompts, Sized) and isinstance(params, Sized) and len(prompts) != len(params):
        raise wrong_count(len(prompts), len(params))
    each = itertools.chain(params, itertools.repeat("missing"))
    return (check(engine, i, prompt, next(each), True) for i, prompt in enumerate(prompts))


def wrong_count(num_prompts: int, num_params: int) -> ValueError:
    return ValueError(
        f"There are {num_prompts} prompts but {num_params} sampling_params. "
        "Give one for all, or one for each."
    )


def checked_requests(engine: Engine, prompts: Any, params: Any) -> list[CheckedRequest]:
    """Return a checked request for every prompt, or raise for the first that is bad."""
    requests = []
    for checked in check_each(engine, prompts, params):
        if isinstance(checked, Refused):
            raise ValueError(f"Prompt {checked.number}: {checked.cause}")
        requests.append(checked)
    return requests


def checked_request(engine: Engine, prompt: object, params: SamplingParams) -> CheckedRequest:
    """Return the checked request for one prompt, or raise if it is bad."""
    checked = check(engine, 0, prompt, params)
    if isinstance(checked, Refused):
        raise ValueError(checked.cause)
    return checked


def with_priority(engine: Engine, checked: CheckedRequest, priority: object) -> CheckedRequest:
    priority = whole_number("priority", priority, -(2**63), 2**63 - 1)
    if priority != 0 and engine.config.scheduling_policy != "priority":
        raise ValueError(
            f'priority={priority} needs the scheduling policy "priority". Start the engine with '
            'scheduling_policy="priority" or --scheduling-policy priority, or leave priority out.'
        )
    return checked._replace(priority=priority)


def with_priorities(
    engine: Engine, requests: list[CheckedRequest], priorities: object
) -> list[CheckedRequest]:
    given = list_of("priority", priorities)
    if len(given) != len(requests):
        raise ValueError(
            f"There are {len(requests)} prompts but {len(given)} priorities. "
            "Give one for each prompt."
        )
    return [
        with_priority(engine, checked, each) for checked, each in zip(requests, given, strict=True)
    ]


def default_params(engine: Engine) -> SamplingParams:
    """Return the settings that the model's makers recommend."""
    return params_over(engine.tokenizer.sampling_defaults)


def own_copy(params: object, engine: Engine) -> SamplingParams:
    """Copy the params and check them again, since the caller may change a field at any time."""
    if params is not None and not isinstance(params, SamplingParams):
        raise ValueError(
            f"Its sampling_params are {params!r}. Give a SamplingParams for each prompt."
        )
    return default_params(engine) if params is None else replace(params)


def check(
    engine: Engine, number: int, prompt: object, params: Any, copy: bool = False
) -> CheckedRequest | Refused:
    try:
        params = own_copy(params, engine) if copy else params
        if engine.check_params:
            params = engine.check_params(params)
        model, longest = engine.runner.model, engine.config.max_model_len
        if params.truncate_prompt_tokens:
            prompt = truncated_prompt(fields_of(prompt), params, engine.tokenizer, longest)
        ids, images = read_prompt(prompt, model, engine.tokenizer, longest)
        params = with_token_masks(params, engine.tokenizer)
        processors_for(params, (), engine.tokenizer)
        engine.max_tokens(ids, params)
        if isinstance(engine.scheduler, WholePrompts):
            check_whole_prompt(len(ids), params, engine.config.max_num_batched_tokens)
    except ValueError as error:
        return Refused(number, prompt_text(prompt), str(error))
    return CheckedRequest(number, prompt_text(prompt), ids, params, images)
