"""Constraining an answer to a grammar: before sampling, mask every token that would break it.

    so far      {"age":
    tokens      " 4"    " four"    " -"    "}"    the end
    logits      2.1     -inf       0.3     -inf   -inf

Like every processor, this one is a function of the output so far. The parsing is llguidance's, and
is done in another process: see process.py.
"""

import math
import weakref
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nanoinfer.plugins.structured.process import WorkerDied, grammars_for
from nanoinfer.sampling.config import SamplingConfig
from nanoinfer.text.tokenizer import Tokenizer

Ids = tuple[int, ...]


class FollowGrammar:
    """The logits processor of one prompt's `structured_outputs`."""

    def __init__(self, params: SamplingConfig, tokenizer: Tokenizer) -> None:
        shape: Any = params.structured_outputs
        self.shape, self.grammars = shape, grammars_for(tokenizer)
        self.end_ids = [*tokenizer.end_token_ids, *(params.stop_token_ids or ())]
        self.min_tokens, self.vocab_size = params.min_tokens, tokenizer.vocab_size
        if not self.end_ids:
            raise ValueError("This model has no token to end a grammar with. Give stop_token_ids.")
        if error := self.grammars.objection(self.shape):
            [name] = [name for name, value in vars(self.shape).items() if value is not None]
            raise ValueError(f"The {name} of structured_outputs cannot be compiled: {error}")
        self.failure: str | None = None
        self.number = next(self.grammars.numbers)
        weakref.finalize(self, self.grammars.closed.append, self.number)
        self.grammars.open(self.number, self.shape)

    def __call__(self, prompt_ids: list[int], output_ids: list[int], logits: Tensor) -> Tensor:
        # +inf where a token is allowed, and -inf where not. masked_fill would branch at each one.
        ceiling = (self.allowed_after(tuple(output_ids)) - np.float32(0.5)) * math.inf
        return logits.clamp_(max=torch.from_numpy(ceiling).to(logits))

    def allowed_after(self, ids: Ids) -> NDArray[np.bool_]:
        """Return, for each token, whether it may follow `ids`. At least one always may."""
        if bitmask := self.bitmask_after(ids):
            bits = np.unpackbits(np.frombuffer(bitmask, np.uint8), bitorder="little").view(np.bool_)
            allowed, complete = bits[: self.vocab_size], bits[self.vocab_size]
        else:  # past the end, under ignore_eos
            allowed, complete = np.zeros(self.vocab_size, np.bool_), True
        if complete:
            allowed[self.end_ids] = True
        if len(ids) < self.min_tokens:
            longer = allowed.copy()
            longer[self.end_ids] = False
            if longer.any():  # min_tokens is ignored if the grammar allows no more text
                return longer
        return allowed

    def bitmask_after(self, ids: Ids) -> bytes:
        """Once the grammar has crashed a process, this prompt's other samples fail at once."""
        if self.failure is None:
            try:
                return self.grammars.bitmask_after(self.number, self.shape, ids)
            except WorkerDied as error:
                self.failure = f"The grammar cannot be followed: {error}"
        raise ValueError(self.failure)
