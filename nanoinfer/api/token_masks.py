"""`allowed_token_ids` and `bad_words`, as logits processors.

Each sets some logits to minus infinity. They become the first of a request's `logits_processors`
when the request is checked, so the engine does not have to know of them.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from nanoinfer.batch import int_tensor
from nanoinfer.sampling.config import LogitsProcessor
from nanoinfer.sampling.params import SamplingParams
from nanoinfer.text.tokenizer import Tokenizer
from nanoinfer.validation import whole_number


def with_token_masks(params: SamplingParams, tokenizer: Tokenizer) -> SamplingParams:
    """Return the same settings, with a processor in the place of each of the two fields."""
    masks: list[LogitsProcessor] = []
    if allowed := params.allowed_token_ids:
        whole_number("A token id in allowed_token_ids", max(allowed), 0, tokenizer.vocab_size - 1)
        masks.append(partial(allow_only, list(allowed)))
    if params.bad_words:
        masks.append(partial(forbid_sequences, token_sequences(params.bad_words, tokenizer)))
    if not masks:
        return params
    processors = [*masks, *(params.logits_processors or [])]
    return replace(params, allowed_token_ids=None, bad_words=None, logits_processors=processors)


def token_sequences(words: Sequence[str], tokenizer: Tokenizer) -> list[list[int]]:
    """A word has different tokens at the start of a line and after a space. Return both."""
    spellings = [space + word.lstrip() for word in words for space in ("", " ")]
    sequences = [tokenizer.encode(text, add_special_tokens=False) for text in spellings]
    return [ids for ids in sequences if ids]


def allow_only(
    allowed: list[int], prompt_ids: list[int], output_ids: list[int], logits: Tensor
) -> Tensor:
    """Rule out every token that is not in `allowed`."""
    ids, masked = int_tensor(allowed, logits.device), torch.full_like(logits, -math.inf)
    masked[ids] = logits[ids]
    return masked


def forbid_sequences(
    sequences: list[list[int]], prompt_ids: list[int], output_ids: list[int], logits: Tensor
) -> Tensor:
    """Rule out the last token of each sequence whose other tokens end the output so far."""
    forbidden = [
        last for *start, last in sequences if not start or output_ids[-len(start) :] == start
    ]
    logits[int_tensor(forbidden, logits.device)] = -math.inf
    return logits
