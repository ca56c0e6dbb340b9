"""Checkpoints as they are found in the wild. One either loads right, or says what is wrong."""

import json
from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch
from safetensors.torch import save_file

from nanoinfer import GPT, LLM, InferenceEngine, SamplingParams
from nanoinfer.batch import Batch
from nanoinfer.loading import fit
from nanoinfer.loading.checkpoints import safetensors_file
from tests.tiny import CONFIG, save_tiny_model, tiny_weights
from tests.tiny_llama import save_tiny_llama
from tests.tiny_smolvlm import save_tiny_smolvlm

IDS = [5, 200, 17, 17, 99]


def logits_of(folder):
    model = GPT.from_pretrained(folder)
    return model.logits(model(Batch.of(IDS)))


def renamed(prefix):
    return {prefix + name: tensor for name, tensor in tiny_weights().items()}


def with_head(keep_table):
    weights = tiny_weights()
    table = weights["wte.weight"] if keep_table else weights.pop("wte.weight")
    return weights | {"lm_head.weight": table.clone()}


@pytest.mark.parametrize(
    "weights",
    [
        renamed("transformer."),
        renamed("_orig_mod.transformer."),
        renamed("module._orig_mod."),
        {
            n.replace(".attn.", "._checkpoint_wrapped_module.attn."): w
            for n, w in tiny_weights().items()
        },
        with_head(keep_table=True),
        with_head(keep_table=False),
        tiny_weights() | {"h.0.attn.bias": torch.ones(1, 1, 8, 8)},
    ],
)
def test_the_same_weights_under_other_names_are_the_same_model(tiny_model, tmp_path, weights):
    assert torch.equal(logits_of(save_tiny_model(tmp_path, weights=weights)), logits_of(tiny_model))


@pytest.mark.parametrize("tied", [True, False])
def test_what_transformers_saves_gives_its_logits(tmp_path, tied):
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 257, "n_embd": 30, "n_layer": 2, "n_head": 3, "n_inner": 50}
    config = transformers.GPT2Config(**sizes, tie_word_embeddings=tied, initializer_range=0.3)
    theirs = transformers.GPT2LMHeadModel(config).eval()
    theirs.save_pretrained(tmp_path, max_shard_size="40KB")
    assert torch.allclose(logits_of(tmp_path), theirs(torch.tensor([IDS])).logits[0], atol=1e-4)


def test_an_index_decides_over_a_stray_file(tiny_model, tmp_path):
    save_tiny_model(tmp_path, weights=tiny_weights(seed=1))
    save_file(tiny_weights(), tmp_path / "part.safetensors")
    index = {"weight_map": dict.fromkeys(tiny_weights(), "part.safetensors")}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    assert torch.equal(logits_of(tmp_path), logits_of(tiny_model))


def test_auto_is_the_checkpoints_own_dtype(tmp_path):
    save_tiny_model(tmp_path, weights={name: w.bfloat16() for name, w in tiny_weights().items()})
    assert InferenceEngine(4, 4, model=tmp_path).kv_cache.keys[0].dtype == torch.bfloat16


def test_a_truncated_file_is_named(tmp_path):
    path = save_tiny_model(tmp_path) / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match=r"model\.safetensors is missing or damaged"):
        GPT.from_pretrained(tmp_path)


def test_a_missing_tensor_is_named(tmp_path):
    weights = tiny_weights()
    del weights["h.1.mlp.c_fc.bias"]
    with pytest.raises(ValueError, match=r"blocks\.1\.mlp\.up\.bias"):
        GPT.from_pretrained(save_tiny_model(tmp_path, weights=weights))


@pytest.mark.parametrize(
    "settings, cause",
    [
        ({"model_type": "mamba"}, "mamba"),
        ({"activation_function": "relu"}, "relu"),
        ({"n_layer": 1}, "no such weight"),
        ({"n_positions": 64}, "shape"),
        ({"n_head": 5}, "n_head"),
    ],
)
def test_a_config_that_we_would_get_wrong_is_refused(tmp_path, settings, cause):
    with pytest.raises(ValueError, match=cause):
        GPT.from_pretrained(save_tiny_model(tmp_path, **settings))


def test_the_padding_of_an_output_head_is_never_sampled(tmp_path, kernels):
    config = replace(CONFIG, vocab_size=320)
    weights = tiny_weights(config)
    weights["wte.weight"][257:] *= 50
    save_tiny_model(tmp_path, config, weights)
    [output] = LLM(tmp_path, kernels=kernels).generate("a", SamplingParams(logprobs=5, seed=0))
    assert max(max(position) for position in output.outputs[0].logprobs) < 257
    assert max(InferenceEngine(8, 16, model=tmp_path, kernels=kernels).stream_ids([97])) < 257


def sharded(folder, shard_of):
    """Save two shards that both hold every name. Most values in the second are wrong."""
    save_tiny_model(folder)
    (folder / "model.safetensors").rename(folder / "a.safetensors")
    stale = tiny_weights(seed=1) | {"wpe.weight": tiny_weights()["wpe.weight"]}
    save_file(stale, folder / "b.safetensors")
    weight_map = dict.fromkeys(tiny_weights(), "a.safetensors") | shard_of
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    return folder


def test_an_index_decides_which_shard_a_tensor_comes_from(tiny_model, tmp_path):
    folder = sharded(tmp_path, {"wpe.weight": "b.safetensors"})
    assert torch.equal(logits_of(folder), logits_of(tiny_model))


@pytest.mark.parametrize(
    "shard_of, cause",
    [
        ({"wpe.weight": "c.safetensors"}, r"c\.safetensors is missing"),
        ({"extra.weight": "b.safetensors"}, r"expects extra\.weight"),
        ({"wpe.weight": "../b.safetensors"}, "outside its folder"),
    ],
)
def test_an_index_that_is_wrong_is_refused(tmp_path, shard_of, cause):
    with pytest.raises(ValueError, match=cause):
        GPT.from_pretrained(sharded(tmp_path, shard_of))


@pytest.mark.parametrize("dtype", [torch.int8, torch.float8_e4m3fn])
def test_weights_that_need_scales_are_refused(tmp_path, dtype):
    weights = tiny_weights()
    weights["wpe.weight"] = weights["wpe.weight"].to(dtype)
    with pytest.raises(ValueError, match=f"position_embedding.weight is {dtype}"):
        GPT.from_pretrained(save_tiny_model(tmp_path, weights=weights))


def test_a_folder_without_weights_never_gets_random_ones(tmp_path):
    with pytest.raises(ValueError, match="holds no weights"):
        LLM(save_tiny_model(tmp_path, weights={}))
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(ValueError, match=r"no model\.safetensors"):
        LLM(tmp_path)


@pytest.mark.parametrize("save", [save_tiny_model, save_tiny_llama])
def test_a_dummy_needs_only_the_config_and_takes_its_dtype(tmp_path, save):
    (save(tmp_path, torch_dtype="bfloat16") / "model.safetensors").unlink()
    llm = LLM(tmp_path, load_format="dummy", kernels="reference")
    [output] = llm.generate("a", SamplingParams(max_tokens=3, ignore_eos=True), use_tqdm=False)
    assert len(output.outputs[0].token_ids) == 3
    model = llm.engine.runner.model
    assert model.head.weight.dtype == torch.bfloat16
    assert 0.015 < model.head.weight.std() < 0.025
    assert (model.final_norm.weight == 1).all()


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"load_format": "npcache"}, "load_format must be one of"),
        ({"load_format": "pt"}, r"no pytorch_model\.bin"),
        ({"epoch": 1.5}, "epoch must be"),
        ({"epoch": 1}, "no epoch 1"),
        ({"epoch": 1, "load_format": "dummy"}, "no epochs"),
        ({"use_ema": "no"}, "True or False"),
        ({"use_ema": True}, "no EMA weights"),
    ],
)
def test_an_option_that_cannot_be_followed_is_never_ignored(tiny_model, options, cause):
    with pytest.raises(ValueError, match=cause):
        LLM(tiny_model, **options)


@pytest.mark.parametrize("save", [save_tiny_model, save_tiny_llama])
def test_a_model_too_large_for_memory_is_refused_with_the_sizes(tmp_path, save):
    folder = save(tmp_path)
    config = json.loads((folder / "config.json").read_text()) | {"vocab_size": 10**12}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match=r"weights need [\d,.]+ GB, but cpu has [\d,.]+ GB"):
        LLM(folder, device="cpu")


@pytest.mark.parametrize("options", [{}, {"dtype": "float16"}, {"quantization": "int4"}])
@pytest.mark.parametrize("save", [save_tiny_model, save_tiny_smolvlm])
def test_a_model_is_refused_only_if_it_really_needs_more(
    tmp_path, monkeypatch, kernels, save, options
):
    options = options | {"kernels": kernels, "device": "cpu"}
    model = LLM(save(tmp_path), **options).engine.runner.model
    size = sum(weight.nbytes for weight in model.parameters())
    monkeypatch.setattr(fit, "free_bytes", lambda device: size)
    LLM(tmp_path, **options)
    monkeypatch.setattr(fit, "free_bytes", lambda device: size - 1)
    with pytest.raises(ValueError, match="a smaller model"):
        LLM(tmp_path, **options)


def test_each_kind_of_tensor_is_read_as_it_was_saved(tmp_path):
    values = torch.arange(6).view(2, 3)
    saved = {name: values.to(dtype).clone() for name, dtype in safetensors_file.DTYPES.items()}
    saved |= {"scalar": torch.tensor(1.5), "empty": torch.ones(0, 4)}
    save_file(saved, tmp_path / "a.safetensors", metadata={"format": "pt"})
    listed = safetensors_file.list_safetensors(tmp_path / "a.safetensors")
    assert listed.keys() == saved.keys()
    for name, tensor in saved.items():
        listed[name].read().zero_()  # this must not reach the file
        read = listed[name].read()
        assert read.dtype == listed[name].dtype == tensor.dtype
        assert torch.equal(read.double(), tensor.double())


def test_weights_of_an_unknown_type_are_refused(tmp_path):
    weights = tiny_weights()
    weights["wpe.weight"] = weights["wpe.weight"].abs().to(torch.uint16)
    with pytest.raises(ValueError, match="U16"):
        GPT.from_pretrained(save_tiny_model(tmp_path, weights=weights))


def test_the_header_is_parsed_once_however_many_tensors_there_are(tiny_model, monkeypatch):
    safe_open = Mock(wraps=safetensors_file.safe_open)
    monkeypatch.setattr(safetensors_file, "safe_open", safe_open)
    GPT.from_pretrained(tiny_model)
    assert safe_open.call_count == 1


def test_a_header_over_the_limit_is_refused_before_it_is_parsed(tmp_path, monkeypatch):
    path = save_tiny_model(tmp_path) / "model.safetensors"
    save_file(tiny_weights(), path, metadata={"notes": "x" * (15 * 2**20)})
    GPT.from_pretrained(tmp_path)

    save_file(tiny_weights(), path, metadata={"notes": "x" * (16 * 2**20)})
    monkeypatch.setattr(safetensors_file, "safe_open", Mock(side_effect=AssertionError))
    with pytest.raises(ValueError, match=r"model\.safetensors .* claims over 16,777,216 bytes"):
        GPT.from_pretrained(tmp_path)
