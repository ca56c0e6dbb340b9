"""Carrying out a plan: the one place where requests become tensors, and tensors tokens."""

from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor

from nanoinfer.batch import Batch, Chunk, build_batch
from nanoinfer.cache.block_allocator import BlockAllocator
from nanoinfer.cache.kv_cache import KVCache
from nanoinfer.engine.request import Request
from nanoinfer.engine.scheduler import Plan
from nanoinfer.models.model import Model
from nanoinfer.sampling.logprobs import logprobs_of
from nanoinfer.sampling.result import Sample
from nanoinfer.sampling.sampler import Sampler
from nanoinfer.text.tokenizer import Tokenizer

MOST_LOGIT_ROWS = 256  # of prompts at once. With 128,000 tokens, each row takes half a megabyte.


class Runner:
    """Owns the model and the cache's tensors."""

    def __init__(self, model: Model, tokenizer: Tokenizer, kv_cache: KVCache) -> None:
        self.model, self.kv_cache, self.vocab_size = model, kv_cache, tokenizer.vocab_size
        self.sampler = Sampler(model.backend.kernels, tokenizer)
        self.images = model.new_image_cache()  # None, unless the model sees

    def forward(self, plan: Plan, allocator: BlockAllocator) -> Tensor:
        """Run the model, and return a row of logits for each of the plan's `logit_positions`."""
        work = plan.num_tokens.items()
        chunks = [chunk_of(request, count, allocator) for request, count in work]
        logits = self.model.run(self.prepare(plan, chunks), self.kv_cache)
        return logits[:, : self.vocab_size]  # a head may be padded

    @torch.inference_mode()
    def run(self, plan: Plan, allocator: BlockAllocator) -> Tensor:
        """As `forward`, but long prompts are scored on the way, to save their logits' memory."""
        work = plan.num_tokens.items()
        scored = sum(count for request, count in work if request.params.prompt_logprobs is not None)
        if scored <= MOST_LOGIT_ROWS or type(self.model).run is not Model.run:
            return self.forward(plan, allocator)
        batch = self.prepare(plan, [chunk_of(request, count, allocator) for request, count in work])
        hidden = self.score_prompts(plan, self.model.hidden_states(batch, self.kv_cache))
        return self.model.logits(hidden)[:, : self.vocab_size]

    def score_prompts(self, plan: Plan, hidden: Tensor) -> Tensor:
        """Score the prompts' tokens a piece at a time, and return the hidden states that are left.

        A position that has been scored is no longer among its request's `logit_positions`.
        """
        owners = dict(enumerate(row_owners(plan)))
        to_score = [row for row, (r, at) in owners.items() if at < len(r.token_ids) - 1]
        for start in range(0, len(to_score), MOST_LOGIT_ROWS):
            piece = to_score[start : start + MOST_LOGIT_ROWS]
            logits = self.model.logits(hidden[piece])[:, : self.vocab_size]
            self.score([owners.pop(row) for row in piece], logits)
        return hidden[list(owners)] if to_score else hidden

    def score(self, owners: list[tuple[Request, int]], logits: Tensor) -> None:
        """Note how likely each row found its prompt's next token. A last position has none."""
        kernels, tokenizer = self.sampler.kernels, self.sampler.tokenizer
        for request, places in groupby(owners, key=lambda owner: owner[0]):
            positions = [position for _, position in places]
            if known := request.token_ids[positions[0] + 1 : positions[-1] + 2]:
                own, count = logits[: len(known)], request.params.prompt_logprobs or 0
                request.prompt_logprobs += logprobs_of(own, known, count, kernels, tokenizer)
            logits = logits[len(positions) :]

    def prepare(self, plan: Plan, chunks: Sequence[Chunk]) -> Batch:
        """Copy the blocks that the plan asks for, and return the batch of its chunks."""
        for source, target in plan.copies:
            self.kv_cache.copy_block(source, target)
        batch = self.batch_of(chunks)
        return self.images.with_images(batch, plan.num_tokens) if self.images else batch

    def batch_of(self, chunks: Sequence[Chunk]) -> Batch:
        return build_batch(chunks, self.kv_cache.block_size, self.model.backend.device)

    @torch.inference_mode()
    def sample(self, plan: Plan, logits: Tensor) -> dict[Request, Sample]:
        """Return a token for each request that has caught up, and for each of its forks."""
        rows, requests = self.read_rows(plan, logits)
        return dict(zip(requests, self.sampler.sample(logits, rows, requests), strict=True))

    def read_rows(self, plan: Plan, logits: Tensor) -> tuple[list[int], list[Request]]:
        """Return who samples from which row. The other rows score a prompt, which is done here."""
        rows, requests, owners, has_scoring = [], [], row_owners(plan), False
        for row, (request, position) in enumerate(owners):
            if position == len(request.token_ids) - 1:
                rows += [row] * (1 + len(request.forks))
                requests += [request, *request.forks]
            else:  # the next token is known already, and we only score it
                has_scoring = True
        if has_scoring:
            self.score(owners, logits)
        return rows, requests


def chunk_of(request: Request, count: int, allocator: BlockAllocator) -> Chunk:
    """Return the request's share of a pass: the next `count` tokens that are not yet computed."""
    start, table = request.num_computed, allocator.block_table[request.id]
    num_logits = len(request.logit_positions(count))
    return Chunk(request.token_ids[start : start + count], start, table, num_logits)


def row_owners(plan: Plan) -> list[tuple[Request, int]]:
    """Return the request and the position that each row of the plan's logits belongs to."""
    work = plan.num_tokens.items()
    return [(request, at) for request, count in work for at in request.logit_positions(count)]
