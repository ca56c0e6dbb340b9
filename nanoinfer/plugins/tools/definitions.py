"""Reading which tools a request offers, and whether the model must call one."""

import re
from collections import Counter
from reprlib import repr as short
from typing import Any, NamedTuple

from nanoinfer.plugins.tools.formats import Json
from nanoinfer.validation import flag, list_of, one_of

MOST_TOOLS = 512
NAME = re.compile(r"[\w.:/-]{1,128}", re.ASCII)  # none of these needs an escape in JSON
EXAMPLE = '{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}'
MAY_ADD_PROPERTIES = {
    "additionalProperties",
    "patternProperties",
    "allOf",
    "anyOf",
    "oneOf",
    "$ref",
}


class ToolChoice(NamedTuple):
    schemas: dict[str, Json]  # of the arguments of each tool that may be called, by its name
    is_required: bool
    is_parallel: bool | None  # whether an answer may have several calls, if the caller said


def read_tool_choice(tools: object, tool_choice: object, parallel: object) -> ToolChoice:
    """The arguments are OpenAI's `tools`, `tool_choice` and `parallel_tool_calls`."""
    if parallel is not None:
        flag("parallel_tool_calls", parallel)
    functions = [read_function(tool) for tool in list_of("tools", tools, MOST_TOOLS)]
    for name, count in Counter(function["name"] for function in functions).most_common(1):
        if count > 1:
            raise ValueError(f"Two of the tools are called {name}. Rename one.")
    schemas = {function["name"]: arguments_schema(function) for function in functions}

    mode: object
    match tool_choice:
        case {"type": "function"}:
            mode, names, parallel = "required", [read_function(tool_choice)["name"]], False
        case {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": list(allowed)}}:
            names = [read_function(tool)["name"] for tool in allowed]
        case _:
            mode, names = tool_choice, list(schemas)
    one_of("tool_choice, if it names no function,", mode, ["auto", "none", "required"])
    if unknown := [name for name in names if name not in schemas]:
        raise ValueError(f"tool_choice names {unknown[0]}, which is not among the tools. Add it.")
    if mode == "required" and not names:
        raise ValueError('tool_choice is "required", but there are no tools. Give some.')
    allowed_schemas = {name: schemas[name] for name in names if mode != "none"}
    return ToolChoice(
        allowed_schemas, mode == "required", None if parallel is None else bool(parallel)
    )


def read_function(tool: Any) -> Json:
    """Return a tool's function. A caller may also give the function alone, in a tool's place."""
    if not isinstance(tool, dict) or tool.get("type", "function") != "function":
        raise ValueError(
            f"Each of the tools must be a function, like {EXAMPLE}, not {short(tool)}."
        )
    function = tool.get("function", tool)
    name = function.get("name") if isinstance(function, dict) else None
    if not (isinstance(name, str) and NAME.fullmatch(name)):
        raise ValueError(
            "Each function in tools and tool_choice needs a name of 1 to 128 letters, digits or "
            f"the signs _ - . : /, not {short(name)}."
        )
    return dict(function)


def arguments_schema(function: Json) -> Json:
    """Return the schema to enforce. It forbids unlisted arguments, which would make a call fail."""
    given = function.get("parameters") or {"properties": {}}
    if not isinstance(given, dict) or given.get("type", "object") != "object":
        raise ValueError(
            f"In tools, the parameters of {function['name']} must be a JSON schema of the type "
            f'"object", not {short(given)}.'
        )
    schema: Json = given | {"type": "object"}
    listed, required = schema.get("properties"), schema.get("required", [])
    if isinstance(listed, dict) and isinstance(required, list):
        lists_all = all(isinstance(name, str) and name in listed for name in required)
        if lists_all and not MAY_ADD_PROPERTIES & schema.keys():
            schema["additionalProperties"] = False
    return schema
