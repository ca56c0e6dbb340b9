"""A forward pass on the C kernels, captured as the list of its calls and their addresses.

    graph: [embed(0x7f..), layer_norm(0x7f..), linear(0x7f..), ...]

It is the CPU's counterpart of a CUDA graph: see replay.py.
"""

import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from nanoinfer.kernels.cpu.calls import CpuKernels
from nanoinfer.kernels.cpu.launcher import Program, Recording

# What torch may do while we record: nothing here reads or writes a tensor's contents.
HARMLESS = {"empty", "view", "unbind", "flatten", "data_ptr", "is_contiguous", "stride"}
HARMLESS |= {"__get__", "__len__", "dim", "size", "split_with_sizes", "unsqueeze"}


class CpuGraph:
    """The calls that `forward` makes, and the tensors that they read and write."""

    def __init__(self, kernels: CpuKernels, forward: Callable[[], Tensor]) -> None:
        self.launcher, self.threads = kernels.launcher, torch.get_num_threads()
        self.recording = self.launcher.recording = Recording()
        try:
            with Watcher() as self.watcher:
                self.output = forward()
        finally:
            self.launcher.recording = None
        self.program = Program(self.launcher.library, self.recording.calls)

    def check(self) -> None:
        """Raise if an index in the graph's inputs would lead C out of bounds."""
        for check in self.recording.checks:
            check()

    def replay(self) -> Tensor:
        self.check()
        self.launcher.run("replay", self.program.calls, self.threads)
        return self.output


class CannotCapture(Exception):
    """The model does something that a recording would leave out, such as arithmetic in torch."""


class Watcher(TorchFunctionMode):
    """Checks each torch call during capture, and keeps alive the tensors that C points to."""

    def __init__(self) -> None:
        super().__init__()
        self.kept: dict[int, torch.UntypedStorage] = {}  # by address
        self.spare: defaultdict[torch.Size, list[Tensor]] = defaultdict(list)

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func.__name__ not in HARMLESS:
            raise CannotCapture(func.__name__)
        if func.__name__ == "data_ptr":
            self.keep(args[0])
        result = func(*args, **(kwargs or {}))
        is_activation = func.__name__ == "empty" and result.dtype == torch.float32
        return self.lend(result) if is_activation else result

    def keep(self, tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        self.kept.setdefault(storage.data_ptr(), storage)

    def lend(self, new: Tensor) -> Tensor:
        """Return a tensor shaped like `new`, reusing memory that the model has finished with.

        One layer's activations then replace another's, and the graph needs little memory.
        """
        spare = self.spare[new.shape]
        buffer = spare.pop() if spare else new
        self.keep(buffer)
        # torch cannot tell us when a tensor and all its views are gone. A NumPy base array can.
        array = buffer.numpy()
        weakref.finalize(array, spare.append, buffer)
        return torch.from_numpy(array)
