"""Beam search, as plain arithmetic on token ids and their log-probabilities.

The likeliest next token does not always lead to the likeliest text. So we keep the `width` best
texts so far, the beams. Each step tries every continuation of every beam, and keeps the best:

    "the" -0.4 --+-- "the dog" -1.3   kept          a beam may have several children,
                 +-- "the cat" -1.5   kept          or none
    "a"   -1.2 ----- "a bird"  -1.9   dropped
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple


class Beam(NamedTuple):
    tokens: tuple[int, ...]  # the output so far, without the prompt
    logprob: float  # the sum over those tokens


def next_beams(
    beams: Sequence[Beam],
    continuations: Sequence[Mapping[int, float]],
    width: int,
    end_token_ids: Collection[int],
) -> tuple[list[Beam], list[Beam]]:
    """Make the beams one token longer, and return those that go on and those that have ended.

    `continuations[i]` maps each token that may follow `beams[i]` to its log-probability there.
    Rank all the longer beams, likeliest first, and equal ones by their `tokens`. The best `width`
    of those that do not end in an end token go on. One that does end in one counts as ended if it
    is among the best `width` of all, and is dropped otherwise. Both lists are in ranking order.
    """
    longer = [
        Beam((*beam.tokens, token_id), beam.logprob + logprob)
        for beam, options in zip(beams, continuations, strict=True)
        for token_id, logprob in options.items()
    ]
    longer.sort(key=lambda beam: (-beam.logprob, beam.tokens))
    going_on = [beam for beam in longer if beam.tokens[-1] not in end_token_ids][:width]
    ended = [beam for beam in longer[:width] if beam.tokens[-1] in end_token_ids]
    return going_on, ended


def score(beam: Beam, length_penalty: float) -> float:
    """Every token lowers the sum, which favours short texts. A penalty of 1 takes the mean."""
    return beam.logprob / len(beam.tokens) ** length_penalty


def best_possible_score(beam: Beam, max_tokens: int, length_penalty: float) -> float:
    """Return what a beam would score if all of its further tokens were certain."""
    length = max_tokens if length_penalty > 0 else len(beam.tokens)
    return beam.logprob / length**length_penalty
