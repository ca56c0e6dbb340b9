"""The text of one answer as it grows, and the stop strings that may end it.

A stop string need not start or end at a token boundary. With the stop string "day Fri":

    tokens      " Thursday"  " Friday"
    text        " Thurs|day"  " Fri|day"      the answer is " Thurs"

When " Thursday" arrives, "day" may be the start of the stop string. So it is held back until later
characters show whether it is.
"""

from collections.abc import Sequence

from nanoinfer.text.detokenizer import Detokenizer, token_text
from nanoinfer.text.tokenizer import Tokenizer


def first_stop(text: str, num_old: int, stops: Sequence[str]) -> tuple[int, str] | None:
    """Return (where it starts, the stop string) for the earliest one in `text`, or else None.

    The first `num_old` characters were there before the newest token. A stop string may start in
    them, but one that lies wholly in them does not count. If two start together, take the shorter.
    """
    found = [(text.find(stop, max(0, num_old - len(stop) + 1)), stop) for stop in stops]
    return min(((at, stop) for at, stop in found if at >= 0), default=None)


def certain_part(text: str, stops: Sequence[str]) -> str:
    """Return `text` without any last characters that might be the start of a stop string.

    `text` holds no whole stop string. It is fine to hold back characters that cannot start one, but
    always fewer than the longest stop string has. With no stop strings, nothing is held back.
    """
    in_doubt = max(map(len, stops), default=1) - 1
    return text[: max(0, len(text) - in_doubt)]


class OutputText:
    """Decodes tokens into `text`, and cuts it at the first stop string."""

    def __init__(
        self, tokenizer: Tokenizer, stop: Sequence[str], include_stop: bool, skip_special: bool
    ) -> None:
        self.detokenizer = Detokenizer(tokenizer)
        self.stop, self.include_stop = stop, include_stop
        self.skipped = tokenizer.special_ids if skip_special else frozenset()
        if stop:  # a special token that a stop string spells out must reach the text, to be found
            self.skipped -= {
                i for i in self.skipped if any(token_text(tokenizer, i) in s for s in stop)
            }
        self.text = ""
        self.finished = False
        self.num_certain = self.num_shown = 0

    @property
    def certain(self) -> str:
        """The text that no stop string can still remove."""
        if self.finished:
            return self.text
        end = max(len(certain_part(self.text, self.stop)), self.num_certain)
        while end < len(self.text) and not any(s.startswith(self.text[end:]) for s in self.stop):
            end += 1  # `certain_part` may hold back characters that begin no stop string
        self.num_certain = end
        return self.text[:end]

    def push(self, token_id: int, may_stop: bool = True) -> str | None:
        """Add a token. If it completes a stop string, cut the text there and return the string."""
        if token_id in self.skipped:
            return None
        num_old = len(self.text)
        self.text += self.detokenizer.push(token_id)
        if not (may_stop and self.stop and (found := first_stop(self.text, num_old, self.stop))):
            return None
        at, stop = found
        self.text = self.text[: at + len(stop) if self.include_stop else at]
        self.detokenizer.flush()  # discard the bytes of an incomplete character
        return stop

    def finish(self) -> None:
        """End the text. There will be no more tokens, so nothing more is held back."""
        self.text += self.detokenizer.flush()
        self.finished = True

    def take_new_text(self) -> str:
        """Return the text that has become certain since the last call."""
        piece = self.certain[self.num_shown :]
        self.num_shown += len(piece)
        return piece
