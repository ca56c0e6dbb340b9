"""One CPU graph for steps of every size, prefills too.

A CUDA graph's shapes are frozen, but a CPU graph is only numbers in our own memory. So we capture
the largest step, and note which of the numbers count its tokens, requests and table width:

    captured   linear(x=0x7f.., out=0x7e.., rows=541, inputs=768, ...)
    replayed   linear(x=0x7f.., out=0x7e.., rows=  3, inputs=768, ...)

Every activation has a row for each token. A smaller step uses the first rows, and leaves the rest.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from typing import NamedTuple

import torch
from torch import Tensor

from nanoinfer.batch import Batch
from nanoinfer.graphs.cpu_graph import CannotCapture, CpuGraph
from nanoinfer.graphs.head_graph import HeadGraph
from nanoinfer.graphs.static_batch import StaticBatch
from nanoinfer.kernels.cpu.calls import CpuKernels
from nanoinfer.kernels.cpu.memory import empty

# A larger step hides Python's time anyway. No layer is likely to have a size that is one of these
# primes, so a kernel that is given 541 rows must have been given the batch's tokens.
MOST_TOKENS, MOST_REQUESTS = 541, 67


def fits_a_cpu_graph(batch: Batch) -> bool:
    return batch.token_ids.shape[0] <= MOST_TOKENS and batch.block_tables.shape[0] <= MOST_REQUESTS


class Counts(NamedTuple):
    tokens: int
    requests: int
    width: int
    logits: int  # not passed to any kernel

    def shapes(self, kind: type[Batch]) -> dict[str, tuple[int, ...]]:
        """Return the shape of each field of such a batch. Most have an entry for each token."""
        others = {
            **dict.fromkeys(["block_tables", "window_tables"], (self.requests, self.width)),
            "query_start_loc": (self.requests + 1,),
            "seq_lens": (self.requests,),
            "logit_rows": (self.logits,),
        }
        return {field.name: others.get(field.name, (self.tokens,)) for field in fields(kind)}


class ResizableGraph:
    """Runs `forward` on any batch that `fits_a_cpu_graph`, with block tables up to `width` wide."""

    def __init__(
        self,
        kernels: CpuKernels,
        forward: Callable[[Batch], Tensor],
        width: int,
        kind: type[Batch] = Batch,
        head: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        self.width, self.counts = width, Counts(MOST_TOKENS, MOST_REQUESTS, width, MOST_TOKENS)
        shapes = self.counts.shapes(kind)
        blank = kind(**{name: empty(*shapes[name], dtype=torch.int64) for name in shapes})
        self.static = StaticBatch(blank, width)
        self.graph = CpuGraph(kernels, lambda: forward(self.static.batch))
        self.places = [self.graph.program.places_of(letter) for letter in "TRW"]  # see launcher.py
        for places, count in zip(self.places, self.counts, strict=False):
            if (self.graph.program.arguments[places] != count).any():
                raise CannotCapture("a kernel's rows are not the batch's tokens")
        self.with_head: HeadGraph | None = None
        if head:
            with suppress(CannotCapture):
                self.with_head = HeadGraph(kernels, head, self.graph, MOST_REQUESTS)

    def serves(self, batch: Batch) -> bool:
        """Attention's scratch memory was made for some width, and for some number of threads."""
        is_narrow = batch.block_tables.shape[1] <= self.width
        return is_narrow and self.graph.threads == torch.get_num_threads()

    def run(self, batch: Batch) -> Tensor:
        self.load(batch)
        return self.graph.replay()[: self.counts.tokens]

    def gives_logits(self, batch: Batch) -> bool:
        """The head can join the launch if the batch is small, and wants logits for every token."""
        rows = batch.logit_rows.shape[0]
        fits = batch.block_tables.shape[0] <= batch.token_ids.shape[0] == rows <= MOST_REQUESTS
        return fits and self.with_head is not None and self.serves(batch)

    def logits(self, batch: Batch) -> Tensor:
        assert self.with_head is not None
        self.load(batch)
        return self.with_head.replay(self.counts.tokens)

    def load(self, batch: Batch) -> None:
        counts = *batch.token_ids.shape, *batch.block_tables.shape, *batch.logit_rows.shape
        if counts != self.counts:
            self.resize(Counts(*counts))
        self.static.load(batch)

    def resize(self, counts: Counts) -> None:
        self.counts = Counts(0, 0, 0, 0)  # matches no batch, in case Ctrl-C interrupts this
        for name, shape in counts.shapes(type(self.static.batch)).items():
            getattr(self.static.batch, name).resize_(shape)  # it fits, so the address is unchanged
        for places, count in zip(self.places, counts, strict=False):
            self.graph.program.arguments[places] = count
        self.counts = counts
