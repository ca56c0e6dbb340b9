"""ik_llama.cpp, through its own program llama-batched-bench, whose path is in $IK_LLAMA.

The program loads the file, warms up, and times a prefill and the decode steps of equal requests.
It is started afresh for each run. Every token is id 0, and it chooses none from the logits.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.race.workloads import Request, Run

SWITCHES = "rtr", "thp", "mqkv", "muge"
WARMED_UP = re.compile(r"n_kv_max = \d+, n_batch")
RESULT = re.compile(r"\|( *\d+ \|){4}")


class Engine:
    def __init__(self, folder: Path, settings: dict, threads: int) -> None:
        self.command = [os.environ["IK_LLAMA"], "-m", folder / "model.gguf"]
        self.command += ["-t", threads, "-tb", threads]

    def generate(self, requests: list[Request], settings: dict) -> Run:
        count, (prompt, new_tokens) = len(requests), requests[0]
        flags = ["-c", max(256, count * (len(prompt) + new_tokens)), *flags_for(settings)]
        if not settings["warm_up"]:  # its own warm-up is a prompt of 16 tokens, so stop after that
            self.run_until(WARMED_UP, flags)
            return Run(float("nan"), float("nan"), [[0]])
        flags += ["-npp", len(prompt), "-ntg", new_tokens - 1, "-npl", count]
        return read_row(self.run_until(RESULT, flags))

    def run_until(self, wanted: re.Pattern, flags: list) -> str:
        """Run the program until it prints such a line, and return the line."""
        command = list(map(str, self.command + flags))
        print(shlex.join(command), file=sys.stderr)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
        with (
            tempfile.TemporaryDirectory() as folder,  # it writes a log where it runs
            subprocess.Popen(command, cwd=folder, **pipes) as process,
        ):
            for line in process.stdout:
                print(line, end="", file=sys.stderr)
                if wanted.search(line):
                    process.kill()
                    return line
        raise RuntimeError(f"llama-batched-bench gave no result, and status {process.returncode}.")


def flags_for(settings: dict) -> list:
    flags = ["-fa", settings["flash_attn"], "-b", 8192, "-ub", settings["n_ubatch"]]
    flags += ["-ctk", settings["cache"].lower(), "-ctv", settings["cache"].lower()]
    flags += [f"-{switch}" for switch in SWITCHES if settings[switch]]
    return flags + shlex.split(settings["flags"])


def read_row(row: str) -> Run:
    """Turn a row of its table into a run. Its rates have more digits than its times."""
    prompt, steps, count, _, _, prefill_rate, _, decode_rate, *_ = row.strip("| \n").split("|")
    prompt, steps, count = int(prompt), int(steps), int(count)
    first_token = count * prompt / float(prefill_rate)
    decode = count * steps / float(decode_rate) if steps else 0
    return Run(first_token, first_token + decode, [[0] * (1 + steps)] * count)
