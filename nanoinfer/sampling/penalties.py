"""The logits processors that SamplingParams asks for. They plug in exactly as a user's do.

A processor is a function of (prompt ids, output ids, logits), and keeps no state. So a request can
be forked, or thrown out and computed again, and its processors never need to be told.
"""

import math
from collections.abc import Collection, Mapping

import torch
from torch import Tensor

from nanoinfer.batch import int_tensor

FLOAT32 = torch.finfo(torch.float32)


def add_bias(
    bias: Mapping[int, float], prompt_ids: list[int], output_ids: list[int], logits: Tensor
) -> Tensor:
    """Push chosen tokens up or down."""
    logits[int_tensor(list(bias), logits.device)] += logits.new_tensor(list(bias.values()))
    return logits


def penalise_repeats(
    penalty: float, prompt_ids: list[int], output_ids: list[int], logits: Tensor
) -> Tensor:
    """Scale down the logit of every token so far, the prompt's too, whichever its sign."""
    seen = int_tensor(list({*prompt_ids, *output_ids}), logits.device)
    logits[seen] = scale_down(logits[seen], bounded(penalty))
    return logits


def scale_down(scores: Tensor, penalty: float | Tensor) -> Tensor:
    scaled = torch.where(scores > 0, scores / penalty, scores * penalty)
    return scaled.clamp(-FLOAT32.max, FLOAT32.max)


def bounded(penalty: float) -> float:
    """In float32, a more extreme penalty would be 0 or infinity, and give a NaN."""
    return min(max(penalty, FLOAT32.tiny), FLOAT32.max)


def penalise_use(
    presence: float, frequency: float, prompt_ids: list[int], output_ids: list[int], logits: Tensor
) -> Tensor:
    """Charge each token of the output once for being there, and again for every time it is."""
    used, counts = int_tensor(output_ids, logits.device).unique(return_counts=True)
    logits[used] -= presence + frequency * counts.to(logits.dtype)
    return logits


def forbid_early_end(
    min_tokens: int,
    end_token_ids: Collection[int],
    prompt_ids: list[int],
    output_ids: list[int],
    logits: Tensor,
) -> Tensor:
    """Rule out the tokens that would end the text, until it is long enough."""
    if len(output_ids) < min_tokens:
        logits[int_tensor(list(end_token_ids), logits.device)] = -math.inf
    return logits
