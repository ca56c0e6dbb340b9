"""A reasoning model writes its reasoning between two tags, and then its answer.

    <think> The user wants JSON, so ... </think>  {"city": "Oslo"}
            free, but within a budget             a grammar starts here

parser.py takes the reasoning out of the text. This file steers the sampling.
"""

import math
import re
from collections.abc import Set
from dataclasses import dataclass, field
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


@dataclass
class DecodedOutput:
    """As much of one output as has been decoded. Nothing after its first end tag ever is."""

    ids: list[int] = field(default_factory=list)
    text: bytearray = field(default_factory=bytearray)
    has_end_tag: bool = False

    def is_prefix_of(self, ids: list[int]) -> bool:
        count = len(self.ids)
        # The last token alone rules out most other outputs, and needs no long slice.
        return ids[count - 1 : count] == self.ids[-1:] and ids[:count] == self.ids


class AnswerFinder:
    """Finds where the reasoning ends in each output of one prompt, and decodes each token once.

    A logits processor is shared by a prompt's samples, and is not told which one it is called for.
    So each call still has to compare ids, to find the output that they continue.
    """

    def __init__(self, tags: ReasoningTags, tokenizer: Tokenizer) -> None:
        self.is_open, self.tokens = tags.is_open, tokenizer.tokens
        self.start_tag = re.compile(f"[{SPACE}]*{re.escape(tags.start)}".encode())
        self.end_tag = tags.end.encode()
        self.outputs: list[DecodedOutput] = []

    def start_of_answer(self, ids: list[int]) -> int | None:
        """Return the index of the first token after the reasoning, or None if that has not ended.

        We search the text, as the parser does, since a model may spell a tag out in several tokens.
        """
        output = self.longest_prefix_of(ids)
        while len(output.ids) < len(ids) and not output.has_end_tag:
            self.decode(ids[len(output.ids)], output)
        if not (self.is_open or self.start_tag.match(output.text)):
            return 0
        return len(output.ids) if output.has_end_tag else None

    def count_reasoning(self, ids: list[int]) -> int:
        start = self.start_of_answer(ids)
        return len(ids) if start is None else start

    def longest_prefix_of(self, ids: list[int]) -> DecodedOutput:
        """Return the decoded output that `ids` continue. If there is none, begin a new one."""
        if prefixes := [output for output in self.outputs if output.is_prefix_of(ids)]:
            return max(prefixes, key=lambda output: len(output.ids))
        self.outputs.append(DecodedOutput())
        return self.outputs[-1]

    def decode(self, token_id: int, output: DecodedOutput) -> None:
        """Add a token to `output`. The end tag may have begun in the tokens just before it."""
        search_from = max(0, len(output.text) - len(self.end_tag))
        output.ids.append(token_id)
        output.text += self.tokens[token_id]
        output.has_end_tag = self.end_tag in output.text[search_from:]


class ReasonFirst:
    """A logits processor that ends the reasoning at its `budget`, and then constrains the answer.

    `for_answer` sees only the answer's tokens. Like every processor, this one is a function of the
    output so far, so forks, speculation and preemption need no special handling.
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
        # The reasoning may hold no special token, since the parser might not see it. If the answer
        # is constrained, the output may not end during the reasoning either.
        special = tokenizer.special_ids - {self.end_id}
        self.barred = list(special | end_ids if for_answer else special - end_ids)
        # Models leave an empty line after their reasoning, which no grammar expects.
        ids = tokenizer.encode("\n\n", add_special_tokens=False)
        self.gap = ids if len(ids) == 1 else []

    def __call__(self, prompt_ids: list[int], output_ids: list[int], logits: Tensor) -> Tensor:
        start = self.finder.start_of_answer(output_ids)
        if start is None:
            return self.while_reasoning(len(output_ids) - (not self.tags.is_open), logits)
        if self.for_answer is None:
            return logits
        answer = output_ids[start:]
        # Before the answer there may be the empty line, or the start of a reasoning if none came.
        optional = self.gap if start else [self.start_id]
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
