"""A server for a benchmark to talk to, in a process of its own and on a free port."""

import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def local_server(*flags: str) -> Iterator[tuple[int, int]]:
    """Yield the server's process id and its port, once it is ready."""
    command = [sys.executable, "-m", "nanoinfer.serve", "--port", "0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            found = (re.match(r"Serving .*:(\d+)$", line) for line in server.stderr)
            yield server.pid, int(next(filter(None, found))[1])
        finally:
            server.terminate()
