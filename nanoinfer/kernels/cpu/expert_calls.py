"""The C kernels of a mixture of experts, called from Python."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from nanoinfer.kernels.cpu.checks import address, check_indices, sizes
from nanoinfer.kernels.cpu.launcher import Launcher
from nanoinfer.kernels.cpu.memory import empty, empty_in_huge_pages
from nanoinfer.kernels.reference_experts import ExpertOperations, Routing

SPARE_FLOATS = 32  # for a row's offset and remainder, and since a narrow row becomes a whole group


class CpuExpertOperations(ExpertOperations):
    """A part of `CpuKernels`. A format of weights has its own `experts_kernel` and `_matrix`."""

    launcher: Launcher
    launch: Callable[..., None]
    group_rows: int
    experts_kernel = "experts"

    def _matrix(self, stack: Tensor, outputs: int, inputs: int) -> tuple[tuple[int, ...], int]:
        """Return the shape that each matrix of a stack must have, and its format's number."""
        raise NotImplementedError

    def _experts_kernel(self, stack: Tensor) -> str:
        return self.experts_kernel

    def _empty_rows(self, count: int, width: int, like: Tensor) -> Tensor:
        return empty_in_huge_pages(count, width, dtype=like.dtype)

    def route(self, x: Tensor, router: Tensor, top_k: int, normalise: bool) -> Routing:
        (tokens, width), (count, _) = sizes("x", x, 2), sizes("router", router, 2)
        if not 0 < top_k <= count:
            raise ValueError(f"A token cannot choose {top_k} of {count} experts.")
        routing = Routing(empty(tokens, top_k, dtype=torch.int64), empty(tokens, top_k))
        scores = empty(tokens, count)
        self.launch(
            "route",
            *(address("x", x, (tokens, width)), address("router", router, (count, width))),
            *(routing.experts.data_ptr(), routing.shares.data_ptr(), scores.data_ptr()),
            *(tokens, width, count, top_k, normalise),
        )
        return routing

    def experts(
        self, x: Tensor, routing: Routing, gate_up: Tensor, down: Tensor, inner: int
    ) -> Tensor:
        (tokens, width), (_, top_k) = sizes("x", x, 2), sizes("experts", routing.experts, 2)
        count, pairs = len(gate_up), tokens * top_k
        chosen = address("experts", routing.experts, (tokens, top_k), torch.int64)
        if self.launcher.recording is None:  # in a captured graph, `route` has yet to choose them
            check_indices("experts", routing.experts, count)
        first, gate_up_step, code = self._stack("gate_up", gate_up, count, 2 * inner, width)
        second, down_step, down_code = self._stack("down", down, count, width, inner)
        if code != down_code:
            raise ValueError("The two matrices of an expert must be stored in the same format.")

        # A row of a group has x, the two products' inputs and outputs, and its rounded form.
        row_floats = width + 3 * inner + max(width, inner) + SPARE_FLOATS
        work_floats = min(pairs, self.group_rows) * row_floats
        out, results = empty(tokens, width), empty(pairs, width)
        work = empty(torch.get_num_threads(), work_floats)
        lengths = pairs, pairs, count, 2 * (count + pairs // self.group_rows)
        indices = [empty(length, dtype=torch.int64) for length in lengths]
        self.launch(
            self._experts_kernel(gate_up),
            address("x", x, (tokens, width)),
            address("shares", routing.shares, (tokens, top_k)),
            *(chosen, out.data_ptr(), first, second),
            *(scratch.data_ptr() for scratch in (results, work, *indices)),
            *(tokens, top_k, width, inner, count, gate_up_step, down_step, code, work_floats),
        )
        return out

    def _stack(
        self, name: str, stack: Tensor, count: int, outputs: int, inputs: int
    ) -> tuple[int, int, int]:
        """Return a stack's address, the bytes from one matrix to the next, and its format."""
        shape, code = self._matrix(stack, outputs, inputs)
        strides = stack.stride(0), *(math.prod(shape[i + 1 :]) for i in range(len(shape)))
        start = address(name, stack, (count, *shape), stack.dtype, strides)
        return start, stack.stride(0) * stack.itemsize, code
