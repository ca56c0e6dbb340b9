"""The runner for a GPU, and for steps that overlap: it never waits for the device.

It pads decode batches to the sizes that have been captured (padding.py), uploads each batch in one
copy, and leaves the sampled tokens on the device, where the next step can read them in the place
of its placeholders (engine/overlap.py).
"""

from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import partial

import numpy as np
import torch
from torch import Tensor

from nanoinfer.batch import Batch, Chunk, build_batch, to_device
from nanoinfer.cache.hybrid_batch import with_pages
from nanoinfer.engine.config import EngineConfig
from nanoinfer.engine.request import Request
from nanoinfer.engine.runner import Runner
from nanoinfer.graphs.padding import batch_sizes, pad_chunks
from nanoinfer.graphs.replay import replay_of
from nanoinfer.models.model import Model
from nanoinfer.sampling.config import SamplingConfig
from nanoinfer.sampling.queued import QueuedSampler
from nanoinfer.sampling.result import Sample
from nanoinfer.text.tokenizer import Tokenizer


def fill_placeholders(token_ids: Tensor, in_flight: Tensor) -> None:
    """Replace each placeholder, on the device. A row that failed, -1, gets any valid token."""
    found = in_flight.clamp(min=0)[(-1 - token_ids).clamp(min=0)]
    token_ids.copy_(torch.where(token_ids < 0, found, token_ids))


def upload(batch: Batch, device: torch.device) -> Batch:
    """Move a batch to the device in one copy, which costs far less than one for each tensor."""
    if device.type == "cpu":
        return batch
    arrays = [getattr(batch, field.name).numpy() for field in fields(batch)]
    # Each starts at a multiple of 16 bytes, or Triton would compile its kernels once more.
    starts = np.cumsum([0, *(array.size + array.size % 2 for array in arrays)]).tolist()
    packed = np.zeros(starts[-1], dtype=np.int64)
    for start, array in zip(starts, arrays, strict=False):
        packed[start : start + array.size] = array.ravel()
    whole, places = to_device(packed, device), zip(starts, arrays, strict=False)
    views = (whole[start : start + array.size].view(array.shape) for start, array in places)
    return type(batch)(*views)


class AsyncRunner(Runner):
    """A runner that pads its decode batches, and does not wait for its results."""

    is_async = True
    sampler: QueuedSampler

    def __init__(self, model: Model, tokenizer: Tokenizer, config: EngineConfig) -> None:
        self.spare_block = config.num_blocks
        kv_cache = model.new_kv_cache(config.num_blocks + 1, config.block_size)
        super().__init__(model, tokenizer, kv_cache)
        self.sampler = QueuedSampler(model.backend.kernels, tokenizer)
        recorded = replay_of(model).most_requests(model.backend.device)
        self.sizes = batch_sizes(min(recorded, config.max_num_seqs, config.max_num_batched_tokens))

    def batch_of(self, chunks: Sequence[Chunk]) -> Batch:
        hooked = replay_of(self.model).hooks.has_hooks(self.model)  # a hook must see only real rows
        padded = pad_chunks(chunks, [] if hooked else self.sizes, self.spare_block)
        batch = with_pages(build_batch(padded, self.kv_cache.block_size), self.kv_cache)
        batch = upload(batch, self.model.backend.device)
        if any(chunk.token_ids[-1] < 0 for chunk in chunks):
            self.fill(batch.token_ids)
        return batch

    def fill(self, token_ids: Tensor) -> None:
        if in_flight := [tokens for tokens in self.tokens_in_flight if len(tokens)]:
            fill_placeholders(token_ids, torch.cat(in_flight) if in_flight[1:] else in_flight[0])

    def start_sampling(
        self, logits: Tensor, rows: list[int], requests: list[Request]
    ) -> tuple[Callable[[], list[Sample]], Tensor]:
        """Queue the sampling on the device, and return at once."""
        pending = self.sampler.start(logits, rows, requests, self.fill)
        self.tokens_in_flight = []
        return partial(self.sampler.finish, pending, requests), pending.token_ids

    @torch.inference_mode()
    def warm_up(self) -> None:
        """Compile kernels and capture graphs in the spare block, so that no request waits."""
        dummy = Chunk([0], 0, [self.spare_block])
        prefill = Chunk([0] * min(2, self.kv_cache.block_size), 0, [self.spare_block])
        request = Request("warm-up", [0], 1, SamplingConfig())
        largest_first = [[dummy] * size for size in reversed(self.sizes)]
        for chunks in [prefill], *largest_first:
            logits = self.model.run(self.batch_of(chunks), self.kv_cache)
            self.sampler.sample(logits, [0], [request])


def runner_for(model: Model, tokenizer: Tokenizer, config: EngineConfig) -> Runner:
    """Return the plain runner, unless the model is on a GPU or steps are to overlap."""
    if model.backend.device.type == "cuda" or config.max_in_flight > 1:
        return AsyncRunner(model, tokenizer, config)
    return Runner(model, tokenizer, model.new_kv_cache(config.num_blocks, config.block_size))
