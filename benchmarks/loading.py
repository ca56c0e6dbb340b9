"""How much memory loading takes at its peak, for GPT-2 saved as float32 in each format.

    python benchmarks/loading.py        (Linux only; writes 3.5 GB to a temporary folder)

Each load has a process of its own. The peak counts the pages of mapped files too.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file

from nanoinfer import GPT
from nanoinfer.kernels.cpu.build import load_library
from nanoinfer.loading.hub import find_model

OPTIONS = {"float32": {}, "bfloat16": {"dtype": "bfloat16"}}


def peak_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(path: str, option: str) -> None:
    load_library()
    before = peak_bytes()
    model = GPT.from_pretrained(path, kernels="cpu", **OPTIONS[option])
    size = sum(weight.nbytes for weight in model.parameters())
    print(
        f"as {option:8}  weights {size / 1e6:4.0f} MB  peak {(peak_bytes() - before) / 1e6:4.0f} MB"
    )


def main() -> None:
    from torch.distributed import checkpoint

    source = find_model("gpt2")
    weights = load_file(source / "model.safetensors")
    moments = {name: {"exp_avg": w + 1, "exp_avg_sq": w + 2} for name, w in weights.items()}
    state = {"model": weights, "optimizer": {"state": moments}}
    with tempfile.TemporaryDirectory() as run:
        shutil.copy(source / "config.json", run)
        torch.save(state, f"{run}/last.pt")
        checkpoint.save(state, checkpoint_id=f"{run}/epoch_1", no_dist=True)
        for name, path in {"safetensors": source, "pt": f"{run}/last.pt", "dcp": run}.items():
            for option in OPTIONS:
                print(f"{name:12}", end="", flush=True)
                subprocess.run([sys.executable, __file__, path, option], check=True)


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1:] else main()
