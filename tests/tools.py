"""Programs that some tests need and a learner's laptop may lack."""

import os
from importlib.machinery import PathFinder

import pytest


def require(present, what):
    """Skip the test if a tool is missing. CI sets NANOINFER_REQUIRE_TOOLS, and there it fails."""
    if not present:
        give_up = pytest.fail if os.environ.get("NANOINFER_REQUIRE_TOOLS") else pytest.skip
        give_up(f"needs {what}")


def has_pip():
    """A plain `find_spec("pip")` makes setuptools unimportable, and torch.compile imports that."""
    return PathFinder.find_spec("pip") is not None
