"""How each family of models writes a tool call.

A model calls a tool by writing text of a form that it was trained on. In Hermes's form it is:

    <tool_call>\\n{"name": "  get_weather  ", "arguments":   {"city": "Oslo"}  }\\n</tool_call>
    marker     opening       name         after_name        arguments         closing

A format is used in three places: conversation.py writes earlier calls in it, grammar.py constrains
the model to it, and parser.py reads the result.
"""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

Json = dict[str, Any]
SPACE = " \t\r\n"  # which may come before a marker that has to be at the start


class ToolFormat(NamedTuple):
    name: str
    markers: tuple[str, ...]  # Any of these begins the calls. We write the first.
    opening: str  # between the marker and the first call's name
    after_name: str
    separator: str | None  # from one call's arguments to the next name; None allows only one call
    closing: str  # after the last call's arguments
    before_name: str = '"name": "'  # the text just before every name, which the parser looks for
    only_at_start: bool = False  # for a marker that could also be ordinary JSON in an answer


HERMES = ToolFormat(
    "Hermes",
    markers=("<tool_call>",),
    opening='\n{"name": "',
    after_name='", "arguments": ',
    separator='}\n</tool_call>\n<tool_call>\n{"name": "',
    closing="}\n</tool_call>",
)
GRANITE = ToolFormat(
    "Granite 3",
    markers=("<tool_call>", "<|tool_call|>"),
    opening='[{"name": "',
    after_name='", "arguments": ',
    separator='}, {"name": "',
    closing="}]",
)
LLAMA3 = ToolFormat(
    "Llama 3",
    markers=('{"name": "', '{"type": "function", "name": "', '<|python_tag|>{"name": "'),
    opening="",
    after_name='", "parameters": ',
    separator=None,
    closing="}",
    only_at_start=True,
)
MISTRAL = GRANITE._replace(name="Mistral", markers=("[TOOL_CALLS]",))
MISTRAL_ARGS = ToolFormat(
    "Mistral, since Small 3.2",
    markers=("[TOOL_CALLS]",),
    opening="",
    after_name="[ARGS]",
    separator="[TOOL_CALLS]",
    closing="",
    before_name="[TOOL_CALLS]",
)
QWEN_XML = ToolFormat(  # its arguments are not JSON: see xml_arguments.py
    "Qwen3.5 and Qwen3-Coder",
    markers=("<tool_call>",),
    opening="\n<function=",
    after_name=">\n",
    separator="</function>\n</tool_call>\n<tool_call>\n<function=",
    closing="</function>\n</tool_call>",
    before_name="<function=",
)

PROBE = "probe"
FORMAT_OF_TEXT = {  # what a template writes for a call of PROBE, without any white space
    f'<tool_call>{{"name":"{PROBE}","arguments":': HERMES,
    f"<tool_call><function={PROBE}><parameter=": QWEN_XML,
    f'[TOOL_CALLS][{{"name":"{PROBE}","arguments":': MISTRAL,
    f"[TOOL_CALLS]{PROBE}[": MISTRAL_ARGS,
    f'{{"name":"{PROBE}","parameters":{{"probed"': LLAMA3,
}


class TemplateTools(NamedTuple):
    """What a chat template can do about tools."""

    format: ToolFormat | None  # None if its model has learnt no format that we know
    shows_tools: bool
    shows_calls: bool
    takes_system_message: bool


def probe_template(write: Callable[[list[Json], list[Json]], str]) -> TemplateTools:
    """Have a template `write` a conversation with one call, and see what comes out."""
    schema = {"type": "object", "properties": {"n": {"type": "integer", "description": "N"}}}
    tool = {"name": PROBE, "description": "A described tool", "parameters": schema}
    call = {"name": PROBE, "arguments": {"probed": 1}}
    question = {"role": "user", "content": "Hi"}
    answer = {"role": "assistant", "content": ""}
    calls = {"tool_calls": [{"id": "a" * 9, "type": "function", "function": call}]}

    def written(*messages: Json) -> str:
        try:
            return "".join(write(list(messages), [{"type": "function", "function": tool}]).split())
        except ValueError:
            return ""

    shows_tools = "Adescribedtool" in written(question)
    text = written(question, answer | calls)
    format = next((format for sign, format in FORMAT_OF_TEXT.items() if sign in text), None)
    if "<|start_of_role|>" in text and "probed" not in text:  # its template leaves calls to us
        format = GRANITE
    takes_system = "Rules" in written({"role": "system", "content": "Rules"}, question)
    return TemplateTools(
        format if shows_tools else None, shows_tools, "probed" in text, takes_system
    )


def write_calls(format: ToolFormat, functions: Sequence[Json]) -> str:
    """Return the text of some calls. Each function has a name, and its arguments or their JSON."""

    def one(function: Json) -> str:
        arguments = function.get("arguments") or {}
        text = (
            arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        )
        return f"{function['name']}{format.after_name}{text}"

    start = format.markers[0] + format.opening
    separator = format.separator or f"{format.closing}\n{start}"
    return start + separator.join(map(one, functions)) + format.closing
