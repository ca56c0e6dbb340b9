"""The engine's own CUDA kernels, under the profiler."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from nanoinfer.batch import Batch
from nanoinfer.kernels.gpu.cuda import build
from nanoinfer.kernels.gpu.cuda.launches import Launcher, LaunchError
from nanoinfer.learn.profiler.build import load_profiled
from nanoinfer.learn.profiler.functions import SECONDS
from nanoinfer.learn.profiler.records import Profile
from nanoinfer.learn.profiler.tensors import profile_call
from nanoinfer.learn.profiler.text import faults_text


def load_engine_kernels(sources: Mapping[str, str]) -> ctypes.CDLL:
    return load_profiled(build.with_launch_header(sources))


class ProfiledLauncher(Launcher):
    """A launcher for the CPU that keeps each launch's profile, and raises LaunchError at a fault.

    A kernel may touch only the tensors in `lent`. `attention` and `write_kv` put their own there.
    A read of shared memory that nobody wrote raises nothing, since a kernel may discard the value.
    It is in the profile, and if the value is used, the result is wrong.
    """

    def __init__(self, changes: Mapping[str, str] | None = None) -> None:
        self.sources = {**build.read_sources(), **(changes or {})}
        super().__init__(load_engine_kernels(self.sources), torch.device("cpu"))
        self.profiles: dict[str, Profile] = {}  # the latest of each name that was launched
        self.lent: list[Tensor] = []

    def write_kv(self, k: Tensor, v: Tensor, keys: Tensor, values: Tensor, batch: Batch) -> None:
        with Lending(self.lent):
            super().write_kv(k, v, keys, values, batch)

    def attention(self, q: Tensor, keys: Tensor, values: Tensor, batch: Batch) -> Tensor:
        with Lending(self.lent):
            return super().attention(q, keys, values, batch)

    def launch(self, name: str, job: ctypes.Structure) -> None:
        def call() -> None:
            with suppress(LaunchError):  # the profile has the same fault, with its line
                Launcher.launch(self, name, job)

        by_address = {tensor.data_ptr(): tensor for tensor in list(self.lent)}
        pointers = [field for field, kind, *_ in job._fields_ if kind is ctypes.c_void_p]
        tensors = {
            f: by_address[getattr(job, f)] for f in pointers if getattr(job, f) in by_address
        }
        self.profiles[name] = profile_call(self.library, self.sources, tensors, call, SECONDS)
        if faults := [f for f in self.profiles[name].faults if f.kind != "unwritten"]:
            raise LaunchError(faults_text(faults))


class Lending(TorchFunctionMode):
    """Collects each tensor whose address is taken, since that is how a kernel comes to see it."""

    def __init__(self, tensors: list[Tensor]) -> None:
        super().__init__()
        self.tensors = tensors
        tensors.clear()

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        arguments: Sequence[Any] = (),
        keywords: Mapping[str, Any] | None = None,
    ) -> Any:
        if function is Tensor.data_ptr and not any(t is arguments[0] for t in self.tensors):
            self.tensors.append(arguments[0])
        return function(*arguments, **(keywords or {}))
