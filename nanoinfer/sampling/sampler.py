"""Choosing the next token of many requests at once, each by its own settings.

logits -> the request's processors -> top-k, temperature, top-p, min-p, noise -> token
   |
   +----> log-probabilities, which are the model's own, before any setting
"""

import math
from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from nanoinfer.batch import int_tensor
from nanoinfer.kernels.fast_paths import SamplingMetadata
from nanoinfer.kernels.reference import Kernels
from nanoinfer.sampling.config import LogitsProcessor, SamplingConfig
from nanoinfer.sampling.logprobs import at_temperature, logprobs_of
from nanoinfer.sampling.noise import noise_key
from nanoinfer.sampling.result import Logprobs, Sample
from nanoinfer.sampling.top_k import NO_DISTRIBUTION, sample_token
from nanoinfer.text.tokenizer import Tokenizer

Errors = list[str | None]  # for each request, what went wrong in its processors


class SamplingRequest(Protocol):
    """What the sampler needs to know of a request."""

    token_ids: list[int]
    num_prompt_tokens: int
    params: SamplingConfig
    processors: Sequence[LogitsProcessor]
    seed: int
    index: int


class Sampler:
    def __init__(self, kernels: Kernels, tokenizer: Tokenizer) -> None:
        self.kernels, self.tokenizer = kernels, tokenizer

    def sample(
        self, logits: Tensor, rows: list[int], requests: Sequence[SamplingRequest]
    ) -> list[Sample]:
        """Return a sample for each request from its row of `logits`. Several may share a row.

        A row that has been sampled from is used up: processors may have changed it.
        """
        scores, own_rows = rows_to_process(logits, rows, requests)
        errors = [process(r, scores, row) for r, row in zip(requests, own_rows, strict=True)]
        token_ids = self.choose(scores, list(map(metadata_for, own_rows, requests)))
        return self.samples_of(token_ids, errors, logits, rows, requests)

    def choose(self, scores: Tensor, draws: list[SamplingMetadata]) -> list[int]:
        """Return a token for each draw, or -1 where its row gives no distribution."""
        return self.kernels.sample(scores, draws) or [
            sample_token(scores[d.row], d.noise_key, d.temperature, d.top_k, d.top_p, d.min_p)
            if math.isfinite(scores[d.row].max())
            else -1
            for d in draws
        ]

    def samples_of(
        self,
        token_ids: list[int],
        errors: Errors,
        logits: Tensor,
        rows: list[int],
        requests: Sequence[SamplingRequest],
    ) -> list[Sample]:
        """Return each token with the log-probabilities that its request asked for, or its error."""
        samples = []
        for token_id, error, row, request in zip(token_ids, errors, rows, requests, strict=True):
            params = request.params
            if error or token_id < 0:
                samples.append(Sample(-1, error=error or NO_DISTRIBUTION))
            elif wants_logprobs(params):
                own = logits[row]
                if params.tempered_logprobs:
                    own = at_temperature(own, params.temperature)
                samples.append(Sample(token_id, self.logprobs(own, token_id, params.logprobs or 0)))
            else:
                samples.append(Sample(token_id))
        return samples

    def logprobs(self, logits: Tensor, token_id: int, count: int) -> Logprobs:
        """Describe `token_id`, and the `count` likeliest tokens, in one row of logits."""
        return logprobs_of(logits[None], [token_id], count, self.kernels, self.tokenizer)[0]


def rows_to_process(
    logits: Tensor, rows: list[int], requests: Sequence[SamplingRequest]
) -> tuple[Tensor, list[int]]:
    """Return scores that processors may change, and each request's row. Copy only if we must."""
    if any(request.processors for request in requests) and (
        len(set(rows)) < len(rows) or any(wants_logprobs(r.params) for r in requests)
    ):
        return logits[int_tensor(rows, logits.device)], list(range(len(rows)))
    return logits, rows


def wants_logprobs(params: SamplingConfig) -> bool:
    return params.logprobs is not None or (params.best_of or 0) > params.n


def metadata_for(row: int, request: SamplingRequest) -> SamplingMetadata:
    """The noise depends on the request's seed and position, and on nothing else in the batch."""
    params, position = request.params, len(request.token_ids)
    key = noise_key(request.seed, request.index, position) if params.temperature else 0
    return SamplingMetadata(
        row, max(0, params.top_k), key, params.temperature, params.top_p, params.min_p
    )


def process(request: SamplingRequest, scores: Tensor, row: int) -> str | None:
    """Run a request's processors over its row, in place. Return what went wrong, if anything."""
    ids, split = request.token_ids, request.num_prompt_tokens
    for processor in request.processors:
        logits = scores[row]
        try:
            result = processor(ids[:split], ids[split:], logits)
            if not (torch.is_tensor(result) and result.shape == logits.shape):
                raise TypeError(f"it must return a tensor of shape {list(logits.shape)}")
            logits.copy_(result)
        except Exception as error:  # one user's mistake must not end the others' requests
            name = getattr(processor, "__name__", type(processor).__name__)
            return f"The logits processor {name} failed: {type(error).__name__}: {error}"
    return None
