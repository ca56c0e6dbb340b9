"""Installed far from the checkout, nanoinfer still finds its C sources and generates."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from nanoinfer import InferenceEngine
from tests.tools import has_pip, require

pytestmark = pytest.mark.toolchain

ROOT = Path(__file__).parent.parent
# Nothing is downloaded: torch and setuptools are this environment's own.
PIP_INSTALL = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps"]
PIP_INSTALL += ["--no-build-isolation", "--disable-pip-version-check"]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture
def project(tmp_path):
    """A copy of the project, so that building leaves nothing in the checkout."""
    require(has_pip() and find_spec("setuptools"), "pip and setuptools")
    folder = tmp_path / "project"
    for name in "nanoinfer", "tests":
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for file in filter(Path.is_file, ROOT.glob("[!.]*")):
        shutil.copy(file, folder)
    return folder


def wheel(project):
    """Built from the source distribution, as for a release."""
    require(find_spec("build"), "the build package")
    run(sys.executable, "-m", "build", "--no-isolation", cwd=project)
    return next((project / "dist").glob("*.whl"))


def git_url(project):
    require(shutil.which("git"), "git")
    git = ["git", "-C", project, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--no-verify", "-m", "Copy the project")
    return f"git+{project.as_uri()}"


def files_in(package):
    files = [path for path in package.rglob("*") if path.is_file()]
    return {path.relative_to(package) for path in files if "__pycache__" not in path.parts}


@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_installed_copy_generates_on_the_c_kernels(
    package, project, c_kernels, tiny_model, tmp_path
):
    site, cache = tmp_path / "site packages", tmp_path / "cache"
    run(*PIP_INSTALL, "--target", site, package(project))
    missing = files_in(project / "nanoinfer") - files_in(site / "nanoinfer")
    assert not {path for path in missing if not path.name.startswith(".")}
    assert (site / "nanoinfer/learn/shipped/tests/tiny.py").exists(), "the exercises need the tests"

    settings = {"PYTHONPATH": str(site), "NANOINFER_CACHE": str(cache), "PYTHONUTF8": "1"}
    elsewhere = {"cwd": tmp_path, "env": os.environ | settings}
    found = run(sys.executable, "-c", "import nanoinfer; print(nanoinfer.__file__)", **elsewhere)
    assert Path(found.stdout.strip()).is_relative_to(site)

    flags = ["--model", tiny_model, "--max-tokens", "8", "--seed", "0", "--device", "cpu"]
    result = run(sys.executable, "-m", "nanoinfer", "Hello", *flags, **elsewhere)
    expected = InferenceEngine(4, 16, 8, model=tiny_model, seed=0, kernels="cpu").generate("Hello")
    assert result.stdout.splitlines() == f"{expected}\n".splitlines()
    assert "Compiling the C kernels" in result.stderr and "cpu kernels" in result.stderr
