"""/v1/completions: text in, and its continuation out."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from reprlib import repr as short
from typing import Any

from nanoinfer.api.prompts import Prompt, TokensPrompt
from nanoinfer.sampling.result import Logprobs
from nanoinfer.serve.fields import MOST_ALTERNATIVES, Body, check_fields, flag_in, sampling_params
from nanoinfer.serve.order import Json, Order, Piece, finite, token_name
from nanoinfer.text.tokenizer import Tokenizer
from nanoinfer.validation import whole_number


def read_completion(body: Body, tokenizer: Tokenizer) -> Order:
    check_fields(body, ["prompt", "echo", "logprobs", "best_of"])
    echo, logprobs = flag_in(body, "echo"), body.get("logprobs")
    if logprobs is not None:
        whole_number("logprobs", logprobs, 0, MOST_ALTERNATIVES)
    max_tokens = whole_number("max_tokens", body.get("max_tokens", 16), 0 if echo else 1)
    params = sampling_params(
        body,
        tokenizer.sampling_defaults,
        max_tokens=max(max_tokens, 1),
        best_of=body.get("best_of"),
        logprobs=logprobs,
        prompt_logprobs=logprobs if echo else None,
    )
    choice = partial(write_choice, tokenizer, Counter(), echo)
    kind, prompts = "text_completion", read_prompts(body.get("prompt"))
    return Order(prompts, params, kind, kind, "cmpl", choice, scores_only=max_tokens == 0)


def read_prompts(value: object) -> list[Prompt]:
    """A prompt is a string or a list of ids, and there may be a list of either."""
    several = isinstance(value, list) and value and not isinstance(value[0], int | float)
    prompts: list[Any] = value if isinstance(value, list) and several else [value]
    if not all(isinstance(p, str) or (isinstance(p, list) and p) for p in prompts):
        raise ValueError(
            f"prompt must be a string, a list of token ids, or a list of those, not {short(value)}."
        )
    return [p if isinstance(p, str) else TokensPrompt(prompt_token_ids=p) for p in prompts]


def write_choice(
    tokenizer: Tokenizer, sent: Counter[tuple[str, int]], echo: bool, piece: Piece, streamed: bool
) -> Json:
    """`sent` counts the characters that each answer's earlier pieces have had."""
    output, text, logprobs = piece.output, piece.text, None
    if echo and piece.is_first:
        ids = output.prompt_token_ids
        text = (tokenizer.decode(ids) if output.prompt is None else output.prompt) + text
    if piece.logprobs is not None:
        ids, entries = piece.token_ids, list[Logprobs | None](piece.logprobs)
        if echo and piece.is_first:
            ids, entries = output.prompt_token_ids + ids, (output.prompt_logprobs or []) + entries
        answer, lengths = (output.request_id, piece.sample), [characters(tokenizer, i) for i in ids]
        *offsets, sent[answer] = accumulate(lengths, initial=sent[answer])
        logprobs = write_logprobs(tokenizer, ids, entries) | {"text_offset": offsets}
    return {"text": text, "logprobs": logprobs}


def characters(tokenizer: Tokenizer, token_id: int) -> int:
    """Return how many characters begin in a token."""
    return sum(byte & 0xC0 != 0x80 for byte in tokenizer.token_bytes(token_id))


def write_logprobs(
    tokenizer: Tokenizer, ids: list[int], entries: Sequence[Logprobs | None]
) -> Json:
    """The first token of a prompt has no entry, since nothing predicts it."""

    def name(token_id: int) -> str:
        return token_name(tokenizer.token_bytes(token_id))

    return {
        "tokens": list(map(name, ids)),
        "token_logprobs": [
            finite(entry[i].logprob) if entry else None
            for i, entry in zip(ids, entries, strict=True)
        ],
        "top_logprobs": [
            {name(i): finite(found.logprob) for i, found in entry.items()} if entry else None
            for entry in entries
        ],
    }
