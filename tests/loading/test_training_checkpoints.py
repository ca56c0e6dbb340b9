"""What trainers leave behind, written by torch's own savers. transformers says what is right."""

import argparse
import copy
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.optim.swa_utils import AveragedModel

from nanoinfer import GPT, LLM, InferenceEngine
from nanoinfer.batch import Batch
from nanoinfer.loading import tokenizers
from nanoinfer.loading.checkpoints import torch_file
from nanoinfer.loading.checkpoints.training_folder import choose_epoch
from nanoinfer.loading.load import load_model
from tests.tiny import save_tiny_model

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
IDS = [5, 200, 17, 17, 99]
SIZES = {"vocab_size": 257, "n_embd": 24, "n_layer": 2, "n_head": 3}


def new_model(seed=0, family="gpt2", **settings):
    torch.manual_seed(seed)
    llama = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
    sizes = SIZES if family == "gpt2" else llama | {"vocab_size": 257, "num_hidden_layers": 2}
    config = transformers.AutoConfig.for_model(family, **sizes | settings)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for weight in model.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    return model


def new_run(folder, model):
    """Return a folder with the model's config and a tokenizer, but no weights yet."""
    (save_tiny_model(folder) / "model.safetensors").unlink()
    model.config.save_pretrained(folder)
    return folder


def is_loaded_as(path, theirs, kernels="reference", **options):
    ours, _ = load_model(path, "auto", kernels, "cpu", **options)
    expected = theirs(torch.tensor([IDS])).logits[0]
    return torch.allclose(ours.logits(ours(Batch.of(IDS))), expected, atol=3e-5, rtol=0)


def save_pt(state, run):
    torch.save(state, run / "last.pt")


def save_dcp(state, run):
    dcp.save(state, checkpoint_id=run / "checkpoints" / "epoch_1")


@pytest.mark.parametrize("save", [save_pt, save_dcp])
@pytest.mark.parametrize("family", ["gpt2", "llama"])
@pytest.mark.parametrize("keys", [[], ["model"], ["state_dict"], ["net"], ["model", "app"]])
def test_the_weights_are_found_wherever_the_trainer_put_them(tmp_path, save, family, keys):
    model = new_model(family=family)
    state = {f"module._orig_mod.{name}": w for name, w in model.state_dict().items()}
    for key in keys:
        state = {key: state, "step": torch.tensor(7), "ema": new_model(1, family).state_dict()}
    save(state, new_run(tmp_path, model))
    assert is_loaded_as(tmp_path, model)


def test_a_file_can_be_named_and_must_be_if_there_are_several(tmp_path, monkeypatch):
    models = {"a.pt": new_model(0), "b.pth": new_model(1)}
    for name, model in models.items():
        torch.save(model.state_dict(), new_run(tmp_path, model) / name)
    monkeypatch.chdir(tmp_path)
    assert all(is_loaded_as(name, model) for name, model in models.items())
    with pytest.raises(ValueError, match=r"several files.*a\.pt, b\.pth"):
        LLM(tmp_path)


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_bin_of_either_age_loads(tmp_path, monkeypatch, is_zip):
    monkeypatch.setattr(torch_file, "MOST_MAPPED_BYTES", 10_000)  # so that it is mapped anew
    model = new_model()
    path = new_run(tmp_path, model) / "pytorch_model.bin"
    torch.save(model.state_dict(), path, _use_new_zipfile_serialization=is_zip)
    torch.save({}, tmp_path / "training_args.bin")
    assert is_loaded_as(tmp_path, model)


def test_options_and_numpy_numbers_beside_the_weights_do_no_harm(tmp_path):
    model = new_model()
    others = {"args": argparse.Namespace(out=Path("a")), "loss": np.float64(1), "rng": np.ones(3)}
    save_pt({"model": model.state_dict(), **others}, new_run(tmp_path, model))
    assert is_loaded_as(tmp_path, model)


def as_nanogpt(model, bias):
    """Return what nanoGPT's train.py saves: torch's own Linear layers, compiled."""
    weights = {}
    for name, weight in model.state_dict().items():
        if bias or not name.endswith(".bias"):
            weights[f"_orig_mod.{name}"] = (
                weight.T.contiguous() if ".c_" in name and weight.ndim == 2 else weight
            )
        else:
            weight.zero_()
    model_args = SIZES | {"vocab_size": model.config.vocab_size, "block_size": 16, "bias": bias}
    return {"model": weights, "model_args": model_args, "best_val_loss": torch.tensor(3.0)}


@pytest.mark.parametrize("bias", [True, False])
def test_a_nanogpt_checkpoint_gives_its_logits_with_the_exact_gelu(
    tmp_path, tiny_model, bias, kernels
):
    model = new_model(n_positions=16, activation_function="gelu")
    torch.save(as_nanogpt(model, bias), tmp_path / "ckpt.pt")
    shutil.copy(tiny_model / "vocab.json", tmp_path)
    assert is_loaded_as(tmp_path / "ckpt.pt", model, kernels)
    for block in model.transformer.h:
        block.mlp.act = torch.nn.GELU("tanh")
    assert not is_loaded_as(tmp_path, model, kernels), "the test cannot tell the two GELUs apart"


def test_a_quantised_nanogpt_still_has_its_gelu(tmp_path, kernels):
    model = new_model(n_positions=16, activation_function="gelu")
    torch.save(as_nanogpt(model, bias=False), tmp_path / "ckpt.pt")
    ours = GPT.from_pretrained(tmp_path, kernels=kernels, quantization="int8")
    expected = model(torch.tensor([IDS])).logits[0]
    assert (ours.logits(ours(Batch.of(IDS))) - expected).abs().max() < 0.05 * expected.abs().max()


def test_a_nanogpt_checkpoint_gets_gpt2s_tokenizer_if_it_is_of_that_size(
    tmp_path, tiny_model, monkeypatch
):
    monkeypatch.setattr(tokenizers, "find_model", lambda name, weights: {"gpt2": tiny_model}[name])
    torch.save(as_nanogpt(new_model(n_positions=16, vocab_size=50304), False), tmp_path / "ckpt.pt")
    assert InferenceEngine(4, 4, model=tmp_path).tokenizer.folder == tiny_model
    torch.save(as_nanogpt(new_model(n_positions=16, vocab_size=65), False), tmp_path / "ckpt.pt")
    with pytest.raises(ValueError, match=r"no tokenizer\.json"):
        LLM(tmp_path)


class Trap:
    """Makes a folder when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("place", ["zip", "old", ".metadata", "chunk", "yaml"])
def test_code_in_a_checkpoint_is_never_run(tmp_path, place):
    model, trap = new_model(), Trap(tmp_path / "ran")
    run = new_run(tmp_path, model)
    epoch = run / "checkpoints" / "epoch_1"
    if place in ("zip", "old"):
        state = {"model": model.state_dict(), "trap": trap}
        torch.save(state, run / "a.pt", _use_new_zipfile_serialization=place == "zip")
    else:
        save_dcp(model.state_dict(), run)
    if place == ".metadata":
        (epoch / ".metadata").write_bytes(pickle.dumps(trap))
    if place == "chunk":
        with (epoch / "__0_0.distcp").open("r+b") as file:
            torch.save(trap, file, _use_new_zipfile_serialization=False)
    if place == "yaml":
        (run / "config.json").unlink()
        (run / "config.yaml").write_text(f"a: !!python/object/apply:os.mkdir ['{trap.path}']")
    with pytest.raises(ValueError, match=r"mkdir|a\.pt|distcp"):
        LLM(run)
    assert not trap.path.exists()


@pytest.mark.parametrize("name", ["last.pt", ".metadata", "__0_0.distcp"])
@pytest.mark.parametrize("share", [0, 0.7])
def test_a_truncated_file_is_named(tmp_path, name, share):
    model = new_model()
    (save_pt if name == "last.pt" else save_dcp)(model.state_dict(), new_run(tmp_path, model))
    [path] = tmp_path.rglob(name)
    os.truncate(path, int(share * path.stat().st_size))
    with pytest.raises(ValueError, match=f"{name} is missing or damaged"):
        LLM(tmp_path)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run with a model of its own in each epoch. It was stopped while it saved the last."""
    folder = new_run(tmp_path_factory.mktemp("run"), new_model())
    for seed, name in enumerate(["epoch_9", "epoch_10", "epoch_002", "best", "epoch_11"]):
        dcp.save({"model": new_model(seed).state_dict()}, checkpoint_id=folder / name)
    (folder / "epoch_11" / ".metadata").unlink()
    return folder


def test_the_latest_epoch_is_the_highest_number_that_was_saved_in_full(run, caplog):
    assert is_loaded_as(run, new_model(1))
    assert "epoch_11 was not saved in full" in caplog.text


@pytest.mark.parametrize("epoch, seed", [(9, 0), ("9", 0), (2, 2), ("epoch_002", 2), ("best", 3)])
def test_an_epoch_is_chosen_by_number_or_by_name(run, epoch, seed):
    assert is_loaded_as(run, new_model(seed), epoch=epoch)


@pytest.mark.parametrize("pattern", ["fsdp2_epoch_{}", "run7-epoch={}-step=2", "v2_step_{}"])
def test_other_numbers_in_an_epochs_name_are_not_taken_for_its_own(tmp_path, pattern):
    for epoch in 1, 2, 10:
        (tmp_path / pattern.format(epoch)).mkdir()
        (tmp_path / pattern.format(epoch) / ".metadata").touch()
    for epoch, expected in (1, 1), (2, 2), (10, 10), (None, 10):
        assert choose_epoch(tmp_path, epoch).name == pattern.format(expected)


def test_an_epochs_own_folder_can_be_named(run):
    assert is_loaded_as(run / "epoch_9", new_model(0))


@pytest.mark.parametrize("epoch", [1, 11, "", "../epoch_9"])
def test_an_epoch_that_is_not_there_is_refused_with_those_that_are(run, epoch):
    with pytest.raises(ValueError, match="one of best, epoch_002, epoch_9, epoch_10"):
        LLM(run, epoch=epoch)


def test_a_run_may_have_a_yaml_config_and_folders_for_its_parts(tmp_path):
    model, average = new_model(layer_norm_epsilon=0.1), new_model(1, layer_norm_epsilon=0.1)
    (new_run(tmp_path / "tokenizer", model) / "config.json").unlink()
    settings = "".join(f"  {name}: {value}\n" for name, value in SIZES.items())
    (tmp_path / "config.yaml").write_text(
        f"lr: 3e-4\nmodel:\n  layer_norm_epsilon: 1e-1\n{settings}"
    )
    dcp.save(model.state_dict(), checkpoint_id=tmp_path / "checkpoints/step_5/model")
    dcp.save(average.state_dict(), checkpoint_id=tmp_path / "checkpoints/step_5/ema")
    assert is_loaded_as(tmp_path, model)
    assert is_loaded_as(tmp_path, average, use_ema=True)


def optimizer_with_ema(model, average, parameters):
    optimizer = torch.optim.AdamW(parameters, lr=0)
    model(torch.tensor([IDS])).logits.sum().backward()
    optimizer.step()
    for weight, averaged in zip(model.parameters(), average.parameters(), strict=True):
        if weight.requires_grad:
            optimizer.state[weight]["ema"] = averaged.detach()
    return optimizer


def in_two_groups(model, named):
    items = list(model.named_parameters())
    groups = [[(n, w) if named else w for n, w in items if w.ndim == ndim] for ndim in (2, 1)]
    return [{"params": group} for group in groups]


EMA_PLACES = {
    "a state dict": lambda model, average: {"model_ema": average.state_dict()},
    "AveragedModel": lambda model, average: {"ema": AveragedModel(average).state_dict()},
    "a list": lambda model, average: {"ema": {"shadow": [w.data for w in average.parameters()]}},
    "the optimizer, by name": lambda model, average: {
        "optimizer": get_state_dict(model, optimizer_with_ema(model, average, model.parameters()))[
            1
        ]
    },
    "the optimizer, by number": lambda model, average: {
        "optimizer": optimizer_with_ema(model, average, model.parameters()).state_dict()
    },
    "the optimizer, in named groups": lambda model, average: {
        "optim": optimizer_with_ema(model, average, in_two_groups(model, True)).state_dict()
    },
}


@pytest.mark.parametrize("save", [save_pt, save_dcp])
@pytest.mark.parametrize("place", EMA_PLACES)
def test_the_ema_weights_are_loaded_on_request_and_only_then(tmp_path, save, place):
    model, average = new_model(0), new_model(1)
    state = {"model": model.state_dict(), **EMA_PLACES[place](model, average)}
    save(state, new_run(tmp_path, model))
    assert is_loaded_as(tmp_path, average, use_ema=True)
    assert is_loaded_as(tmp_path, model)


def test_a_frozen_weight_has_no_ema_and_is_loaded_as_it_is(tmp_path, caplog):
    model, average = new_model(0), new_model(1)
    average.transformer.wpe = copy.deepcopy(model.transformer.wpe.requires_grad_(False))
    optimizer = optimizer_with_ema(model, average, model.named_parameters())
    save_pt(
        {"model": model.state_dict(), "optimizer": optimizer.state_dict()}, new_run(tmp_path, model)
    )
    assert is_loaded_as(tmp_path, average, use_ema=True)
    assert "transformer.wpe.weight" in caplog.text


@pytest.mark.parametrize("save", [save_pt, save_dcp])
def test_ema_weights_whose_order_is_unknown_are_refused(tmp_path, save):
    model = new_model()
    optimizer = optimizer_with_ema(model, new_model(1), in_two_groups(model, False))
    save(
        {"model": model.state_dict(), "optimizer": optimizer.state_dict()}, new_run(tmp_path, model)
    )
    with pytest.raises(ValueError, match="not certain which is which"):
        LLM(tmp_path, use_ema=True)


SAVE_IN_SHARDS = """
import os, sys, torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
from tests.tiny import tiny_weights

rank, folder = int(sys.argv[1]), sys.argv[2]
dist.init_process_group("gloo", store=dist.FileStore(folder + "/store", 2), rank=rank, world_size=2)
mesh = init_device_mesh("cpu", (2,))
weights = {
    name: distribute_tensor(weight, mesh, [Shard(weight.ndim - 1 if "c_proj" in name else 0)])
    for name, weight in tiny_weights().items()
}
dcp.save({"model": weights}, checkpoint_id=folder + "/epoch_1")
dist.barrier()
dist.destroy_process_group()
os._exit(0)  # torch's threads can abort an ordinary exit, after all the work is done
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it names Linux's loopback interface")
def test_what_two_processes_saved_in_shards_is_put_together(tmp_path, tiny_model):
    (save_tiny_model(tmp_path) / "model.safetensors").unlink()
    root, environment = Path(__file__).parents[2], os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    commands = [[sys.executable, "-c", SAVE_IN_SHARDS, rank, tmp_path] for rank in "01"]
    processes = [subprocess.Popen(command, cwd=root, env=environment) for command in commands]
    try:
        assert [process.wait(timeout=120) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    loaded, expected = GPT.from_pretrained(tmp_path), GPT.from_pretrained(tiny_model)
    torch.testing.assert_close(loaded.state_dict(), expected.state_dict(), atol=0, rtol=0)

    (tmp_path / "epoch_1" / "__1_0.distcp").unlink()
    with pytest.raises(ValueError, match=r"__1_0\.distcp is missing"):
        GPT.from_pretrained(tmp_path)
