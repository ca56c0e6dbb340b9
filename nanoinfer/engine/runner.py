"""Carrying out a plan: the one place where requests become tensors, and tensors tokens."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from nanoinfer.batch import Batch, Chunk, build_batch
from nanoinfer.cache.block_allocator import BlockAllocator
from nanoinfer.cache.kv_cache import KVCache
from nanoinfer.engine.hidden_states import hand_out
from nanoinfer.engine.prompt_logprobs import score_in_pieces, score_prompts
from nanoinfer.engine.request import Request
from nanoinfer.engine.scheduler import Plan
from nanoinfer.models.model import Model, for_inference
from nanoinfer.sampling.result import Sample
from nanoinfer.sampling.sampler import Sampler
from nanoinfer.text.tokenizer import Tokenizer

MOST_LOGIT_ROWS = 256  # of prompts at once. With 128,000 tokens, each row takes half a megabyte.


@dataclass(eq=False)
class InFlightBatch:
    """A step that has been launched. A CPU has done it already, but a GPU may still be at work."""

    plan: Plan
    logits: Tensor
    rows: dict[Request, int]  # the row of the logits that follows each request's newest token
    requests: list[Request]  # those that a token is being sampled for
    samples: Callable[[], list[Sample]]  # waits for those tokens
    token_ids: Any = None  # the same tokens, in a tensor on the device, if steps may overlap

    def wait(self) -> dict[Request, Sample]:
        """Return the sample of each request that has not finished in the meantime."""
        pairs = zip(self.requests, self.samples(), strict=True)
        return {request: sample for request, sample in pairs if not request.finish_reason}


class Runner:
    """Owns the model and the cache's tensors. graphs/async_runner.py adapts it to a GPU."""

    is_async = False  # whether a step can start from `tokens_in_flight`
    tokens_in_flight: Sequence[Tensor] = ()
    keeps_hidden = False  # whether `run` leaves the last hidden states in `hidden`
    adapters: Any = None  # set by plugins/lora/

    def __init__(self, model: Model, tokenizer: Tokenizer, kv_cache: KVCache) -> None:
        self.model, self.kv_cache, self.vocab_size = model, kv_cache, tokenizer.vocab_size
        self.sampler = Sampler(model.backend.kernels, tokenizer)
        self.images = model.new_image_cache()  # None, unless the model takes images

    def forward(self, plan: Plan, allocator: BlockAllocator) -> Tensor:
        """Run the model, and return a row of logits for each of the plan's `logit_positions`."""
        work = plan.num_tokens.items()
        chunks = [chunk_of(request, count, allocator) for request, count in work]
        logits = self.model.run(self.prepare(plan, chunks), self.kv_cache)
        return logits[:, : self.vocab_size]  # a head may be padded

    @for_inference
    def run(self, plan: Plan, allocator: BlockAllocator) -> Tensor:
        """The engine's call: `forward`, unless the step needs the hidden states as well."""
        work = plan.num_tokens.items()
        scored = sum(count for request, count in work if request.params.prompt_logprobs is not None)
        has_readers = any(request.reads_hidden for request in plan.num_tokens)
        needs_hidden = scored > MOST_LOGIT_ROWS or self.keeps_hidden or has_readers
        if not needs_hidden or has_its_own_run(self.model):
            return self.forward(plan, allocator)
        batch = self.prepare(plan, [chunk_of(request, count, allocator) for request, count in work])
        hidden = self.model.hidden_states(batch, self.kv_cache)
        hidden = hand_out(plan, hidden) if has_readers else hidden
        self.hidden = score_in_pieces(plan, hidden, self.model, self.sampler, MOST_LOGIT_ROWS)
        return self.model.logits(self.hidden)[:, : self.vocab_size]

    def prepare(self, plan: Plan, chunks: Sequence[Chunk]) -> Batch:
        """Copy the blocks that the plan asks for, and return the batch of its chunks."""
        for source, target in plan.copies:
            self.kv_cache.copy_block(source, target)
        if self.adapters:
            self.adapters.activate(plan.num_tokens)
        batch = self.batch_of(chunks)
        return self.images.with_images(batch, plan.num_tokens) if self.images else batch

    def batch_of(self, chunks: Sequence[Chunk]) -> Batch:
        return build_batch(chunks, self.kv_cache.block_size, self.model.backend.device)

    @for_inference
    def sample(self, plan: Plan, logits: Tensor) -> InFlightBatch:
        """Sample a token for each request that is now fully computed, and for each of its forks."""
        rows: dict[Request, int] = {}
        owners = plan.row_owners()
        for row, (request, position) in enumerate(owners):
            if position == len(request.token_ids) - 1:
                rows |= dict.fromkeys([request, *request.forks], row)
        if any(request.params.prompt_logprobs is not None for request in plan.num_tokens):
            score_prompts(owners, logits, self.sampler)
        requests = [request for request in rows if not request.draft_ids]  # a speculator does those
        pending = self.start_sampling(logits, [rows[request] for request in requests], requests)
        return InFlightBatch(plan, logits, rows, requests, *pending)

    def start_sampling(
        self, logits: Tensor, rows: list[int], requests: list[Request]
    ) -> tuple[Callable[[], list[Sample]], Tensor | None]:
        """Return the `samples` and the `token_ids` of an InFlightBatch."""
        samples = self.sampler.sample(logits, rows, requests) if requests else []
        return lambda: samples, None


def chunk_of(request: Request, count: int, allocator: BlockAllocator) -> Chunk:
    """Return the request's share of a pass: the next `count` tokens that are not yet computed."""
    start, table = request.num_computed, allocator.block_table[request.id]
    token_ids = request.token_ids[start : start + count] + request.draft_ids
    return Chunk(token_ids, start, table, num_logits=len(request.logit_positions(count)))


def has_its_own_run(model: Model) -> bool:
    """Such a model's logits may be other than its head makes of its hidden states."""
    return type(model).run is not Model.run
