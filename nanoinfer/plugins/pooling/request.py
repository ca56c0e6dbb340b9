"""A request that adds up its prompt's hidden states, a chunk at a time.

    hidden states   h0 h1 h2 h3 | h4 h5        a prompt that is computed in two steps
    LAST                             h5        only the last token has seen the whole text
    MEAN            (h0 + h1 + ... + h5) / 6

The prefix cache keeps keys and values, but no hidden states. So LAST can start from a cached
prefix, and MEAN has to compute every token.
"""

from dataclasses import fields

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nanoinfer.engine.group import Group
from nanoinfer.engine.hidden_states import HiddenReader
from nanoinfer.engine.request import Request
from nanoinfer.plugins.pooling.params import EmbeddingParams
from nanoinfer.sampling.result import Sample
from nanoinfer.text.tokenizer import Tokenizer

NOT_FINITE = 'The hidden states are not finite. Check the weights, or try dtype="float32".'


class PoolingRequest(HiddenReader):
    params: EmbeddingParams

    def __post_init__(self) -> None:
        super().__post_init__()
        self.last_position = self.num_prompt_tokens - 1
        self.first_position = 0 if self.params.pooling_type == "MEAN" else self.last_position
        self.num_pooled = 0  # a preemption keeps this and the total, so no token is added twice
        self.total: Tensor | None = None  # [n_embd]
        self.embedding: NDArray[np.float32] | None = None

    @property
    def first_logit_position(self) -> int:
        """The runner fetches the hidden states from here on, and the cache must stop here."""
        return min(self.first_position + self.num_pooled, self.last_position)

    @property
    def num_uncomputed(self) -> int:
        """The scheduler runs as many tokens as this says, so it says no more than one chunk."""
        return min(super().num_uncomputed, self.params.longest_chunk)

    def read_hidden(self, hidden: Tensor) -> None:
        """Add the next hidden states, [tokens, n_embd], to the total.

        `sum` chooses its order by the number of rows, so its rounding would depend on where the
        prompt was cut into chunks. `cumsum` adds one row after another.
        """
        rows = hidden.to(torch.float64, copy=True)  # the next pass may overwrite `hidden`
        if self.total is not None:
            rows[0] += self.total
        self.total = rows.cumsum(dim=0)[-1].clone()  # a view would keep all of the rows in memory
        self.num_pooled += len(rows)

    def append(self, sample: Sample) -> None:
        """A token has been sampled, which means that the whole prompt has been computed."""
        assert self.total is not None
        pooling = self.params.pooling
        vector = self.total.cpu()[: pooling.dimensions] / self.num_pooled
        if pooling.use_activation:
            vector = torch.nn.functional.normalize(vector, dim=0)
        if not vector.isfinite().all():
            return self.finish("error", NOT_FINITE)
        self.embedding = vector.float().numpy()
        super().append(sample)


class PoolingGroup(Group):
    def start(self, tokenizer: Tokenizer) -> Request:
        """Make the usual request, and then a PoolingRequest with the same fields."""
        plain = super().start(tokenizer)
        self.requests = [PoolingRequest(**{f.name: getattr(plain, f.name) for f in fields(plain)})]
        return self.requests[0]
