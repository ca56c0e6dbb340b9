"""Make the project's .venv if there is none, and install into it unless that was done before.

    python scripts/install.py NAME PIP_ARGUMENTS...

The scripts beside this one call it. It runs before anything is installed, and perhaps on a Python
that is too old, so it uses only the standard library.
"""

from __future__ import annotations

import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
SMALL_TORCH = "https://download.pytorch.org/whl/cpu"


def why_not(version: tuple[int, ...], system: str, machine: str) -> str | None:
    """Say why nanoinfer cannot be installed here, if it cannot. pip would take minutes to fail."""
    if version < (3, 11):
        return "nanoinfer needs Python 3.11 or later. Install it, or name it in PYTHON."
    if system == "Darwin" and machine == "x86_64":
        return (
            "nanoinfer needs torch 2.11 or later, and torch stopped at 2.2 for Intel Macs. On an "
            "Arm Mac, name an Arm build of Python in PYTHON. On an Intel Mac, use Colab: see "
            "tutorials/README.md."
        )
    return None


def pip(*arguments: str, quiet: bool = False) -> subprocess.CompletedProcess[str]:
    """Run the environment's pip. Its words go to stderr, and it does not read our stdin."""
    output = subprocess.PIPE if quiet else sys.stderr
    command = [str(PYTHON), "-m", "pip", *arguments]
    return subprocess.run(
        command, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=output, stderr=output, text=True
    )


def wants_small_torch() -> bool:
    """PyPI's torch for Linux brings 3 GB of CUDA libraries, which only a GPU can use.

    Whoever has told pip where to find packages has made that choice already.
    """
    if platform.system() != "Linux" or shutil.which("nvidia-smi"):
        return False
    has_own_source = re.search("index|find-links", pip("config", "list", quiet=True).stdout)
    return not has_own_source and pip("show", "torch", quiet=True).returncode != 0


def install_small_torch() -> None:
    """Its dependencies come from PyPI afterwards, with everything else."""
    source = "--index-url", SMALL_TORCH, "--retries", "1", "--timeout", "15"
    pinned = "--constraint", "requirements.txt"
    if pip("install", "--no-deps", *source, *pinned, "torch", quiet=True).returncode:
        print(f"Cannot reach {SMALL_TORCH}. Taking PyPI's larger torch.", file=sys.stderr)


def install(name: str, pip_arguments: list[str]) -> None:
    if not PYTHON.exists() or pip("--version", quiet=True).returncode:
        subprocess.run([sys.executable, "-m", "venv", VENV], stdout=sys.stderr, check=True)
    lists = [(ROOT / file).read_bytes() for file in ("requirements.txt", "pyproject.toml")]
    wanted = hashlib.sha256(b"".join(lists) + os.fsencode(ROOT)).hexdigest()
    stamp = VENV / f"installed-{name}"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing into {VENV}. The first time, this takes a few minutes.", file=sys.stderr)
    if wants_small_torch():
        install_small_torch()
    pip("install", "--quiet", *pip_arguments).check_returncode()
    stamp.write_text(wanted)


if __name__ == "__main__":
    if reason := why_not(sys.version_info[:2], platform.system(), platform.machine()):
        sys.exit(f"error: {reason}")
    try:
        install(sys.argv[1], sys.argv[2:])
    except subprocess.CalledProcessError:
        sys.exit("error: the installation failed. The lines above say why.")
