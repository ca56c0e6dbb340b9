"""Heads are trained by the real command, on the tiny model."""

import json
import shlex
from dataclasses import replace
from unittest.mock import patch

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from nanoinfer import LLM, SamplingParams, Trace
from nanoinfer.batch import Batch
from nanoinfer.models.gpt2 import GPT
from nanoinfer.plugins.speculation.heads_file import load_heads
from nanoinfer.train_heads.__main__ import main
from nanoinfer.train_heads.texts import Texts
from nanoinfer.train_heads.training import predictions
from tests.tiny import CONFIG, save_tiny_model
from tests.tiny_llama import save_tiny_llama

PARAMS = SamplingParams(n=3, max_tokens=40, temperature=0.3, seed=1, ignore_eos=True, logprobs=1)


def train_heads(model, path, *flags):
    with patch("sys.argv", ["", f"--model={model}", f"--output={path}", *map(str, flags)]):
        main()
    return {"method": "heads", "model": path}


@pytest.fixture(scope="module")
def trained(tiny_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("heads") / "heads.safetensors"
    return train_heads(tiny_model, path, "--num-tokens=5000", "--passes=8")


def answers(llm):
    return [output.outputs for output in llm.generate(["We", "Hello"], PARAMS, use_tqdm=False)]


def test_training_makes_drafts_better_and_answers_no_different(
    make_llm, trained, tiny_model, tmp_path
):
    untrained = train_heads(tiny_model, tmp_path / "few", "--num-tokens=128", "--passes=1")
    good, bad, paced = (
        make_llm(trained),
        make_llm(untrained),
        make_llm(trained | {"back_off": True}),
    )
    assert answers(good) == answers(bad) == answers(paced) == answers(make_llm())
    assert good.stats().acceptance_rate > 2 * bad.stats().acceptance_rate


def test_the_engine_feeds_the_heads_as_training_did(make_llm, trained, tiny_model):
    llm, model = make_llm(trained), GPT.from_pretrained(tiny_model)
    with llm.observe(Trace()) as trace:
        [output] = llm.generate("W", replace(PARAMS, n=1, temperature=0))
    ids, heads = output.outputs[0].token_ids, load_heads(trained["model"], model, 257)
    assert llm.stats().num_accepted_tokens > 0
    for step in filter(lambda step: len(step.drafts.get("0", [])) == 2, trace.steps):
        text = ids[: step.batch[0].start] + step.drafts["0"]
        hidden = model(Batch.of([ord("W"), *text[:-1]]))
        states = predictions(heads, model, Texts(torch.tensor([text]), hidden[None]))
        (first, _), (second, _) = states
        drafted = heads.scores(torch.stack([first[-2], second[-1]])).argmax(dim=1)
        assert heads.shortlist[drafted].tolist() == step.drafts["0"]


def test_heads_train_on_a_llama_and_on_a_file_of_prompts(make_llm, tmp_path, capsys):
    llama, prompts = save_tiny_llama(tmp_path / "llama"), tmp_path / "prompts.txt"
    prompts.write_text("Dear Sir\nOnce upon a time\n")
    flags = "--num-tokens=300", "--num-heads=3", f"--prompts={prompts}"
    llm = make_llm(train_heads(llama, tmp_path / "heads", *flags), llama)
    assert "head 3" in capsys.readouterr().out
    assert answers(llm) == answers(make_llm(None, llama)) and llm.stats().num_drafts > 0


def test_heads_for_another_model_are_refused_by_its_name(trained, tiny_model, tmp_path):
    other = save_tiny_model(tmp_path, replace(CONFIG, n_layer=1))
    with pytest.raises(ValueError, match=f"{tiny_model.name} .2 layers.* has 1 layers"):
        LLM(other, speculative_config=trained)


def test_there_is_one_head_for_each_draft_token(trained, tiny_model):
    with pytest.raises(ValueError, match="has 2 heads"):
        LLM(tiny_model, speculative_config=trained | {"num_speculative_tokens": 3})


@pytest.mark.parametrize(
    "header, tensors, cause",
    [
        ({"format": "pt"}, {}, "not a file of heads"),
        ({"version": "2"}, {}, "Upgrade"),
        ({}, {"shortlist": torch.tensor([257])}, "damaged"),
        ({}, {"mean": torch.zeros(3)}, "mean"),
    ],
)
def test_a_strange_file_is_refused(trained, tiny_model, tmp_path, header, tensors, cause):
    with safe_open(trained["model"], "pt") as file:
        header = file.metadata() | header
    save_file(load_file(trained["model"]) | tensors, tmp_path / "heads", header)
    with pytest.raises(ValueError, match=cause):
        LLM(tiny_model, speculative_config=trained | {"model": tmp_path / "heads"})


@pytest.mark.parametrize("name", ["missing", "truncated", "."])
def test_a_file_that_cannot_be_read_is_refused(trained, tiny_model, tmp_path, name):
    (tmp_path / "truncated").write_bytes(trained["model"].read_bytes()[:-9])
    with pytest.raises(ValueError, match="not a file of heads"):
        LLM(tiny_model, speculative_config=trained | {"model": tmp_path / name})


def test_the_command_checks_its_output_before_it_trains(trained, tmp_path):
    with pytest.raises(ValueError, match="add --overwrite"):
        train_heads("./no such model", trained["model"])
    with pytest.raises(ValueError, match="Cannot write"):
        train_heads("./no such model", tmp_path / "missing" / "heads")


def test_the_flags_that_the_command_prints_can_be_pasted_into_a_shell(tiny_model, tmp_path, capsys):
    path = tmp_path / "Ann's heads"
    train_heads(tiny_model, path, "--num-tokens=128", "--passes=1")
    _, model, _, config = shlex.split(capsys.readouterr().out.partition("Use them with ")[2])
    assert (model, json.loads(config)["model"]) == (str(tiny_model), str(path))
