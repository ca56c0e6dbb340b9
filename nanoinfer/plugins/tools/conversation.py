"""Putting tools, calls and results into a conversation, where its template would leave them out."""

import hashlib
import json
from typing import Any

from nanoinfer.plugins.tools.formats import HERMES, Json, ToolFormat, write_calls

INSTRUCTIONS = """You can call these tools:
<tools>
{tools}
</tools>

To call one, write its name and its arguments as JSON, in this form:
{example}"""
EXAMPLE = write_calls(HERMES, [{"name": "NAME", "arguments": '{"ARGUMENT": VALUE}'}])


def with_tools_described(messages: list[Json], tools: list[Json], in_system: bool) -> list[Json]:
    """Describe the tools in the first message, which is a prefix that every turn shares."""
    lines = "\n".join(json.dumps(tool, ensure_ascii=False) for tool in tools)
    instructions = INSTRUCTIONS.format(tools=lines, example=EXAMPLE)
    first, *others = messages
    if first["role"] == "system":
        return [first | {"content": joined(first.get("content"), "\n\n", instructions)}, *others]
    if in_system:
        return [{"role": "system", "content": instructions}, *messages]
    return [first | {"content": joined(instructions, "\n\n", first.get("content"))}, *others]


def with_short_ids(messages: list[Json]) -> list[Json]:
    """Replace each id of a call by a hash of nine characters, as Mistral's templates require."""

    def shortened(owner: Any, key: str) -> Any:
        if not isinstance(owner, dict) or key not in owner or len(str(owner[key])) == 9:
            return owner
        return owner | {key: hashlib.sha256(ascii(owner[key]).encode()).hexdigest()[:9]}

    def in_message(message: Json) -> Json:
        calls = [shortened(call, "id") for call in message.get("tool_calls", [])]
        return dict(shortened(message, "tool_call_id")) | ({"tool_calls": calls} if calls else {})

    return list(map(in_message, messages))


def with_calls_as_text(messages: list[Json], format: ToolFormat) -> list[Json]:
    """Write each earlier call into its message's content, as the model itself wrote it."""

    def as_text(message: Json) -> Json:
        functions = list(map(function_of, message["tool_calls"]))
        content = joined(message.get("content"), "\n", write_calls(format, functions))
        return {key: v for key, v in message.items() if key != "tool_calls"} | {"content": content}

    return [as_text(message) if message.get("tool_calls") else message for message in messages]


def with_results_from_the_user(messages: list[Json]) -> list[Json]:
    """Give tools' results as the user's, for a model with no such role. Neighbours are merged."""
    result: list[Json] = []
    for message, earlier in zip(messages, [None, *messages], strict=False):
        if message["role"] == "tool":
            content = joined("<tool_response>\n", message.get("content"), "\n</tool_response>")
            if earlier and earlier["role"] == "tool":
                content = joined(result.pop()["content"], "\n", content)
            message = {"role": "user", "content": content}
        result.append(message)
    return result


def function_of(call: Any) -> Json:
    function = call.get("function", call) if isinstance(call, dict) else None
    if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
        raise ValueError(
            'In messages, a tool call is like {"type": "function", "function": {"name": "add", '
            '"arguments": "{}"}}.'
        )
    return function


def joined(*contents: str | list[Json] | None) -> str | list[Json]:
    """Join the contents of messages. The result is a list of parts only if it has an image."""
    parts: list[Json] = []
    for content in filter(None, contents):
        parts += [{"type": "text", "text": content}] if isinstance(content, str) else content
    if any(part["type"] != "text" for part in parts):
        return parts
    return "".join(part["text"] for part in parts).lstrip("\n")
