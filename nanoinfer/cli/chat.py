"""Chatting on the command line: one turn, or a conversation.

The model remembers nothing, so every turn sends the whole conversation again. That costs little,
since all but the newest message is still in the prefix cache.
"""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Any

from nanoinfer.api.chat import chat_prompts
from nanoinfer.api.inputs import Refused, check, checked_request
from nanoinfer.files import as_text
from nanoinfer.sampling.config import num_samples
from nanoinfer.sampling.params import SamplingParams
from nanoinfer.text.chat import find_template
from nanoinfer.text.message_forms import Message

if TYPE_CHECKING:
    from nanoinfer import LLM, RequestOutput, Step


def run_chat(llm: LLM, arguments: Namespace, params: SamplingParams) -> None:
    """Answer `arguments.prompt`. If that is None, hold a conversation on stdin."""
    find_template(llm.get_tokenizer().folder)  # fail now, and not after the first question
    opening, images = opening_of(arguments), getattr(arguments, "image", [])
    if arguments.prompt is not None:
        answer(llm, [*opening, question(arguments.prompt, images)], params, [])
    elif num_samples(params) > 1:
        raise ValueError("A conversation continues from one answer. Drop --n, or give a prompt.")
    else:
        if images:  # if the images are bad, fail before the first question
            checked_request(llm.engine, prompt_for(llm, [*opening, question("?", images)]), params)
        converse(llm, opening, images, params)


def opening_of(arguments: Namespace) -> list[Message]:
    return [{"role": "system", "content": arguments.system}] if "system" in arguments else []


def question(text: str, images: list[str]) -> Message:
    parts = [*({"type": "image", "image": path} for path in images), {"type": "text", "text": text}]
    return {"role": "user", "content": parts if images else text}


def converse(llm: LLM, opening: list[Message], images: list[str], params: SamplingParams) -> None:
    note("Type a message. /new starts again, Ctrl-C stops an answer, and /exit or Ctrl-D exits.")
    history: list[Message] = []
    for line in typed_lines():
        if line == "/new":
            history = []
            continue
        pieces: list[str] = []
        try:
            turns = [*history, question(line, [] if history else images)]
            turns = newest_that_fit(llm, opening, turns, params)
            output = answer(llm, opening + turns, params, pieces)
            sizes = len(output.prompt_token_ids), len(output.outputs[0].token_ids)
            note(f"{sizes[0]} + {sizes[1]} tokens, {output.num_cached_tokens} from the cache")
            if output.outputs[0].finish_reason == "length":
                note("The answer was cut short. --max-tokens allows more.")
        except KeyboardInterrupt:
            print(flush=True)
        except ValueError as error:  # one bad message does not end the conversation
            note(f"error: {error}")
            continue
        if pieces:
            history = [*turns, {"role": "assistant", "content": "".join(pieces).strip()}]


def newest_that_fit(
    llm: LLM, opening: list[Message], turns: list[Message], params: SamplingParams
) -> list[Message]:
    """Forget the oldest questions and answers, until there is room for another answer."""
    longest = llm.engine.config.longest_text
    room = min(params.max_tokens or longest, longest // 4)
    for start in range(0, len(turns), 2):
        checked = check(llm.engine, 0, prompt_for(llm, opening + turns[start:]), params)
        if not isinstance(checked, Refused) and len(checked.prompt_ids) + room <= longest:
            break
    if start and not isinstance(checked, Refused):
        note(f"Only {longest} tokens fit, so the {start} oldest messages are forgotten.")
    return turns[start:]


def answer(
    llm: LLM, messages: list[Message], params: SamplingParams, pieces: list[str]
) -> RequestOutput:
    """Print the answer as it comes. `pieces` keeps what was printed, even after Ctrl-C."""

    def show(step: Step) -> None:
        piece = "".join(step.new_text.values())
        print(piece if any(pieces) else piece.lstrip(), end="", flush=True)
        pieces.append(piece)

    streams = num_samples(params) == 1
    with llm.observe(show) if streams else nullcontext():
        [output] = llm.generate_iter([prompt_for(llm, messages)], params)
    if output.error:
        raise ValueError(output.error)
    print(*(one.text.lstrip() for one in output.outputs if not streams), sep="\n---\n", flush=True)
    return output


def prompt_for(llm: LLM, messages: list[Message]) -> Any:
    return chat_prompts(llm.get_tokenizer(), messages)[0]


def typed_lines() -> Iterator[str]:
    """Yield each line that is not blank, until /exit or the end of the input."""
    if sys.stdin.isatty() and sys.stdout.isatty():
        with suppress(ImportError):  # Windows has none
            import readline  # noqa: F401 (importing it gives `input` its arrow keys)
        lines: Iterator[str] = iter(lambda: input("> "), None)
    else:
        lines = as_text(sys.stdin.buffer)
    with suppress(EOFError):
        for line in map(str.strip, lines):
            if line == "/exit":
                return
            if line:
                yield line


def note(text: str) -> None:
    print(f"[{text}]", file=sys.stderr, flush=True)
