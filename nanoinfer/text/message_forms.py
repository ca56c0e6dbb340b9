"""Finding the form of a conversation that a chat template can read.

Clients write one conversation in several ways, and most templates read only one of them:

    a content             "Hi"         [{"type": "text", "text": "Hi"}]
    a call's arguments    {"n": 1}     '{"n": 1}'
    no content            left out     ""  or None

In a wrong form a template raises, or leaves the text out, or prints Python's repr of it. So we try
the template on a copy that has a marker in place of each text, and see which markers come out.
"""

import itertools
import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

Message = dict[str, Any]

# These characters are of Unicode's private area. A repr escapes them, and so hides a marker.
MARKER, ANY_MARKER, NOT_FOR_PRINTING = "\ue000{}\ue001", "\ue000([0-9]{1,9})\ue001", "\ue002"


class Form(NamedTuple):
    content: str  # "as given", "string" or "parts"
    no_content: str  # "left out", "empty" or "none"
    arguments: str  # "parsed" or "text"


class Trial(NamedTuple):
    form: Form
    lost: list[int]  # the messages of which some text does not come out
    num_faults: int


FORMS = [  # Of those that do equally well, the first is taken.
    Form(*choices)
    for choices in itertools.product(
        ["as given", "string", "parts"], ["left out", "empty", "none"], ["parsed", "text"]
    )
]


def readable_form(write: Callable[[list[Message]], str], messages: list[Message]) -> Trial:
    """Return the form in which the template, which `write` runs, shows the most of `messages`."""
    owners: list[int] = []  # the number of each marker's message

    def new_marker(number: int) -> str:
        owners.append(number)
        return MARKER.format(len(owners) - 1)

    marked = [with_markers(m, partial(new_marker, number)) for number, m in enumerate(messages)]
    trials: list[Trial] = []
    tried = []
    for form in FORMS:
        if (version := [in_form(message, form) for message in marked]) in tried:
            continue
        tried.append(version)
        try:
            text = write(version)
        except ValueError:
            continue
        shown = set(map(int, re.findall(ANY_MARKER, text)))
        lost = [number for marker, number in enumerate(owners) if marker not in shown]
        trials.append(Trial(form, lost, len(lost) + text.count(NOT_FOR_PRINTING)))
        if not trials[-1].num_faults:
            break
    return min(trials, key=lambda trial: trial.num_faults, default=Trial(FORMS[0], [], 0))


def with_markers(message: Message, new_marker: Callable[[], str]) -> Message:
    def marked_part(part: Message) -> Message:
        text = {"text": new_marker()} if part.get("text") else {}
        return part | text | {"never_read": NOT_FOR_PRINTING}

    def marked_arguments(arguments: Any) -> Any:
        if isinstance(arguments, str) and isinstance(parsed(arguments), dict):
            return as_text({new_marker(): 1})
        return arguments

    if content := message.get("content"):
        marked = new_marker() if isinstance(content, str) else list(map(marked_part, content))
        message = message | {"content": marked}
    return with_arguments(message, marked_arguments)


def in_form(message: Message, form: Form) -> Message:
    """Return a copy of `message` in this form. A string cannot hold images, and leaves them out."""
    message = with_arguments(message, parsed if form.arguments == "parsed" else as_text)
    content = message.get("content")
    if content is None:
        if form.no_content == "left out":
            return message
        content = None if form.no_content == "none" else ""
    if form.content == "parts" and isinstance(content, str):
        content = [{"type": "text", "text": content}]
    elif form.content == "string" and isinstance(content, list):
        content = "\n".join(part["text"] for part in content if part["type"] == "text")
    return message | {"content": content}


def with_arguments(message: Message, change: Callable[[Any], Any]) -> Message:
    """Return a copy of `message`, with `change` applied to the arguments of each tool call."""

    def changed(call: Any) -> Any:
        match call:
            case {"function": {"arguments": arguments} as function}:
                return call | {"function": function | {"arguments": change(arguments)}}
        return call

    calls = message.get("tool_calls")
    return message | {"tool_calls": list(map(changed, calls))} if calls else message


def parsed(arguments: Any) -> Any:
    """OpenAI's clients send JSON text, and most templates expect it parsed."""
    try:
        return json.loads(arguments)
    except (TypeError, ValueError, RecursionError):
        return arguments


def as_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
