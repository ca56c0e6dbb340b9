"""Training heads to predict the model's later hidden states.

    hidden[t], token[t] --head 1--> like hidden[t + 1];  with token[t + 1] --head 2--> hidden[t + 2]

A head is trained on the model's whole distribution, and not only on the token that was sampled.
That gives far more information for each token, so a few minutes of generation are enough.
"""

import math
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from nanoinfer.kernels.backend import Backend
from nanoinfer.models.model import Model
from nanoinfer.models.weights import load_weights, random_weights
from nanoinfer.plugins.speculation.heads import Heads
from nanoinfer.train_heads.texts import Texts

SHORTLIST = 4096  # the heads score only this many tokens, those that the model used most
TEXTS_PER_STEP, LEARNING_RATE = 4, 1.5e-3


def new_heads(model: Model, texts: Texts, count: int, vocab_size: int) -> Heads:
    """Return untrained heads, on the reference kernels, that score a state as the model would."""
    uses = texts.token_ids.flatten().bincount(minlength=vocab_size)
    shortlist = uses.argsort(descending=True, stable=True)[:SHORTLIST]
    heads = Heads(model.config.n_embd, count, shortlist, Backend(device=model.backend.device))
    load_weights(heads, random_weights(heads))
    with torch.no_grad():
        hidden, table = texts.hidden.flatten(0, 1), model.head(shortlist)
        mean, spread = hidden.mean(dim=0), hidden.std(dim=0) + 1e-6
        scores = {"scores.weight": table * spread, "scores.bias": table @ mean}
        for name, value in (scores | {"mean": mean, "spread": spread}).items():
            heads.get_parameter(name).requires_grad_(False).copy_(value)
    return heads


def predictions(heads: Heads, model: Model, texts: Texts) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each head's states, with the model's own for the same tokens: both [rows, n_embd]."""
    with torch.no_grad():
        token_vectors = model.head(texts.token_ids.flatten()).view_as(texts.hidden)
    state = truth = heads.first_state(texts.hidden)
    for depth, head in enumerate(heads.heads):
        rows = head(state[:, :-1].flatten(0, 1), token_vectors[:, depth:-1].flatten(0, 1))
        state = rows.unflatten(0, (len(truth), -1))
        yield rows, truth[:, depth + 1 :].flatten(0, 1)


def train(heads: Heads, model: Model, texts: Texts, passes: int, use_tqdm: bool = False) -> None:
    steps = passes * math.ceil(len(texts.token_ids) / TEXTS_PER_STEP)
    optimizer = torch.optim.AdamW(heads.heads.parameters(), LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / 20, 1 - step / steps)
    )
    orders = (torch.randperm(len(texts.token_ids)) for _ in range(passes))
    batches = (batch for order in orders for batch in order.split(TEXTS_PER_STEP))
    for batch in tqdm(batches, "Training", total=steps, unit="step", disable=not use_tqdm):
        some = Texts(texts.token_ids[batch], texts.hidden[batch])
        losses = [
            F.cross_entropy(heads.scores(state), heads.scores(truth).softmax(dim=1))
            + F.mse_loss(state, truth)  # so that the next head has a good state to start from
            for state, truth in predictions(heads, model, some)
        ]
        optimizer.zero_grad()
        torch.stack(losses).sum().backward()
        optimizer.step()
        schedule.step()


@torch.no_grad()
def agreement(heads: Heads, model: Model, texts: Texts) -> list[float]:
    """Return how often each head's likeliest token is the model's, given the right ones before."""

    def agreement_in(text: Texts) -> list[Tensor]:
        likeliest, shares = model.logits(text.hidden[0]).argmax(dim=1), []
        for state, _ in predictions(heads, model, text):
            picks = heads.shortlist[heads.scores(state).argmax(dim=1)]
            shares.append((picks == likeliest[-len(picks) :]).float().mean())
        return shares

    one_by_one = (Texts(ids[None], hidden[None]) for ids, hidden in zip(*texts, strict=True))
    return torch.tensor([agreement_in(text) for text in one_by_one]).mean(dim=0).tolist()
