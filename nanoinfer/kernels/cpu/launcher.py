"""Calling a C kernel, now or later.

Every kernel takes its arguments as one struct, so a call is just a kernel's address and some bytes.
That can be run at once, or recorded and replayed many times: see graphs/cpu_graph.py.
"""

import ctypes
import re
import struct
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

# Each kernel's struct, a letter a field: P is a pointer, q an int64 and d a double. T, R and W are
# the int64s that count the batch's tokens, its requests, and the width of its block tables.
ARGUMENTS = {
    "embed": "PPP Tq Pq",
    "linear": "PPPP Tqqq Pq",
    "layer_norm": "PPPP Tq d",
    "write_kv": "PPPPP Tqqqqqq",
    "attention": "PPPPPPPP PPP RTqqqq qWq qq",
    "write_int8_kv": "PPPPPP Tqqqqq",
    "causal_conv": "PPP PPP P Tqqq",
    "delta_rule": "PPP PP PP P PPP PP RTqq qqqq",
    "log_softmax": "PP Tqq",
    "sample": "PPPP qqqq",
    "rms_norm": "PPP Tqqq d",
    "rope_cos_sin": "PPP Tq d",
    "rope": "PPP Tqqqq",
    "swiglu": "PP Tq",
    "scale_and_add": "PPP Tqq d",
    "gate": "PPP Tqqqq",
    "lora": "PP PP PP P PPP Tqqqqq",
    "route": "PPPPP Tqqqq",
    "experts": "PPPPPP PPPPPP Tqqqq qqqq",
    "quantised_experts": "PPPPPP PPPPPP Tqqqq qqqq",
    "packed_bf16_experts": "PPPPPP PPPPPP Tqqqq qqqq",
    "quantised_columns": "Pqqqqq PP PPP qq",
    "quantised_codes": "Pqqqqq Pq",
    "quantised_embed": "PPP Tq Pq",
    "quantised_linear": "PPPP Tqqq Pq PP",
    "gguf_experts": "PPPPPP PPPPPP Tqqqq qqqq",
    "gguf_embed": "PPP Tq Pq",
    "gguf_linear": "PPPP Tqqq Pq P",
    "packed_bf16_attention": "PPPPPPPP PPP RTqqqq qWq qq",
    "packed_bf16_embed": "PPP Tq Pq",
    "packed_bf16_linear": "PPPP Tqqq Pq P",
}
STRUCTS = {name: struct.Struct(re.sub("[TRW]", "q", text)) for name, text in ARGUMENTS.items()}


@dataclass
class Recording:
    """The checks and kernel calls that a launcher has recorded instead of running."""

    checks: list[Callable[[], None]] = field(default_factory=list)
    calls: list[tuple[str, bytes]] = field(default_factory=list)
    checked: set[object] = field(default_factory=set)


class Launcher(threading.local):
    """Runs a library's kernels, on as many threads as torch is set to use.

    Each Python thread has its own `recording`, so that one may record while another runs.
    """

    def __init__(self, library: ctypes.CDLL) -> None:
        self.library = library
        library.launch.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64]
        self.recording: Recording | None = None

    def check(self, check: Callable[..., None], *arguments: object) -> None:
        """Run a check of some tensors' contents, or, while recording, record it."""
        if self.recording is None:
            check(*arguments)
        else:
            self.recording.checks.append(partial(check, *arguments))

    def check_once(self, key: object, check: Callable[..., None], *arguments: object) -> None:
        """As `check`, for what every layer is given. A recording gets one check for each key."""
        if self.recording is None or key not in self.recording.checked:
            self.check(check, *arguments)
        if self.recording is not None:
            self.recording.checked.add(key)

    def launch(self, kernel: str, *arguments: float) -> None:
        """Run a kernel, or, while recording, record the call."""
        packed = STRUCTS[kernel].pack(*arguments)
        if self.recording is None:
            self.run(kernel, packed, torch.get_num_threads())
        else:
            self.recording.calls.append((kernel, packed))

    def run(self, kernel: str, arguments: object, threads: int) -> None:
        self.library.launch(getattr(self.library, kernel), arguments, threads)


class Program:
    """Captured calls, as replay.c reads them: the addresses of a kernel and of its arguments."""

    def __init__(self, library: ctypes.CDLL, calls: list[tuple[str, bytes]]) -> None:
        self.arguments = np.frombuffer(bytearray().join(packed for _, packed in calls), np.int64)
        self.letters = "".join(ARGUMENTS[kernel] for kernel, _ in calls).replace(" ", "")
        self.calls = (ctypes.c_void_p * (2 * len(calls) + 1))()  # the last stays NULL
        at = self.arguments.ctypes.data
        for i, (kernel, packed) in enumerate(calls):
            self.calls[2 * i] = ctypes.cast(getattr(library, kernel), ctypes.c_void_p)
            self.calls[2 * i + 1], at = at, at + len(packed)

    def places_of(self, letter: str) -> NDArray[np.intp]:
        """Return where in `arguments` the fields with this letter are."""
        return np.flatnonzero([own == letter for own in self.letters])


def in_sequence(library: ctypes.CDLL, *programs: Program) -> ctypes.Array[ctypes.c_void_p]:
    """Return calls that replay the programs in turn. The caller must keep the programs alive."""
    replay = ctypes.cast(library.replay, ctypes.c_void_p)
    calls = [word for program in programs for word in (replay, ctypes.addressof(program.calls))]
    return (ctypes.c_void_p * (len(calls) + 1))(*calls)
