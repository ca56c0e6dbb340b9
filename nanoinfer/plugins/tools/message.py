"""From a parser's deltas to the assistant's message, in OpenAI's form."""

import secrets
import string
from collections.abc import Iterable

from nanoinfer.plugins.tools.formats import Json
from nanoinfer.plugins.tools.parser import MessageDelta


def new_call_id() -> str:
    """Return nine random letters and digits, the only form that Mistral's templates accept."""
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(9))


def message_of(deltas: Iterable[MessageDelta]) -> Json:
    """Return the fields that the deltas add to a message."""
    message: Json = {}
    calls: list[Json] = []
    for kind, text in deltas:
        if kind == "name":
            function = {"name": text, "arguments": ""}
            calls.append({"id": new_call_id(), "type": "function", "function": function})
        elif kind == "arguments":
            if not calls:  # its name was in an earlier chunk of a stream
                calls.append({"function": {"arguments": ""}})
            calls[-1]["function"]["arguments"] += text
        else:
            message[kind] = message.get(kind, "") + text
    return message | ({"tool_calls": calls} if calls else {})
