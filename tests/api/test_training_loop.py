"""A trainer from transformers, whose own forward pass says what a rollout's logprobs should be."""

import pytest
import torch

from nanoinfer import LLM, SamplingParams
from nanoinfer.loading.hub import find_model
from tests.tiny import save_tiny_model
from tests.tiny_llama import save_tiny_llama

transformers = pytest.importorskip("transformers")


def their_logprobs(trainer, result, temperature):
    ids, mask, start = result.input_ids, result.attention_mask, result.response_start_idx
    positions = (mask.cumsum(dim=1) - 1).clamp(min=0)
    logits = trainer(ids, attention_mask=mask, position_ids=positions).logits[:, start - 1 : -1]
    logprobs = (logits / temperature).log_softmax(dim=-1).gather(2, ids[:, start:, None])
    return logprobs[..., 0] * mask[:, start:]


def check_before_and_after_an_update(folder, kernels, learning_rate, **sampling):
    trainer = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    llm = LLM(folder, dtype="float32", kernels=kernels, device="cpu")
    ids = torch.arange(40, 80).view(2, 20)  # more than a block, so that some of it stays cached
    mask = (torch.arange(20) < torch.tensor([[20], [3]])).long()
    params = SamplingParams(n=2, max_tokens=6, seed=0, **sampling)

    before = llm.rollout(ids, mask, params)
    expected = their_logprobs(trainer, before, params.temperature)
    assert (before.logprobs - expected).abs().max() < 1e-3

    expected.sum().backward()
    torch.optim.SGD(trainer.parameters(), lr=learning_rate).step()
    assert (before.logprobs - their_logprobs(trainer, before, params.temperature)).abs().max() > 0.1
    llm.sync_weights(trainer.state_dict())
    after = llm.rollout(ids, mask, params)
    assert (after.logprobs - their_logprobs(trainer, after, params.temperature)).abs().max() < 1e-3


@pytest.mark.parametrize(
    "save, settings",
    [
        (save_tiny_model, {}),
        (save_tiny_llama, {}),
        (save_tiny_llama, {"model_type": "qwen2"}),
        (save_tiny_llama, {"model_type": "qwen3", "tie_word_embeddings": True}),
    ],
)
@pytest.mark.parametrize(
    "sampling", [{"temperature": 0.7}, {"temperature": 1.5, "top_k": 3, "presence_penalty": 1}]
)
def test_logprobs_are_the_trainers_own(tmp_path, kernels, save, settings, sampling):
    check_before_and_after_an_update(save(tmp_path, **settings), kernels, 1e-3, **sampling)


@pytest.mark.real_weights
def test_logprobs_are_the_trainers_own_on_distilgpt2():
    check_before_and_after_an_update(find_model("distilgpt2"), "auto", 1e-5, temperature=0.8)
