"""Running a step without the overhead of Python.

One step is some hundreds of kernel calls. On a GPU, most take less time to run than Python takes
to launch them. On a CPU, the weights that stream past keep pushing the interpreter out of the
caches. Yet every step makes the same calls, so we capture them:

    capture   forward(static batch)  ->  a CUDA graph, or a CPU graph (a list of C calls)
    replay    copy the new batch into the static one, and run the graph

The kernels and their order are unchanged, and so the results are identical, bit for bit.
"""

from collections.abc import Callable
from dataclasses import replace
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_modules
from torch.utils.hooks import RemovableHandle

from nanoinfer.batch import Batch
from nanoinfer.cache.hybrid_batch import HybridBatch, with_pages
from nanoinfer.cache.kv_cache import KVCache
from nanoinfer.graphs.cpu_graph import CannotCapture
from nanoinfer.graphs.cuda_graph import CudaGraph
from nanoinfer.graphs.resizable_graph import ResizableGraph, fits_a_cpu_graph
from nanoinfer.graphs.static_batch import StaticBatch
from nanoinfer.kernels.cpu.calls import CpuKernels
from nanoinfer.kernels.reference import Kernels
from nanoinfer.models.model import Model

Forward = Callable[[Batch, KVCache], Tensor]
Graphs = dict[tuple[int, int], tuple[StaticBatch, CudaGraph]]  # by requests and width

MOST_IN_A_GRAPH = 256  # a larger batch hides Python's time anyway
MOST_PADDED_ON_A_CPU = 8  # padding gains nothing on a CPU; it is there for experiments
NARROWEST_TABLE = 64  # table widths are this times a power of two, so few graphs are needed


class Replay:
    """Captures and replays a model's steps. Turn `enabled` off to use a debugger."""

    def __init__(self, kernels: Kernels) -> None:
        self.kernels, self.enabled = kernels, True
        self.cuda_graphs: WeakKeyDictionary[KVCache, Graphs] = WeakKeyDictionary()
        self.cpu_graphs: WeakKeyDictionary[KVCache, ResizableGraph] = WeakKeyDictionary()
        self.compiled: Forward | None = None  # replaces the model in decode steps
        self.hooks = HookFinder()

    def forget(self) -> None:
        """Drop every captured graph. They are wrong once a layer or a tensor has been replaced."""
        self.cuda_graphs.clear()
        self.cpu_graphs.clear()
        self.hooks = HookFinder()

    def most_requests(self, device: torch.device) -> int:
        """Return the size of the largest decode step to pad and capture ahead, which may be 0."""
        if self.enabled and isinstance(self.kernels, CpuKernels):
            return MOST_PADDED_ON_A_CPU
        in_a_graph = self.enabled and device.type == "cuda" and self.kernels.capturable
        return MOST_IN_A_GRAPH if in_a_graph else 0

    def __call__(self, forward: Model, batch: Batch, kv_cache: KVCache) -> Tensor:
        """Return forward(batch, kv_cache). The next call may overwrite the result."""
        batch = with_pages(batch, kv_cache)
        if self.needs_python(forward, batch):
            return forward(batch, kv_cache)
        if isinstance(self.kernels, CpuKernels):
            return self.from_a_cpu_graph(self.kernels, forward, batch, kv_cache)
        return self.from_a_cuda_graph(forward, batch, kv_cache)

    def logits(self, model: Model, batch: Batch, kv_cache: KVCache) -> Tensor | None:
        """Return what `model.run` does, if one launch can compute it: see head_graph.py."""
        graph = self.cpu_graphs.get(kv_cache)
        if not (graph and self.enabled and graph.gives_logits(batch) and has_a_plain_head(model)):
            return None
        if self.needs_python(model, batch):
            return None
        return graph.logits(with_pages(batch, kv_cache))

    def needs_python(self, model: Model, batch: Batch) -> bool:
        """A graph would leave out a batch's images, and the model's hooks."""
        return type(batch) not in (Batch, HybridBatch) or self.hooks.has_hooks(model)

    def from_a_cuda_graph(self, forward: Forward, batch: Batch, kv_cache: KVCache) -> Tensor:
        requests, width, device = len(batch.seq_lens), room_for_tables(batch), batch.seq_lens.device
        if len(batch.token_ids) > requests:  # not a decode step
            return forward(batch, kv_cache)
        forward = forward if self.compiled is None else self.compiled
        if requests > self.most_requests(device):
            return forward(batch, kv_cache)

        cuda_graphs = self.cuda_graphs.setdefault(kv_cache, {})
        batch = replace(batch, logit_rows=batch.logit_rows[:0])  # their number varies: not recorded
        if (requests, width) not in cuda_graphs:
            new = StaticBatch(batch, width)  # below, `replace` drops what the warm-up has cached
            sibling = next((graph for _, graph in cuda_graphs.values()), None)
            graph = CudaGraph(lambda: forward(replace(new.batch), kv_cache), device, sibling)
            cuda_graphs[requests, width] = new, graph
        static, graph = cuda_graphs[requests, width]
        static.load(batch)
        return graph.replay()

    def from_a_cpu_graph(
        self, kernels: CpuKernels, forward: Model, batch: Batch, kv_cache: KVCache
    ) -> Tensor:
        if not (self.enabled and fits_a_cpu_graph(batch)):
            return forward(batch, kv_cache)
        graph = self.cpu_graphs.get(kv_cache)
        if graph is None or not graph.serves(batch):
            width, kind = room_for_tables(batch), type(batch)
            head = forward.logits if has_a_plain_head(forward) else None
            try:
                graph = ResizableGraph(kernels, lambda b: forward(b, kv_cache), width, kind, head)
            except CannotCapture:
                self.enabled = False
                return forward(batch, kv_cache)
            self.cpu_graphs[kv_cache] = graph
        return graph.run(batch)


def replay_of(model: Model) -> Replay:
    """Return the Replay that wraps a model's forward pass. The first call does the wrapping."""
    if not isinstance(model.wrapper, Replay):
        model.wrapper = Replay(model.backend.kernels)
        vars(model)["replay"] = model.wrapper  # programs turn it off by this name
    return model.wrapper


def has_a_plain_head(model: Model) -> bool:
    """A subclass or a program may have put its own Python between `forward` and the logits."""
    return (
        getattr(model.hidden_states, "__func__", None) is Model.hidden_states
        and getattr(model.logits, "__func__", None) is Model.logits
    )


def room_for_tables(batch: Batch) -> int:
    return max(NARROWEST_TABLE, 1 << (batch.block_tables.shape[1] - 1).bit_length())


class HookFinder:
    """A replay would skip torch's forward hooks. Looking for them at every step would be slow."""

    def __init__(self) -> None:
        self.found, self.num_registered = False, -1

    def has_hooks(self, model: nn.Module) -> bool:
        # torch numbers each hook that is registered. Nothing tells us when one is removed.
        if self.found or self.num_registered != RemovableHandle.next_id:
            self.num_registered = RemovableHandle.next_id
            self.found = bool(
                torch_modules._global_forward_hooks
                or torch_modules._global_forward_pre_hooks
                or any(part._forward_hooks or part._forward_pre_hooks for part in model.modules())
            )
        return self.found
