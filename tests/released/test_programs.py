"""A program that was written for a release still runs. Saved answers and notebooks are programs.

tests/learn/test_exercises.py puts each released right answer through its check.
"""

import ast
import subprocess
import sys
from importlib.util import find_spec
from operator import attrgetter

import pytest

import nanoinfer
from nanoinfer.learn.catalog import find
from nanoinfer.learn.exercise import CFile, TritonFunction
from nanoinfer.learn.handouts import is_attempt
from nanoinfer.learn.targets import Target
from tests.released.freeze import flags_of, parameters_of
from tests.released.frozen import RELEASES, frozen_json

pytestmark = pytest.mark.parametrize("release", RELEASES, ids=attrgetter("name"))
POSITIONAL = "POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD"


def test_every_public_name_takes_the_arguments_that_it_took(release):
    for name, before in frozen_json(release, "interface")["names"].items():
        now = parameters_of(attrgetter(name)(nanoinfer))
        in_order = [parameter for parameter in before if parameter[1] in POSITIONAL]
        assert now[: len(in_order)] == in_order, name
        assert [parameter for parameter in before if parameter not in now] == [], name
        added = [parameter for parameter in now if parameter not in before]
        assert all(default or kind.startswith("VAR_") for _, kind, default in added), name


def test_every_command_has_the_flags_that_it_had(release):
    for command, flags in frozen_json(release, "interface")["flags"].items():
        assert set(flags) <= set(flags_of(command)), command


def test_a_stub_that_was_handed_out_still_counts_as_untouched(release):
    answers = frozen_json(release, "answers")
    assert [name for name in answers if is_attempt(find(name), answers[name]["stub"])] == []


def test_the_imports_of_the_notebooks_and_the_stubs_still_work(release):
    """In a new process, as a notebook is, whose first import is `learn`."""
    lines = ["from nanoinfer import learn", *frozen_json(release, "notebooks")["imports"]]
    for name, frozen in frozen_json(release, "answers").items():
        if not isinstance(find(name), CFile | TritonFunction):
            nodes = ast.parse(frozen["stub"]).body
            lines += [ast.unparse(n) for n in nodes if isinstance(n, ast.Import | ast.ImportFrom)]
    if not find_spec("triton"):
        lines = [line for line in lines if "kernels.gpu" not in line]
    done = subprocess.run(
        [sys.executable, "-"], input="\n".join(lines), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_the_sources_that_the_notebooks_show_are_still_found(release):
    assert all(Target(name).text() for name in frozen_json(release, "notebooks")["sources"])
