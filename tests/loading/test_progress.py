"""The bar that a user at a terminal sees while weights are quantised."""

import sys

import pytest

from nanoinfer.loading import progress
from nanoinfer.loading.config import LoadConfig
from nanoinfer.loading.load import load_model
from nanoinfer.parallel.driver import as_json
from tests.tiny import save_tiny_model, tiny_weights
from tests.tiny_llama import save_tiny_llama


@pytest.fixture
def shown(capsys, monkeypatch):
    """Return a function that loads a model, and returns what it wrote to stderr."""
    bar = progress.tqdm
    monkeypatch.setattr(progress, "tqdm", lambda **own: bar(**own, mininterval=0, miniters=1))

    def load(model, at_a_terminal=True, **options):
        monkeypatch.setattr(sys.stderr, "isatty", lambda: at_a_terminal)
        load_model(model, kernels="reference", **options)
        return capsys.readouterr().err

    return load


@pytest.mark.parametrize("save", [save_tiny_model, save_tiny_llama])
def test_the_bar_goes_from_none_to_all_of_the_weights_and_is_erased(shown, save, tmp_path):
    _, first, *between, last, blank, end = shown(save(tmp_path), quantization="int4").split("\r")
    assert first.startswith("Quantising to int4:   0%") and between
    assert last.startswith("Quantising to int4: 100%")
    assert blank.isspace() and end == ""


def test_there_is_no_bar_without_a_terminal_or_without_quantising(shown, tiny_model):
    assert shown(tiny_model, at_a_terminal=False, quantization="int8") == ""
    assert shown(tiny_model) == shown(tiny_model, quantization="bf16") == ""


def test_the_other_ranks_of_a_split_model_show_no_bar(shown, tiny_model):
    options = as_json(LoadConfig(tiny_model, quantization="int8"))
    del options["kernels"]
    assert shown(**options) == ""


def test_the_bar_is_erased_before_an_error_is_printed(shown, tmp_path, capsys):
    weights = tiny_weights()
    name = next(name for name in weights if name.endswith("c_fc.bias"))
    folder = save_tiny_model(tmp_path, weights=weights | {name: weights[name][1:].clone()})
    with pytest.raises(ValueError, match="calls for") as still_held:
        shown(folder, quantization="int8")
    *bars, blank, end = capsys.readouterr().err.split("\r")
    assert bars and blank.isspace() and end == "", still_held
