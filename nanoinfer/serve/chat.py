"""/v1/chat/completions: a conversation in, and the assistant's next message out."""

from reprlib import repr as short
from typing import Any

from nanoinfer.api.chat_setup import ChatSetup, ToolOptions
from nanoinfer.plugins.tools.reasoning import AnswerFinder
from nanoinfer.serve.chat_choice import ChoiceWriter
from nanoinfer.serve.completion_request import CompletionRequest
from nanoinfer.serve.fields import (
    MOST_ALTERNATIVES,
    Body,
    check_fields,
    flag_in,
    object_in,
    sampling_params,
)
from nanoinfer.text.tokenizer import Tokenizer
from nanoinfer.validation import list_of, one_of, whole_number

OWN = ["messages", "max_completion_tokens", "logprobs", "top_logprobs", "add_generation_prompt"]
OWN += ["continue_final_message", "chat_template_kwargs", "reasoning_effort", *ToolOptions._fields]
# Small models have no setting for their effort, so we give each a budget of tokens.
EFFORTS = {"none": 0, "minimal": 128, "low": 512, "medium": 2048}
UNLIMITED_EFFORTS = ["high", "xhigh", "max"]


def read_chat(
    body: Body, tokenizer: Tokenizer, chat_template: str | None = None
) -> CompletionRequest:
    check_fields(body, OWN)
    alternatives = whole_number("top_logprobs", body.get("top_logprobs", 0), 0, MOST_ALTERNATIVES)
    if alternatives and not flag_in(body, "logprobs"):
        raise ValueError("top_logprobs needs logprobs to be true.")
    defaults = tokenizer.sampling_defaults
    params = sampling_params(
        body,
        defaults,
        max_tokens=token_limit(body) or defaults.get("max_tokens"),
        logprobs=alternatives if flag_in(body, "logprobs") else None,
    )
    setup = ChatSetup(
        tokenizer,
        tool_options(body),
        chat_template=chat_template,
        add_generation_prompt=flag_in(body, "add_generation_prompt", default=True),
        continue_final_message=flag_in(body, "continue_final_message"),
        chat_template_kwargs=object_in(body, "chat_template_kwargs"),
    )
    [prompt] = setup.prompts(read_messages(body.get("messages")))
    chat = setup.prepare(prompt, params)
    return CompletionRequest(
        [prompt],
        chat.params,
        "chat.completion",
        "chat.completion.chunk",
        "chatcmpl",
        ChoiceWriter(chat, tokenizer, alternatives),
        count_reasoning=chat.tags and AnswerFinder(chat.tags, tokenizer).count_reasoning,
        returns_ids=flag_in(body, "return_token_ids"),
    )


def tool_options(body: Body) -> ToolOptions:
    effort = body.get("reasoning_effort", "high")
    effort = one_of("reasoning_effort", effort, [*EFFORTS, *UNLIMITED_EFFORTS])
    given = {name: body[name] for name in ToolOptions._fields if name in body}
    return ToolOptions(**{"thinking_token_budget": EFFORTS.get(effort)} | given)


def token_limit(body: Body) -> int | None:
    """Read max_completion_tokens, or its older name max_tokens."""
    names = [name for name in ("max_completion_tokens", "max_tokens") if name in body]
    limits = {whole_number(name, body[name], 1) for name in names}
    if len(limits) > 1:
        raise ValueError("max_completion_tokens and max_tokens disagree. Give only one of them.")
    return limits.pop() if limits else None


def read_messages(value: object) -> list[dict[str, Any]]:
    messages = list_of("messages", value)
    if not (messages and all(isinstance(message, dict) for message in messages)):
        raise ValueError('messages must be a list, as in [{"role": "user", "content": "Hello"}].')
    for message in messages:
        content = message.get("content")
        for part in content if isinstance(content, list) else []:
            if isinstance(part, dict):
                check_part(part)
    # "developer" is OpenAI's newer name for the role that templates know as "system".
    return [m | {"role": "system"} if m.get("role") == "developer" else m for m in messages]


def check_part(part: dict[str, Any]) -> None:
    """LLM.chat takes an image by its path too. A client must not make the server read files."""
    if one_of("In messages, a part's type", part.get("type"), ["text", "image_url"]) == "image_url":
        image = part.get("image_url")
        url = image.get("url") if isinstance(image, dict) else image
        if not (isinstance(url, str) and url.startswith("data:")):
            raise ValueError(
                f"In messages, an image_url must be a data URL, not {short(url)}. The server "
                'fetches nothing: send the file itself, as "data:image/png;base64,...".'
            )
