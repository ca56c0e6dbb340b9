"""LLM.chat: from conversations to results that have the assistant's message in them."""

import logging
from collections.abc import Iterable, Sized
from importlib.util import find_spec
from itertools import islice
from typing import Any

from nanoinfer.api.chat import chat_defaults, chat_prompts
from nanoinfer.api.chat_setup import ChatSetup, PreparedChat, ToolOptions
from nanoinfer.api.inputs import wrong_count
from nanoinfer.api.outputs import CompletionOutput
from nanoinfer.plugins.structured.process import grammars_for
from nanoinfer.plugins.tools.message import message_of
from nanoinfer.sampling.params import SamplingParams, params_over
from nanoinfer.text.detokenizer import token_text
from nanoinfer.text.tokenizer import Tokenizer

UNPARSED = "%s A call will come back as plain text, unchecked."


def prepare_chats(
    tokenizer: Tokenizer, messages: Any, sampling_params: Any, asked: ToolOptions, **options: Any
) -> list[tuple[PreparedChat, SamplingParams]]:
    """Return each conversation as it is to be run, with the settings that the caller gave it."""
    may_fall_back = bool(asked.tools) and asked.tool_choice is None
    try:
        setup = ChatSetup(tokenizer, asked, **options)
        prompts = setup.prompts(messages)
    except ValueError as error:
        if not may_fall_back:
            raise
        setup, prompts = unchecked(tokenizer, messages, asked, str(error), options)
    settings = params_for_each(len(prompts), sampling_params, tokenizer)
    if may_fall_back and setup.tools and (obstacle := obstacle_to_checking(setup, settings)):
        setup, prompts = unchecked(tokenizer, messages, asked, obstacle, options)

    chats = []
    for prompt, params in zip(prompts, settings, strict=True):
        # Whoever asks only for JSON expects `text` to be that JSON, with no reasoning before it.
        wants_bare_text = params.structured_outputs and setup.budget is None and not setup.tools
        chats.append((setup.prepare(prompt, params, may_reason=not wants_bare_text), params))
    return chats


def unchecked(
    tokenizer: Tokenizer, messages: Any, asked: ToolOptions, cause: str, options: dict[str, Any]
) -> tuple[ChatSetup, list[Any]]:
    """A caller who gives no tool_choice may have tools of any form, and parse `text` alone."""
    prompts = chat_prompts(tokenizer, messages, tools=asked.tools, **options)
    logging.getLogger("nanoinfer").warning(UNPARSED, cause)
    return ChatSetup(tokenizer, asked._replace(tools=None), **options), prompts


def obstacle_to_checking(setup: ChatSetup, settings: list[SamplingParams]) -> str | None:
    if not find_spec("llguidance"):
        return "Tool calls need llguidance. Run: pip install llguidance."
    if any(params.structured_outputs for params in settings):
        return 'structured_outputs decides the whole answer, unless tool_choice is "auto".'
    if setup.support.shows_tools and not setup.support.format:
        return (
            "This template has a format for calls that nanoinfer does not know. With "
            'tool_choice="auto", the model is asked for another.'
        )
    try:
        grammar = setup.grammar(None)
    except ValueError as error:
        return str(error)
    return grammars_for(setup.tokenizer).objection(grammar)


def params_for_each(count: int, params: Any, tokenizer: Tokenizer) -> list[SamplingParams]:
    """Return the settings of `count` conversations, which are needed to choose their grammars.

    That is before `check_each` pairs prompts with settings, one at a time and with other defaults.
    """
    if params is None:
        params = params_over(chat_defaults(tokenizer))
    if isinstance(params, SamplingParams):
        return [params] * count
    given = list(islice(params, count + 1)) if isinstance(params, Iterable) else [params]
    if not all(isinstance(each, SamplingParams | None) for each in given):
        raise ValueError("sampling_params must be a SamplingParams, or one for each prompt.")
    if len(given) < count or (isinstance(params, Sized) and len(params) > count):
        raise wrong_count(count, len(params if isinstance(params, Sized) else given))
    return [each or params_over(tokenizer.sampling_defaults) for each in given[:count]]


def add_message(
    answer: CompletionOutput, chat: PreparedChat, asked: SamplingParams, tokenizer: Tokenizer
) -> None:
    """A call that was cut short is left out, so each call in the message is valid."""
    if not asked.detokenize:
        return
    parser = chat.new_parser()
    message = message_of(parser.feed(answer.text, is_last=True))
    calls = message.pop("tool_calls", [])[: parser.num_finished_calls]
    answer.message = {"role": "assistant", "content": "", **message}
    if calls:
        answer.message["tool_calls"] = calls
    if asked.skip_special_tokens and not chat.params.skip_special_tokens:
        for token_id in tokenizer.special_ids.intersection(answer.token_ids):
            answer.text = answer.text.replace(token_text(tokenizer, token_id), "")
