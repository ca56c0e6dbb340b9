"""Two GPUs' data sheets: how many warps of a kernel fit on an SM, and how long it might take."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from nanoinfer.learn.profiler.records import WARP, Launch
from nanoinfer.validation import whole_number

REGISTERS = 65_536  # of an SM, which has four quarters, each with its own warps
MOST_THREADS = 1024  # in a thread block


@dataclass(frozen=True)
class Gpu:
    """The rates are the peaks of NVIDIA's data sheets, and the limits are those of one SM."""

    name: str
    architecture: str
    bytes_a_second: float
    operations_a_second: float  # in float32
    tensor_operations_a_second: float  # in float16, on dense matrices
    processors: int  # SMs
    clock: float  # in cycles a second
    most_warps: int
    most_blocks: int
    shared_bytes: int
    shared_unit: int  # a thread block's shared memory is rounded up to a multiple of this,
    shared_reserve: int  # after the driver has added this much of its own


T4 = Gpu("T4", "sm_75", 320e9, 8.1e12, 65e12, 40, 1.59e9, 32, 16, 64 << 10, 256, 0)
H100 = Gpu("H100", "sm_90", 3.35e12, 67e12, 989e12, 132, 1.98e9, 64, 32, 228 << 10, 128, 1024)
GPUS = T4, H100


class Occupancy(NamedTuple):
    blocks: int  # that one SM holds at once
    share: float  # their warps, over the most that it can hold
    limit: str  # what it runs out of


def occupancy(gpu: Gpu, threads: int, registers: int, shared_bytes: int = 0) -> Occupancy:
    """`threads` and `shared_bytes` are a thread block's, and `registers` are a thread's."""
    warps = math.ceil(whole_number("threads", threads, 1, MOST_THREADS) / WARP)
    room = {"threads": gpu.most_warps // warps, "thread blocks": gpu.most_blocks}
    if registers:  # a warp gets them in units of 256, all from one quarter
        room["registers"] = 4 * (REGISTERS // 4 // rounded_up(registers * WARP, 256)) // warps
    if taken := rounded_up(shared_bytes + gpu.shared_reserve, gpu.shared_unit):
        room["shared memory"] = gpu.shared_bytes // taken
    limit = min(room, key=room.__getitem__)
    return Occupancy(room[limit], room[limit] * warps / gpu.most_warps, limit)


def rounded_up(number: int, unit: int) -> int:
    return math.ceil(number / unit) * unit


class Estimate(NamedTuple):
    seconds: float
    limit: str  # the part of the GPU that needs the longest


def estimate(gpu: Gpu, *launches: Launch) -> Estimate:
    """Return the roofline's time for the counted work, with shared memory as a third roof.

    It assumes that each part runs at its peak and all at once, that there are enough thread blocks
    to fill the GPU, and that no cache ever has a sector. So it only compares kernels.
    """
    moved_bytes = sum(launch.total("global").moved_bytes for launch in launches)
    passes = sum(launch.total("shared").passes for launch in launches)
    plain = sum(launch.operations for launch in launches)
    tensor = sum(launch.tensor_operations for launch in launches)
    seconds = {
        "global memory": moved_bytes / gpu.bytes_a_second,
        "shared memory": passes / (gpu.processors * gpu.clock),  # an SM makes one pass in a cycle
        "arithmetic": plain / gpu.operations_a_second + tensor / gpu.tensor_operations_a_second,
    }
    limit = max(seconds, key=seconds.__getitem__)
    return Estimate(seconds[limit], limit)
