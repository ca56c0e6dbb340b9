import pytest


@pytest.fixture(scope="session")
def tiny_smolvlm(tmp_path_factory):
    """The folder of a tiny random SmolVLM: see tiny_smolvlm.py."""
    from tests.tiny_smolvlm import save_tiny_smolvlm

    return save_tiny_smolvlm(tmp_path_factory.mktemp("smolvlm"))
