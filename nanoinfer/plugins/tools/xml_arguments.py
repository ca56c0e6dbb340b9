"""Qwen3.5 and Qwen3-Coder write a call's arguments one by one, and not as a JSON object.

    <function=get_weather>
    <parameter=city>
    Oslo                     a string stands as it is, with no quotes or escapes
    </parameter>
    <parameter=days>
    3                        any other value is JSON
    </parameter>
    </function>

Only the schema says whether 3 is a number or a string, so the grammar and the parser both use it.
"""

import json
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from nanoinfer.plugins.tools.formats import Json, ToolFormat
from nanoinfer.plugins.tools.parser import MessageParser
from nanoinfer.plugins.tools.reasoning import ReasoningTags

END = "\n</parameter>\n"
PARAMETER = re.compile(rf"<parameter=([^\n]*)>\n(.*?){END}", re.DOTALL)
# These keywords of JSON Schema only describe a value, and do not constrain it.
ANNOTATIONS = {"title", "description", "default", "examples", "$schema", "$id", "$comment"}
DEFINITIONS = {"$defs", "definitions"}
OF_A_PLAIN_OBJECT = {"type", "properties", "required", "additionalProperties"}


class Text(NamedTuple):
    """A string that can be written with no quotes."""

    choices: tuple[str, ...] = ()  # none means any
    shortest: int = 0
    longest: int | None = None
    may_be_null: bool = False


def as_text(schema: object, root: Json, depth: int = 0) -> Text | None:
    """Return what a schema asks of a string, or None if its value has to be written as JSON."""
    if not isinstance(schema, dict) or depth > 8:
        return None
    match {key: value for key, value in schema.items() if key not in ANNOTATIONS}:
        case {"$ref": str(path), **rest} if not rest:
            folder, _, name = path.removeprefix("#/").partition("/")
            known = root.get(folder)
            return as_text(known.get(name), root, depth + 1) if isinstance(known, dict) else None
        case {"anyOf": [one, {"type": "null"}], **rest} if not rest:
            text = as_text(one, root, depth + 1)
            return text._replace(may_be_null=True) if text else None
        case {"type": ["string", "null"], **rest} if not rest:
            return Text(may_be_null=True)
        case {"type": "string", "enum": list(values), **rest} if not rest:
            choices = tuple(v for v in values if isinstance(v, str) and END.rstrip() not in v)
            return Text(choices) if choices else None
        case {"type": "string", **rest} if rest.keys() <= {"minLength", "maxLength"}:
            is_whole = all(type(limit) is int for limit in rest.values())
            return Text((), rest.get("minLength", 0), rest.get("maxLength")) if is_whole else None
    return None


def text_rule(text: Text) -> str:
    """Return the rule for a string. It must not contain the end tag, where the parser stops."""
    longest = "" if text.longest is None else text.longest
    free = f"(/(?s:.{{{text.shortest},{longest}}})/ & ~/(?s:.*)\\n<\\/parameter>(?s:.*)/)"
    choices = [*map(json.dumps, text.choices)] or [free]
    choices += ['"null"'] if text.may_be_null else []
    return f"({' | '.join(choices)}) {json.dumps(END)}"


def parameter_rules(
    rule: str, name: str, schema: Json, json_rule: Callable[[Json], str]
) -> dict[str, str]:
    """Return the grammar of one tool's arguments, as `rule` and the rules that it uses."""
    properties, required = schema.get("properties", {}), schema.get("required", [])
    if not is_plain(schema):
        raise ValueError(
            f"This model writes arguments one by one. So in tools, the parameters of {name} must "
            "list their properties, and may refer only to $defs."
        )
    shared = {key: schema[key] for key in DEFINITIONS if key in schema}
    rules, parts = {}, []
    for number, (key, own) in enumerate(properties.items()):
        value = f"{rule}_{number}"
        if text := as_text(own, schema):
            rules[f"{value}[lazy]"] = text_rule(text)
        else:
            rules[value] = f"{json_rule({'allOf': [own]} | shared)} {json.dumps(END)}"
        start = json.dumps(f"<parameter={key}>\n")
        parts.append(f"({start} {value}){'' if key in required else '?'}")
    return rules | {rule: " ".join(parts) or '""'}


def is_plain(schema: Json) -> bool:
    """Return whether the schema is a list of properties that can each be enforced separately."""
    properties, required = schema.get("properties", {}), schema.get("required", [])
    return (
        schema.keys() <= OF_A_PLAIN_OBJECT | DEFINITIONS | ANNOTATIONS
        and isinstance(properties, dict)
        and bool(properties or schema.get("additionalProperties") is False)
        and isinstance(required, list)
        and all(isinstance(key, str) and key in properties for key in required)
        and not any("\n" in key for key in properties)
        and not re.search(r'"\$ref": "(?!#/(\$defs|definitions)/)', json.dumps(schema))
    )


class XmlMessageParser(MessageParser):
    """A parser that turns these arguments into JSON, and sends each as soon as it is whole."""

    def __init__(
        self, format: ToolFormat, tags: ReasoningTags | None, schemas: Mapping[str, Json]
    ) -> None:
        super().__init__(format, tags)
        self.schemas, self.num_arguments = schemas, 0

    def in_arguments(self) -> None:
        schema = self.schemas.get(self.name, {})
        while END in self.unread and (parameter := PARAMETER.match(self.unread)):
            (key, value), self.unread = parameter.groups(), self.unread[parameter.end() :]
            text = as_text(schema.get("properties", {}).get(key), schema)
            if text and not (text.may_be_null and value == "null"):
                value = json.dumps(value, ensure_ascii=False)
            before = ", " if self.num_arguments else "{"
            self.send("arguments", f"{before}{json.dumps(key, ensure_ascii=False)}: {value}")
            self.num_arguments += 1
        if self.unread.startswith("</function>"):
            self.send("arguments", "}" if self.num_arguments else "{}")
            self.num_finished_calls, self.num_arguments = self.num_finished_calls + 1, 0
            self.state = self.between_calls
