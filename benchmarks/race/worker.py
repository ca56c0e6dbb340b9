"""An engine in a process of its own, so that its libraries and its memory are its own too.

The race sends a line of JSON, [method, arguments], and reads the result from another. Between two
calls the process is stopped, so its threads cannot spin while another engine runs.
"""

import importlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from benchmarks.race.workloads import WORKLOADS, Request, Run, converse

ROOT = Path(__file__).parents[2]


class EngineFailed(SystemExit):
    """It ends the program, unless the race catches it to go on without a peer."""

    def __init__(self, module: str, method: str, log: Path, status: int) -> None:
        log_tail = log.read_text(errors="replace")[-2000:]
        super().__init__(f"{log_tail}\n{module} failed in {method}. See {log}.")
        errors = re.findall(r"^[\w.]*(?:Error|Exception): .*", log_tail, re.MULTILINE)
        cause = errors[-1][:200].rstrip(" .:") if errors else f"exit status {status}"
        self.reason = f"it failed in `{method}`, with `{cause}`"


class Worker:
    """The parent process's end of the pipe."""

    def __init__(
        self, python: Path, module: str, environment: dict[str, str], log: Path, root: Path = ROOT
    ) -> None:
        self.module, self.log, self.start_time = module, log, time.perf_counter()
        with log.open("w") as errors:
            self.process = subprocess.Popen(
                [python, "-m", __name__, module],
                cwd=root,
                env=os.environ | environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )

    def call(self, method: str, *arguments: object) -> Any:
        self.process.send_signal(signal.SIGCONT)
        with suppress(BrokenPipeError):  # then there is no response either
            line = json.dumps([method, arguments], default=str)
            print(line, file=self.process.stdin, flush=True)
        if not (response := self.process.stdout.readline()):
            raise EngineFailed(self.module, method, self.log, self.process.wait())
        self.process.send_signal(signal.SIGSTOP)
        return json.loads(response)

    def run(self, workload: str, requests: list[Request], settings: dict) -> Run:
        if conversations := WORKLOADS[workload].conversations:
            return Run(*self.call("converse", requests, conversations, settings))
        return Run(*self.call("generate", requests, settings))

    def has_ended(self) -> bool:
        return self.process.poll() is not None

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()
        with suppress(BrokenPipeError):
            self.process.stdin.close()


class Methods:
    """The engine's end: what the race may call."""

    def __init__(self, module: str) -> None:
        self.module = importlib.import_module(f"benchmarks.race.engines.{module}")

    def convert(self, source: str, folder: str, settings: dict) -> None:
        self.module.convert(Path(source), Path(folder), settings)

    def load(self, folder: str, settings: dict, threads: int) -> None:
        self.engine = self.module.Engine(Path(folder), settings, threads)

    def generate(self, requests: list, settings: dict) -> Run:
        return self.engine.generate([Request(*request) for request in requests], settings)

    def converse(self, requests: list, conversations: int, settings: dict) -> Run:
        turns = [Request(*request) for request in requests]
        lengths = [len(prompt) + new_tokens for prompt, new_tokens in turns[-conversations:]]
        return converse(self.engine.start_conversations(lengths, settings), turns, conversations)

    def save_logits(self, window: list[int], path: str) -> None:
        import numpy as np

        np.save(path, self.engine.logits(window))

    def sizes(self) -> dict[str, int]:
        return self.engine.sizes()

    def peak_memory(self) -> int:
        """Return that of this process, or of a program that it ran if that is more."""
        import resource  # Windows has none, and the tests import this module there too

        own = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
        return 1024 * max(own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)


def serve(module: str) -> None:
    responses = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints goes to the log
    methods = Methods(module)
    for line in sys.stdin:
        method, arguments = json.loads(line)
        print(json.dumps(getattr(methods, method)(*arguments)), file=responses, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
