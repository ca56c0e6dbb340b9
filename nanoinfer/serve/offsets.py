"""Where in a completion's text each of its tokens begins, counted in characters.

The tokens need not spell the text. A tokenizer may add a start token and a space:

    tokens    "<s>"   " Hello"   " there"
    text              "Hello"    " there"
    offsets   0       0          5
"""

from collections.abc import Collection
from itertools import accumulate

from nanoinfer.text.tokenizer import Tokenizer


def prompt_offsets(tokenizer: Tokenizer, ids: list[int], text: str) -> list[int]:
    """Follow the tokens through the text that they were made from."""
    content, position, count, offsets = text.encode(), 0, 0, []
    for token_id in ids:
        offsets.append(count)
        token = tokenizer.token_bytes(token_id)
        if not content.startswith(token, position):
            token = b"" if token_id in tokenizer.special_ids else token.removeprefix(b" ")
        count += characters(content[position : position + len(token)])
        position += len(token)
    return offsets


def answer_offsets(
    tokenizer: Tokenizer, ids: list[int], hidden: Collection[int], start: int
) -> list[int]:
    """Return each token's offset, and then that of the end. `hidden` tokens have no text."""
    lengths = (0 if i in hidden else characters(tokenizer.token_bytes(i)) for i in ids)
    return list(accumulate(lengths, initial=start))


def characters(content: bytes) -> int:
    """Return how many characters begin in these bytes of UTF-8."""
    return sum(byte & 0xC0 != 0x80 for byte in content)
