"""Requests that read their own hidden states, as one for an embedding does (plugins/pooling/).

    forward --> hidden states --> hand_out --> the rows that still need logits --> the output head
                                      |
                                      +--> each HiddenReader

They share a batch with other requests, so the weights are read once for all.
"""

import torch
from torch import Tensor

from nanoinfer.engine.request import Request
from nanoinfer.engine.scheduler import Plan


class HiddenReader(Request):
    reads_hidden = True

    def read_hidden(self, hidden: Tensor) -> None:
        """Take the hidden states of this step's `logit_positions`, [tokens, n_embd].

        It may move `first_logit_position` past them, and they then get no logits.
        """
        raise NotImplementedError


def hand_out(plan: Plan, hidden: Tensor) -> Tensor:
    """Give each HiddenReader its rows of `hidden`, and return those that still need logits."""
    work = plan.num_tokens.items()
    shares = hidden.split([len(request.logit_positions(count)) for request, count in work])
    left = []
    for (request, count), rows in zip(work, shares, strict=True):
        if isinstance(request, HiddenReader) and len(rows):
            request.read_hidden(rows)
        left.append(rows[len(rows) - len(request.logit_positions(count)) :])
    return torch.cat(left)
