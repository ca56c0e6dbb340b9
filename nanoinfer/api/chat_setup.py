"""The one path of a chat with tools or reasoning, for LLM.chat and for every route of the server.

messages, tools --> a prompt, in the model's own format
tool_choice     --> a grammar, which starts after the reasoning
the answer      --> a parser for that format
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from nanoinfer.api.chat import chat_prompts, chosen_template
from nanoinfer.api.chat_constraint import ChatConstraint
from nanoinfer.api.messages import plain_data
from nanoinfer.plugins.structured.params import LONGEST, StructuredOutputsParams
from nanoinfer.plugins.structured.schemas import json_rule
from nanoinfer.plugins.tools import conversation
from nanoinfer.plugins.tools.definitions import read_tool_choice
from nanoinfer.plugins.tools.formats import (
    HERMES,
    MISTRAL,
    MISTRAL_ARGS,
    QWEN_XML,
    Json,
    TemplateTools,
    ToolFormat,
    probe_template,
)
from nanoinfer.plugins.tools.grammar import tool_grammar
from nanoinfer.plugins.tools.parser import MessageParser
from nanoinfer.plugins.tools.reasoning import ReasoningTags, tags_for
from nanoinfer.plugins.tools.xml_arguments import XmlMessageParser
from nanoinfer.sampling.config import Constraint
from nanoinfer.sampling.params import SamplingParams
from nanoinfer.text.chat import compile_template, render
from nanoinfer.text.settings import named_tokens
from nanoinfer.text.tokenizer import Tokenizer
from nanoinfer.validation import list_of, whole_number


class ToolOptions(NamedTuple):
    """As the caller gave them. The first three are OpenAI's, and the last is vLLM's."""

    tools: Any = None
    tool_choice: Any = None
    parallel_tool_calls: Any = None
    thinking_token_budget: Any = None


class PreparedChat(NamedTuple):
    prompt: Any
    params: SamplingParams
    format: ToolFormat | None  # None if no tool may be called
    tags: ReasoningTags | None
    schemas: dict[str, Json]

    def new_parser(self) -> MessageParser:
        if self.format and self.format.name == QWEN_XML.name:
            return XmlMessageParser(self.format, self.tags, self.schemas)
        return MessageParser(self.format, self.tags)


class ChatSetup:
    """What the conversations of one request share. `options` are those of `chat_prompts`."""

    def __init__(self, tokenizer: Tokenizer, asked: ToolOptions, **options: Any) -> None:
        self.tokenizer, self.budget = tokenizer, asked.thinking_token_budget
        if self.budget is not None:
            whole_number("thinking_token_budget", self.budget, 0)
        self.tools: list[Json] = plain_data("tools", list_of("tools", asked.tools))
        tool_choice = "auto" if asked.tool_choice is None else asked.tool_choice
        self.choice = read_tool_choice(self.tools, tool_choice, asked.parallel_tool_calls)
        self.template = chosen_template(tokenizer, options.get("chat_template"), bool(self.tools))
        self.options: dict[str, Any] = options | {"chat_template": self.template}
        self.grammars: dict[str | None, StructuredOutputsParams] = {}  # by the answer's schema

    def prompts(self, messages: Any) -> list[Any]:
        """Return a prompt for one conversation, or for each of a list of them."""
        knows_tools = bool(self.tools and self.support.format)
        tools = self.tools if knows_tools else None
        return chat_prompts(self.tokenizer, messages, tools=tools, adapt=self.adapt, **self.options)

    @property
    def support(self) -> TemplateTools:
        return template_tools(self.template, self.tokenizer)

    @property
    def format(self) -> ToolFormat:
        """The format of calls. A model that knows none of ours is asked for Hermes's."""
        return self.support.format or HERMES

    def adapt(self, messages: list[Json]) -> list[Json]:
        """Write into the messages whatever about tools the template would not write itself."""
        if not (self.tools or any(message.get("tool_calls") for message in messages)):
            return messages
        support = self.support
        if support.format in (MISTRAL, MISTRAL_ARGS):
            return conversation.with_short_ids(messages)
        if support.format and not support.shows_calls:
            return conversation.with_calls_as_text(messages, support.format)
        if support.format or (support.shows_calls and not self.tools):
            return messages

        # The model knows no format of ours, so we ask it for Hermes's.
        messages = conversation.with_calls_as_text(messages, HERMES)
        messages = conversation.with_results_from_the_user(messages)
        if not self.tools:
            return messages
        return conversation.with_tools_described(messages, self.tools, support.takes_system_message)

    def prepare(self, prompt: Any, params: SamplingParams, may_reason: bool = True) -> PreparedChat:
        """Return one of the prompts with the settings that it must run with."""
        format = self.format if self.choice.schemas else None
        is_continued = bool(self.options.get("continue_final_message"))
        tags = tags_for(prompt["prompt"], self.template, self.tokenizer, is_continued)
        tags = tags if may_reason else None
        shape = self.grammar(params.structured_outputs) if format else params.structured_outputs
        if format and params.structured_outputs:  # a marker inside the answer's JSON is only text
            format = format._replace(only_at_start=True)
        if format or (tags and (shape or self.budget is not None)):
            constraint = ChatConstraint(shape, self.choice.schemas, tags, self.budget)
            params = replace(params, structured_outputs=constraint)

        markers = "".join(format.markers) if format else ""
        markers += tags.start + tags.end if tags else ""
        if markers and any(token in markers for token in special_tokens(self.tokenizer)):
            params = replace(params, skip_special_tokens=False)  # the parser has to see them
        return PreparedChat(prompt, params, format, tags, self.choice.schemas)

    def grammar(self, shape: Constraint | None) -> StructuredOutputsParams:
        """Return the grammar of the calls, and of an answer in that `shape` that makes none."""
        format, choice, schema = self.format, self.choice, self.answer_schema(shape)
        if schema not in self.grammars:
            if choice.is_parallel is None:  # a model that never learnt to call tools repeats a call
                choice = choice._replace(is_parallel=self.support.format is not None)
            answer = None if schema is None else json.loads(schema)
            text = tool_grammar(format, choice, answer, special_tokens(self.tokenizer), json_rule)
            if len(text) > LONGEST:
                raise ValueError(
                    f"The tools' schemas take over {LONGEST:,} characters. Give fewer."
                )
            self.grammars[schema] = StructuredOutputsParams(grammar=text)
        return self.grammars[schema]

    def answer_schema(self, shape: Constraint | None) -> str | None:
        """Return the JSON schema that `shape` has, as text. Raise if calls cannot go with it."""
        schema = None
        if isinstance(shape, StructuredOutputsParams) and (shape.json or shape.json_object):
            schema = str(shape.json or '{"type": "object"}')
        elif shape and not self.choice.is_required:
            raise ValueError(
                "With tools, structured_outputs can only be JSON. Give a schema, or set "
                'tool_choice to "none".'
            )
        if schema is not None and self.format.only_at_start and not self.choice.is_required:
            raise ValueError(
                f"In the format of {self.format.name}, a call cannot be told from an answer in "
                "JSON. Give either tools or a schema for the answer, or set tool_choice to "
                '"required".'
            )
        return schema


@lru_cache(maxsize=16)
def template_tools(source: str, tokenizer: Tokenizer) -> TemplateTools:
    template, tokens = compile_template(source), named_tokens(tokenizer.folder)

    def write(messages: list[Json], tools: list[Json]) -> str:
        variables = tokens | {"tools": tools, "documents": None, "add_generation_prompt": False}
        return render(template, messages, variables, warns=False)

    return probe_template(write)


@lru_cache(maxsize=4)
def special_tokens(tokenizer: Tokenizer) -> Mapping[str, int]:
    return {token: i for token, i in tokenizer.added.items() if i in tokenizer.special_ids}
