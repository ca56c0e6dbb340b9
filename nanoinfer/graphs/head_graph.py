"""The output head, replayed in the same launch as the forward pass before it.

    apart      Python | forward | Python | head | Python
    together   Python | forward | head | Python

Each run of weights pushes the interpreter out of the CPU's caches, so the few lines between the two
are slow. A decode step wants logits for all of its rows, which leaves Python nothing to do there.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from nanoinfer.graphs.cpu_graph import CannotCapture, CpuGraph
from nanoinfer.kernels.cpu.calls import CpuKernels
from nanoinfer.kernels.cpu.launcher import in_sequence

OUT, ROWS, OUTPUTS = 3, 4, 6  # places in the struct that all products start with: see linear.h


class HeadGraph:
    """Runs the graph `body`, and then `head` on at most `most_rows` rows of its output."""

    def __init__(
        self, kernels: CpuKernels, head: Callable[[Tensor], Tensor], body: CpuGraph, most_rows: int
    ) -> None:
        hidden = body.output[:most_rows]
        self.body, self.head = body, CpuGraph(kernels, lambda: head(hidden))
        if not is_one_product(self.head, most_rows):
            raise CannotCapture("the head is more than one product")
        self.arguments, self.vocab_size = self.head.program.arguments, self.head.output.shape[1]
        self.calls = in_sequence(body.launcher.library, body.program, self.head.program)

    def replay(self, rows: int) -> Tensor:
        """Return the logits in new memory, since a caller may keep them past the next step."""
        # Unlike torch.empty, these two calls have just made the batch, so their code is cached.
        logits = torch.from_numpy(np.empty((rows, self.vocab_size), np.float32))
        self.arguments[OUT], self.arguments[ROWS] = logits.data_ptr(), rows
        self.body.check()
        self.body.launcher.run("replay", self.calls, self.body.threads)
        return logits


def is_one_product(graph: CpuGraph, rows: int) -> bool:
    """Whether the graph only multiplies `rows` rows by a matrix, and returns that result whole."""
    kernels = [kernel for kernel, _ in graph.recording.calls]
    if len(kernels) != 1 or not kernels[0].endswith("linear"):
        return False
    out, *shape = graph.program.arguments[[OUT, ROWS, OUTPUTS]].tolist()
    is_result = graph.output.data_ptr() == out and list(graph.output.shape) == shape
    return is_result and shape[0] == rows
