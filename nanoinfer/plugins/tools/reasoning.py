"""A reasoning model thinks aloud, between two tokens of its own, before it answers.

    <think> The user wants JSON, so ... </think>  {"city": "Oslo"}
            free, but within a budget             a grammar starts here

parser.py takes the reasoning out of the text. This file steers the sampling.
"""

import math
from bisect import bisect_left
from collections.abc import Set
from itertools import accumulate
from typing import NamedTuple

from torch import Tensor

from nanoinfer.plugins.tools.formats import SPACE
from nanoinfer.sampling.config import LogitsProcessor
from nanoinfer.text.tokenizer import Tokenizer


class ReasoningTags(NamedTuple):
    start: str
    end: str
    label: str = ""  # text that follows the start, and is no part of the reasoning
    is_open: bool = False  # the prompt has the start already


KNOWN_TAGS = [
    ReasoningTags("<think>", "</think>"),
    ReasoningTags("[THINK]", "[/THINK]"),
    ReasoningTags("<|channel>", "<channel|>", label="thought"),
]


def tags_for(
    prompt: str, template: str, tokenizer: Tokenizer, is_continued: bool
) -> ReasoningTags | None:
    """Return the tags of the reasoning that may follow a prompt, if any may."""
    for tags in KNOWN_TAGS:
        if tags.end in template and {tags.start, tags.end} <= tokenizer.added.keys():
            if is_continued:  # the prompt ends inside the assistant's message
                is_open = prompt.rfind(tags.start) > prompt.rfind(tags.end)
                return tags._replace(is_open=True) if is_open else None
            ending = prompt.rstrip()
            if ending.endswith(tags.end):  # this is how a template turns reasoning off
                return None
            return tags._replace(is_open=ending.endswith(tags.start + tags.label))
    return None


class AnswerFinder:
    """Finds where an output's reasoning ends. As the output grows, it reads only the new tokens."""

    def __init__(self, tags: ReasoningTags, tokenizer: Tokenizer) -> None:
        self.tags, self.tokens = tags, tokenizer.tokens
        self.last_read: tuple[list[int], bytes, list[int]] = [], b"", [0]

    def start_of_answer(self, ids: list[int]) -> int | None:
        """Return the index of the first token after the reasoning, or None if that has not ended.

        We search the text, as the parser does, since a model may spell a tag out in several tokens.
        """
        (text, offsets), tags, end = self.read(ids), self.tags, self.tags.end.encode()
        if not (tags.is_open or text.lstrip(SPACE.encode()).startswith(tags.start.encode())):
            return 0
        at = text.find(end)
        return None if at < 0 else bisect_left(offsets, at + len(end))

    def read(self, ids: list[int]) -> tuple[bytes, list[int]]:
        """Return the text of `ids`, and the offsets at which its tokens start and the last ends."""
        old_ids, text, offsets = self.last_read
        if ids[: len(old_ids)] != old_ids:  # another sample, or a rejected draft
            old_ids, text, offsets = [], b"", [0]
        new = [self.tokens[token_id] for token_id in ids[len(old_ids) :]]
        offsets = [*offsets[:-1], *accumulate(map(len, new), initial=len(text))]
        text += b"".join(new)
        self.last_read = list(ids), text, offsets
        return text, offsets


def count_reasoning(tags: ReasoningTags, tokenizer: Tokenizer, ids: list[int]) -> int:
    start = AnswerFinder(tags, tokenizer).start_of_answer(ids)
    return len(ids) if start is None else start


class ReasonFirst:
    """A logits processor that ends the reasoning at its `budget`, and then hands over.

    `for_answer` sees only the answer's tokens. Like every processor, this one is a function of the
    output so far, so it needs no care for forks, drafts or restarts.
    """

    def __init__(
        self,
        tags: ReasoningTags,
        budget: int | None,
        for_answer: LogitsProcessor | None,
        tokenizer: Tokenizer,
        end_ids: Set[int],
    ) -> None:
        self.tags, self.budget = tags, budget
        self.for_answer, self.finder = for_answer, AnswerFinder(tags, tokenizer)
        self.start_id, self.end_id = tokenizer.added[tags.start], tokenizer.added[tags.end]
        # Special tokens are missing from the parser's text, and an answer may be still to come.
        unseen = tokenizer.special_ids - {self.end_id}
        self.barred = list(unseen | end_ids if for_answer else unseen - end_ids)
        # Models leave an empty line after their reasoning, which no grammar expects.
        ids = tokenizer.encode("\n\n", add_special_tokens=False)
        self.gap = ids if len(ids) == 1 else []

    def __call__(self, prompt_ids: list[int], output_ids: list[int], logits: Tensor) -> Tensor:
        start = self.finder.start_of_answer(output_ids)
        if start is None:
            return self.while_reasoning(len(output_ids) - (not self.tags.is_open), logits)
        if self.for_answer is None:
            return logits
        answer, optional = output_ids[start:], self.gap if start else [self.start_id]
        also_allowed = [] if answer else optional
        if start and answer[:1] == self.gap:
            answer = answer[1:]
        scores = logits[also_allowed]
        logits = self.for_answer(prompt_ids, answer, logits)
        logits[also_allowed] = scores
        return logits

    def while_reasoning(self, num_tokens: int, logits: Tensor) -> Tensor:
        if self.budget is not None and num_tokens >= self.budget:
            logits.fill_(-math.inf)
            logits[self.end_id] = 0
        else:
            logits[self.barred] = -math.inf
        return logits
