"""The README's first commands work on every platform that it names."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest

from scripts import install
from tests.tools import require

ROOT = Path(__file__).parent.parent
PLATFORMS = {  # uv's name for it, the version of macOS, and the torch that it should get
    "Linux": ("x86_64-manylinux_2_31", "", "2.13.0"),
    "Linux on Arm": ("aarch64-manylinux_2_34", "", "2.13.0"),
    "macOS 13": ("aarch64-apple-darwin", "13.0", "2.11.0"),
    "macOS 15": ("aarch64-apple-darwin", "15.0", "2.13.0"),
    "Windows": ("x86_64-pc-windows-msvc", "", "2.13.0"),
}


@pytest.mark.toolchain
@pytest.mark.parametrize("python", ["3.11", "3.13"])
@pytest.mark.parametrize("platform", PLATFORMS)
def test_pypi_has_wheels_of_the_requirements_that_go_together(platform, python):
    require(find_spec("uv"), "uv")
    target, macos, torch = PLATFORMS[platform]
    command = [sys.executable, "-m", "uv", "pip", "compile", "requirements.txt", "pyproject.toml"]
    command += ["--all-extras", "--only-binary=:all:", "--no-config"]
    command += [f"--python-platform={target}", f"--python-version={python}"]
    environment = os.environ | ({"MACOSX_DEPLOYMENT_TARGET": macos} if macos else {})
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.findall(r"^torch==(\S+)", done.stdout, re.M) == [torch]


@pytest.mark.toolchain
def test_the_workflow_passes_actionlint():
    if not (actionlint := shutil.which("actionlint")):
        pytest.skip("needs actionlint")
    subprocess.run([actionlint, *ROOT.glob(".github/workflows/*.yml")], check=True)


def test_an_intel_mac_and_an_old_python_are_told_why_not():
    assert "Intel Macs" in install.why_not((3, 12), "Darwin", "x86_64")
    assert "Python 3.11" in install.why_not((3, 10), "Linux", "x86_64")
    assert install.why_not((3, 14), "Darwin", "arm64") is None


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Linux with no GPU and no torch, and a pip that only notes what it is asked to install."""
    machine = SimpleNamespace(installs=[], config="", unreachable=None, programs={})

    def pip(*arguments, quiet=False):
        if arguments[0] == "install":
            machine.installs.append("small torch" if install.SMALL_TORCH in arguments else "rest")
        fails = arguments[0] == "show" or machine.unreachable in arguments
        return subprocess.CompletedProcess(arguments, int(fails), machine.config)

    monkeypatch.setattr(install, "pip", pip)
    monkeypatch.setattr(install, "VENV", tmp_path)
    monkeypatch.setattr(install, "PYTHON", Path(sys.executable))
    monkeypatch.setattr(install.platform, "system", lambda: "Linux")
    monkeypatch.setattr(install.shutil, "which", machine.programs.get)
    return machine


@pytest.mark.parametrize("unreachable", [None, install.SMALL_TORCH])
def test_with_no_gpu_the_small_torch_is_tried_first_and_only_once(machine, unreachable, capsys):
    machine.unreachable = unreachable
    for _ in range(2):
        install.install("engine", ["."])
    assert machine.installs == ["small torch", "rest"]
    assert ("PyPI's larger torch" in capsys.readouterr().err) == bool(unreachable)


def test_a_gpu_gets_pypis_torch(machine):
    machine.programs["nvidia-smi"] = "/usr/bin/nvidia-smi"
    install.install("engine", ["."])
    assert machine.installs == ["rest"]


def test_a_pip_with_an_index_of_its_own_is_sent_to_no_other(machine):
    machine.config = "global.index-url='https://example.invalid/simple'"
    install.install("engine", ["."])
    assert machine.installs == ["rest"]


def test_an_installation_that_failed_is_tried_again(machine):
    machine.unreachable = "."
    for _ in range(2):
        with pytest.raises(subprocess.CalledProcessError):
            install.install("engine", ["."])
    assert machine.installs.count("rest") == 2
