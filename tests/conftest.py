"""What many tests share. torch is imported only by those that use it, so the rest start at once."""

import os
import shutil

import pytest
from hypothesis import settings

from tests.tools import require

if not shutil.which("nvidia-smi"):  # before anything imports triton, as transformers does
    os.environ["TRITON_INTERPRET"] = "1"

if "PYTEST_XDIST_WORKER" in os.environ:  # threads that spin would take the other workers' cores
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The folder of a tiny random GPT-2: see tiny.py."""
    from tests.tiny import save_tiny_model

    return save_tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def c_kernels():
    """The name of the C kernels, for tests that cannot run without a compiler."""
    from nanoinfer.kernels.cpu.build import find_compilers

    require(find_compilers(), "a C compiler")
    return "cpu"


@pytest.fixture(scope="session", params=["reference", "cpu"])
def kernels(request):
    """Runs a test once on each back end."""
    return request.getfixturevalue("c_kernels") if request.param == "cpu" else "reference"


@pytest.fixture
def set_threads():
    """Sets the number of threads until the test is over."""
    import torch

    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def make_llm(tiny_model):
    """Makes LLMs on the tiny model, and afterwards checks that each has all of its blocks back."""
    from nanoinfer import LLM

    made = []

    def make(**options):
        made.append(LLM(tiny_model, **options))
        return made[-1]

    yield make
    for llm in made:
        stats = llm.stats()
        assert (stats.num_free_blocks, stats.num_running, stats.num_waiting) == (
            stats.num_blocks,
            0,
            0,
        )


@pytest.fixture
def alone(make_llm):
    """Returns the tokens of one request, run with everything switched off."""
    llm = make_llm(enable_prefix_caching=False, max_num_seqs=1)
    return lambda prompt, params: llm.generate(prompt, params)[0].outputs[0].token_ids
