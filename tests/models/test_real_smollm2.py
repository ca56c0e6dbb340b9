"""Real SmolLM2, checked against something that we did not write: transformers."""

import pytest
import torch

from nanoinfer import LLM, InferenceEngine, SamplingParams
from nanoinfer.loading.hub import find_model

pytestmark = pytest.mark.real_weights

NAME, NEW_TOKENS = "HuggingFaceTB/SmolLM2-135M-Instruct", 16
PROMPTS = [
    "The lighthouse keeper counted 1,204 ships that winter, and",
    "<|im_start|>user\nWhy is the sea salty?<|im_end|>\n<|im_start|>assistant\n",
]


@pytest.fixture(scope="module")
def expected():
    """For each prompt, transformers' greedy text and the log-probability of each token of it."""
    transformers = pytest.importorskip("transformers")
    folder, results = find_model(NAME), []
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    wishes = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    for prompt in PROMPTS:
        ids = torch.tensor([tokenizer.encode(prompt)])
        output = model.generate(ids, max_new_tokens=NEW_TOKENS, **wishes)
        text = tokenizer.decode(output.sequences[0, ids.shape[1] :], skip_special_tokens=True)
        results.append((text, torch.cat(output.logits).log_softmax(-1).amax(-1).tolist()))
    return results


def test_greedy_text_and_logprobs_in_float32_are_those_of_transformers(expected, kernels):
    llm = LLM(NAME, dtype="float32", kernels=kernels, num_blocks=16)
    params = SamplingParams(temperature=0, max_tokens=NEW_TOKENS, logprobs=0)
    results = llm.generate(PROMPTS, params, use_tqdm=False)
    for result, (text, logprobs) in zip(results, expected, strict=True):
        (output,) = result.outputs
        assert output.text == text
        ours = [
            step[id].logprob for id, step in zip(output.token_ids, output.logprobs, strict=True)
        ]
        assert ours == pytest.approx(logprobs, abs=1e-3)


def test_the_simple_engine_gives_that_text_too(expected, c_kernels):
    engine = InferenceEngine(4, 16, NEW_TOKENS, 0, model=NAME, dtype="float32", kernels=c_kernels)
    assert engine.generate(PROMPTS[0]) == PROMPTS[0] + expected[0][0]
