"""The requests of a simulated fleet, and their latencies."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

INSTRUCTIONS = 500  # tokens, the same in every prompt
DOCUMENT, QUESTION, ANSWER = (1000, 5000), (20, 80), (50, 200)  # the fewest and the most tokens
NEW_DOCUMENTS = 0.25  # of the requests. The others ask about a recent document.
RECENT_DOCUMENTS = 100


class Question(NamedTuple):
    time: float  # in seconds, at which it arrives
    token_ids: list[int]
    max_tokens: int


def questions_about_documents(count: int, per_second: float, seed: int = 0) -> list[Question]:
    """Return prompts of instructions, a document and a question, which arrive at random."""
    if not per_second > 0:
        raise ValueError(f"per_second must be above 0, not {per_second}.")
    chance = random.Random(seed)

    def new_text(fewest: int, most: int) -> list[int]:
        """No model reads it, so all that matters is that it is unlike the other texts."""
        return [chance.getrandbits(60)] * chance.randint(fewest, most)

    instructions, now = new_text(INSTRUCTIONS, INSTRUCTIONS), 0.0
    documents: list[list[int]] = []
    questions = []
    for _ in range(count):
        now += chance.expovariate(per_second)
        if is_new := chance.random() < NEW_DOCUMENTS or not documents:
            documents.append(new_text(*DOCUMENT))
        document = documents[-1] if is_new else chance.choice(documents[-RECENT_DOCUMENTS:])
        prompt = instructions + document + new_text(*QUESTION)
        questions.append(Question(now, prompt, chance.randint(*ANSWER)))
    return questions


@dataclass
class Answer:
    """The result of one question. `first_token` is its TTFT, and `longest_gap` its longest ITL."""

    question: Question
    replica: int = -1  # that decoded it
    num_cached_tokens: int | None = None  # of the prompt, at the first replica that it came to
    token_times: list[float] = field(default_factory=list)

    @property
    def first_token(self) -> float:
        return self.token_times[0] - self.question.time

    @property
    def longest_gap(self) -> float:
        return max((late - early for early, late in pairwise(self.token_times)), default=0)


class Goal(NamedTuple):
    """A service-level objective (SLO): the longest TTFT and ITL, in seconds."""

    first_token: float
    gap: float  # between any two tokens

    def percent_met(self, answers: Sequence[Answer]) -> float:
        met = [a.first_token <= self.first_token and a.longest_gap <= self.gap for a in answers]
        return 100 * sum(met) / len(met)


def percent_cached(answers: Sequence[Answer]) -> float:
    total = sum(len(answer.question.token_ids) for answer in answers)
    return 100 * sum(answer.num_cached_tokens or 0 for answer in answers) / total


def percentile(values: Sequence[float], percent: float) -> float:
    """Return the smallest of the values that at least `percent` of them do not exceed."""
    return sorted(values)[max(math.ceil(len(values) * percent / 100) - 1, 0)]
