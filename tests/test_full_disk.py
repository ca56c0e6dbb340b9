"""A file that cannot be written is named. Linux has a device that is always full."""

import os
import subprocess
import sys

import pytest

from nanoinfer import LLM, Trace

FULL = "/dev/full"
pytestmark = pytest.mark.skipif(not os.path.exists(FULL), reason=f"needs {FULL}")


def test_the_command_names_the_results_file_and_the_way_out(tiny_model):
    command = [sys.executable, "-m", "nanoinfer", "Hi", "--model", tiny_model, "--output", FULL]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2 and f"'{FULL}'. Free some space" in done.stderr


def test_a_trace_names_its_file(tiny_model):
    llm = LLM(tiny_model)
    with llm.observe(Trace()) as trace:
        llm.generate("Hi")
    with pytest.raises(OSError, match=FULL):
        trace.save(FULL)
