"""How much time and memory an answer may take.

The main limit is on CPU time, so that a right answer passes on a busy machine too.
"""

import time

import psutil

from nanoinfer.learn.exercise import CFile, Exercise

MOST_GROWTH = 1.5e9  # bytes: a loop that appends for ever must not use up the machine's memory
WALL_PER_CPU_SECOND = 10  # a busy machine may be this slow to give a process its CPU time
COMPILE_SECONDS = 120  # zig's first run builds its own libraries


def wall_seconds(exercise: Exercise, cpu_seconds: float) -> float:
    """Return the limit on wall-clock time, which stops an answer that sleeps or is deadlocked."""
    compile_seconds = COMPILE_SECONDS if isinstance(exercise, CFile) else 0
    return WALL_PER_CPU_SECOND * cpu_seconds + compile_seconds


class Limits:
    """Measures the time and memory that another process uses after this object is made."""

    def __init__(self, pid: int, cpu_seconds: float, wall_seconds: float) -> None:
        self.pid, self.cpu_seconds, self.wall_seconds = pid, cpu_seconds, wall_seconds
        self.start_time, self.start = time.monotonic(), self.usage()

    def usage(self) -> tuple[float, int]:
        """Return the CPU time in seconds, and the resident memory in bytes."""
        try:
            process = psutil.Process(self.pid)
            return sum(process.cpu_times()[:2]), process.memory_info().rss
        except psutil.Error:  # it has ended, and the runner will learn that from its output
            return 0, 0

    def exceeded(self) -> str | None:
        """Describe the limit that has been exceeded, or return None."""
        cpu, memory = (now - then for now, then in zip(self.usage(), self.start, strict=True))
        if memory > MOST_GROWTH:
            return f"had taken {MOST_GROWTH / 1e9:g} GB of memory"
        if cpu > self.cpu_seconds:
            return f"was still running after {self.cpu_seconds:g} seconds"
        if time.monotonic() - self.start_time > self.wall_seconds:
            return f"was still waiting after {self.wall_seconds:g} seconds"
        return None
