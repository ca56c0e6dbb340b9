"""The grammar that holds a call to a real tool's name and schema, in llguidance's Lark syntax.

    start: TEXT | until_marker calls        free text, in which a marker may come up
    calls: opening call (separator call)* closing
    call:  "add" after_name %json {...} | "get_weather" after_name %json {...}

The model decides whether to call. Once it has written a marker, it can write only valid calls.
"""

import json
import re
from collections.abc import Callable, Mapping

from nanoinfer.plugins.tools.definitions import ToolChoice
from nanoinfer.plugins.tools.formats import QWEN_XML, SPACE, Json, ToolFormat
from nanoinfer.plugins.tools.xml_arguments import parameter_rules

ANY_TEXT = "/(?s:.*)/"


def tool_grammar(
    format: ToolFormat,
    choice: ToolChoice,
    answer_schema: Json | None,
    special: Mapping[str, int],
    json_rule: Callable[[Json], str],
) -> str:
    """Return the grammar of a whole answer. One with no call must fit `answer_schema`, if given.

    `special` has the ids of the special tokens, by their spellings.
    """

    def literal(text: str) -> str:
        return lark_literal(text, special)

    calls = [
        f"{literal(name + format.after_name)} tool_{i}" for i, name in enumerate(choice.schemas)
    ]
    may_repeat = choice.is_parallel and format.separator
    more = f"({literal(str(format.separator))} call)*" if may_repeat else ""
    rules = {
        "start": f"{literal(format.markers[0])} calls",
        "calls": f"{literal(format.opening)} call {more} {literal(format.closing)}",
        "call": " | ".join(calls),
    }
    for i, (name, schema) in enumerate(choice.schemas.items()):
        if format == QWEN_XML:
            rules |= parameter_rules(f"tool_{i}", name, schema, json_rule)
        else:
            rules[f"tool_{i}"] = json_rule(schema)
    if answer_schema is not None and not choice.is_required:
        rules["start"] += " | answer"
        rules["answer"] = json_rule(answer_schema)
    elif not choice.is_required:
        rules |= free_text_rules(format, special)
    return "\n".join(f"{name}: {rule}" for name, rule in rules.items())


def free_text_rules(format: ToolFormat, special: Mapping[str, int]) -> dict[str, str]:
    """Allow any text up to a marker, which may be a special token or spelled out in others."""
    spellings = " | ".join(map(json.dumps, format.markers))
    before = f"/[{json.dumps(SPACE)[1:-1]}]*/" if format.only_at_start else "TEXT"
    as_tokens = [lark_literal(marker, special) for marker in format.markers]
    by_token = [f"{before} {marker} calls" for marker in as_tokens if marker.startswith("<[")]
    return {
        "start": " | ".join(["TEXT", "until_marker calls", *by_token]),
        "until_marker[lazy]": f"{before} ({spellings})",  # lazy: it ends at the first marker
        "TEXT": ANY_TEXT,
    }


def lark_literal(text: str, special: Mapping[str, int]) -> str:
    """Return the Lark expression for exactly this text. A special token is written as its id."""
    inside = sorted((token for token in special if token in text), key=len, reverse=True)
    pieces = re.split(f"({'|'.join(map(re.escape, inside))})", text) if inside else [text]
    return " ".join(f"<[{special[p]}]>" if p in inside else json.dumps(p) for p in pieces if p)
