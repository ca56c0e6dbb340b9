"""Quantised weights that are saved, and loaded again."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from nanoinfer import LLM, LoRARequest, SamplingParams
from nanoinfer.kernels.cpu.quantised.calls import QuantisedCpuKernels
from nanoinfer.kernels.quantised import reference
from nanoinfer.loading.config import LoadConfig
from nanoinfer.loading.load import load_model
from nanoinfer.loading.saved.writing import save_quantised
from tests.parallel.test_shards import whole_logits
from tests.tiny import save_tiny_model
from tests.tiny_adapters import save_tiny_adapter
from tests.tiny_families import save_family
from tests.tiny_llama import save_tiny_granite, save_tiny_llama
from tests.tiny_smolvlm import save_tiny_smolvlm

PARAMS = SamplingParams(seed=1, max_tokens=6, logprobs=1)
FILE = "quantised.safetensors"


def saved(source, folder, quantization="int4", **options):
    save_quantised(LoadConfig(source, quantization=quantization, **options), folder)
    return folder


@pytest.mark.parametrize("quantization", ["int8", "int4"])
@pytest.mark.parametrize("save", [save_tiny_model, save_tiny_llama, save_tiny_granite])
def test_it_gives_the_same_bits_on_other_kernels_with_no_rounding(
    tmp_path, save, quantization, kernels, c_kernels, monkeypatch
):
    source, other = save(tmp_path / "source"), "reference" if kernels == "cpu" else "cpu"
    expected = whole_logits(source, quantization=quantization, kernels=kernels)
    folder = saved(source, tmp_path / "new" / "saved", quantization, kernels=other)
    monkeypatch.delattr(reference, "write_matrix")
    monkeypatch.delattr(QuantisedCpuKernels, "fill_weight")
    assert torch.equal(whole_logits(folder, kernels=kernels), expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Gemma 4", "Qwen3.5", "Phi-4-mini", "HRM-Text", "SmolVLM"])
def test_the_other_families_can_be_saved_too(tmp_path, name):
    source = tmp_path / "source"
    save_tiny_smolvlm(source) if name == "SmolVLM" else save_family(source, name)
    theirs, _ = load_model(source, quantization="int4")
    ours, _ = load_model(folder := saved(source, tmp_path / "saved"))
    assert ours.config == theirs.config
    assert torch.equal(whole_logits(folder), whole_logits(source, quantization="int4"))


def test_adapters_run_over_it_and_what_needs_floats_is_refused(tmp_path):
    source = save_tiny_llama(tmp_path / "source")
    adapter = LoRARequest("a", 1, save_tiny_adapter(tmp_path / "lora", source))
    folder = saved(source, tmp_path / "saved")
    ours, theirs = (
        LLM(model, quantization="int4", enable_lora=True).generate(
            "Hi", PARAMS, lora_request=adapter
        )
        for model in (folder, source)
    )
    assert ours[0].outputs == theirs[0].outputs
    with pytest.raises(ValueError, match=r"is in int4 already\. Leave quantization out"):
        LLM(folder, quantization="int8")
    with pytest.raises(ValueError, match="neither split over ranks"):
        LLM(folder, tensor_parallel_size=2)


def test_nothing_is_overwritten_or_left_half_written(tmp_path, tiny_model):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ValueError, match="not an empty folder"):
        saved(tiny_model, tmp_path)
    with pytest.raises(ValueError, match="int8, int4"):
        saved(tiny_model, tmp_path / "out", "bf16")
    with pytest.raises(ValueError, match="not a folder or a file"):
        saved(tmp_path / "missing", tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_an_empty_folder_is_filled_where_it_is(tmp_path, tiny_model, monkeypatch):
    monkeypatch.chdir(tmp_path)
    load_model(saved(tiny_model, Path()))
    assert len({path.stat().st_mode for path in Path().iterdir()}) == 1, "all are as readable"


@pytest.mark.parametrize(
    ("tensors", "metadata", "message"),
    [
        ({}, {"nanoinfer_version": "2"}, "of version 2, and this nanoinfer reads version 1"),
        ({}, {"quantization": "int8"}, "damaged"),
        ({}, {"source": "[1]"}, "its metadata is wrong"),
        ({"blocks.0.mlp.up.scales": torch.ones(3, 2).half()}, {}, "has a part of"),
        ({"blocks.0.mlp.up.scales": None}, {}, r"blocks\.0\.mlp\.up\.co.* no such weight"),
        ({"final_norm.bias": None}, {}, "lacks 1 of the model's weights"),
    ],
)
def test_a_file_that_was_changed_is_refused(tmp_path, tiny_model, tensors, metadata, message):
    path = saved(tiny_model, tmp_path) / FILE
    with safe_open(path, "pt") as file:
        metadata = file.metadata() | metadata
    tensors = {n: t.clone() for n, t in (load_file(path) | tensors).items() if t is not None}
    save_file(tensors, path, metadata)
    with pytest.raises(ValueError, match=message):
        load_model(tmp_path)


@pytest.mark.slow
def test_the_command_writes_a_folder_with_the_models_settings(tmp_path):
    source = save_tiny_llama(tmp_path / "source")
    (source / "generation_config.json").write_text(json.dumps({"temperature": 0.3}))
    command = [sys.executable, "-m", "nanoinfer.quantize", source, tmp_path / "out"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.stdout.startswith("Saved"), run.stderr
    llm = LLM(tmp_path / "out")
    assert llm.engine.runner.model.backend.quantization == "int8"
    assert llm.get_default_sampling_params().temperature == 0.3
