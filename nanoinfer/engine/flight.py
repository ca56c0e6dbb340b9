"""A step that has been launched, but whose tokens the CPU has not seen yet.

The next step needs those tokens as its input. They are on the device already, so the CPU only has
to say where: a placeholder, -1 - i, stands for the i-th of all the tokens that are in flight.

    token_ids, as the CPU builds them     -1   -3   464  318      two decodes and a new prompt
    tokens in flight                      [13, 50, 262]
    token_ids, as the model sees them     13   262  464  318
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor

from nanoinfer.batch import Batch, Chunk, build_batch, to_device
from nanoinfer.cache.block_allocator import BlockAllocator
from nanoinfer.engine.config import EngineConfig
from nanoinfer.engine.padding import batch_sizes, pad_chunks
from nanoinfer.engine.request import Request
from nanoinfer.engine.runner import Runner
from nanoinfer.engine.scheduler import Plan
from nanoinfer.models.model import Model
from nanoinfer.sampling.params import SamplingParams
from nanoinfer.sampling.queued import Choices, QueuedSampler
from nanoinfer.text.tokenizer import Tokenizer


@dataclass
class Flight:
    plan: Plan
    requests: list[Request]  # those that get a token, in the order of the choices
    choices: Choices


def placeholder(index: int) -> int:
    return -1 - index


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
    return Batch(*(whole[start : start + array.size].view(array.shape) for start, array in places))


class FlightRunner(Runner):
    """A runner that pads its decode batches, and does not wait for its results."""

    sampler: QueuedSampler

    def __init__(self, model: Model, tokenizer: Tokenizer, config: EngineConfig) -> None:
        self.spare_block = config.num_blocks
        kv_cache = model.new_kv_cache(config.num_blocks + 1, config.block_size)
        super().__init__(model, tokenizer, kv_cache)
        self.sampler = QueuedSampler(model.backend.kernels, tokenizer)
        recorded = model.replay.most_requests(model.backend.device)
        self.sizes = batch_sizes(min(recorded, config.max_num_seqs, config.max_num_batched_tokens))
        self.tokens_in_flight: list[Tensor] = []

    def batch_of(self, chunks: Sequence[Chunk]) -> Batch:
        hooked = self.model.replay.hooks.has_hooks(self.model)  # a hook must see only real rows
        padded = pad_chunks(chunks, [] if hooked else self.sizes, self.spare_block)
        batch = upload(build_batch(padded, self.kv_cache.block_size), self.model.backend.device)
        if any(chunk.token_ids[-1] < 0 for chunk in chunks):
            self.fill(batch.token_ids)
        return batch

    def fill(self, token_ids: Tensor) -> None:
        if in_flight := [tokens for tokens in self.tokens_in_flight if len(tokens)]:
            fill_placeholders(token_ids, torch.cat(in_flight) if in_flight[1:] else in_flight[0])

    @torch.inference_mode()
    def launch(self, plan: Plan, allocator: BlockAllocator, ahead_of: Sequence[Flight]) -> Flight:
        """Queue the plan's forward pass and its sampling on the device, and return at once."""
        self.tokens_in_flight = [flight.choices.token_ids for flight in ahead_of]
        logits = self.run(plan, allocator)
        rows, requests = self.read_rows(plan, logits)
        return Flight(plan, requests, self.sampler.start(logits, rows, requests, self.fill))

    @torch.inference_mode()
    def warm_up(self) -> None:
        """Compile and record now, in the spare block, what would otherwise delay a request."""
        dummy = Chunk([0], 0, [self.spare_block])
        prefill = Chunk([0] * min(2, self.kv_cache.block_size), 0, [self.spare_block])
        asker = Request("warm-up", [0], 1, SamplingParams())
        largest_first = [[dummy] * size for size in reversed(self.sizes)]
        for chunks in [prefill], *largest_first:
            logits = self.model.run(self.batch_of(chunks), self.kv_cache)
            self.sampler.sample(logits, [0], [asker])


def runner_for(model: Model, tokenizer: Tokenizer, config: EngineConfig) -> Runner:
    """Return a runner for steps that do not overlap. On a GPU, their batches are still padded."""
    if model.backend.device.type == "cuda":
        return FlightRunner(model, tokenizer, config)
    return Runner(model, tokenizer, model.new_kv_cache(config.num_blocks, config.block_size))
