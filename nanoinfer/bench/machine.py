"""What this machine is, and its two speed limits: reading memory, and multiplying."""

import ctypes
import itertools
import platform
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from subprocess import SubprocessError, check_output

import torch

from nanoinfer.kernels.cpu.build import THREADS, load_library
from nanoinfer.kernels.cpu.memory import empty_in_huge_pages

LIMITS = [Path(__file__).with_name("limits.c"), *THREADS]
GIGABYTE = 2**30  # far more than any CPU's cache


def describe_machine() -> str:
    """Return the CPU's name, its vector instructions and the threads in use."""
    name = platform.processor() or platform.machine()
    with suppress(OSError, KeyError, SubprocessError):
        if platform.system() == "Darwin":
            name = check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
        else:
            lines = [line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines()]
            cpu = {key.strip(): value.strip() for key, _, value in lines}
            name = f"{cpu['model name']} (family {cpu['cpu family']}, model {cpu['model']})"
    return f"{name}, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"


def memory_bandwidth() -> float:
    """Return the bytes a second at which all threads read 1 GB, with the fastest access pattern."""
    read, threads = load_library(LIMITS).read_memory, torch.get_num_threads()
    read.argtypes, read.restype = [ctypes.c_void_p] * 2 + [ctypes.c_int64] * 4, None
    share = GIGABYTE // 4 // threads // 16 * 16  # floats, in whole cache lines
    memory = empty_in_huge_pages(threads, share, dtype=torch.float32).fill_(1)  # as weights are
    results = torch.empty(threads, dtype=torch.float32)

    def seconds(pattern: tuple[int, int], repeats: int = 1) -> float:
        arguments = memory.data_ptr(), results.data_ptr(), share, *pattern, threads
        return median_seconds(read, *arguments, repeats=repeats)

    # A pattern is a number of streams, and a prefetch distance in floats.
    fastest = sorted(itertools.product([1, 2, 4, 8], [0, 96, 256]), key=seconds)[:3]
    return memory.nbytes / min(seconds(pattern, repeats=7) for pattern in fastest)


def multiply_add_rate() -> float:
    """Return the float32 operations a second of all threads, with every operand in a register."""
    work, threads = load_library(LIMITS).multiply_add_in_registers, torch.get_num_threads()
    work.argtypes, work.restype = [ctypes.c_void_p, ctypes.c_int64], ctypes.c_int64
    numbers = torch.zeros(threads, 1024, dtype=torch.float32)
    operations: int = work(numbers.data_ptr(), threads)
    return operations / median_seconds(work, numbers.data_ptr(), threads, repeats=15)


def median_seconds(function: Callable[..., object], *arguments: object, repeats: int = 3) -> float:
    """Return the median time of a call."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return sorted(times)[repeats // 2]
