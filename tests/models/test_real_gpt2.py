"""Real GPT-2, checked against something that we did not write: transformers."""

import random
from functools import cache

import pytest
import torch

from nanoinfer import GPT, LLM, InferenceEngine, SamplingParams
from nanoinfer.batch import Batch, Chunk, build_batch
from nanoinfer.loading.hub import find_model

pytestmark = pytest.mark.real_weights

PROMPT = "The meaning of life is"
TEXT = (
    "The lighthouse keeper counted 1,204 ships that winter, and wrote each one down. "
    "Nobody ever read the book, but she kept it dry, and in spring she began another."
)


@pytest.fixture(scope="module")
def oracle():
    transformers = pytest.importorskip("transformers")

    @cache
    def load(name):
        folder = find_model(name)
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        return model.requires_grad_(False), transformers.AutoTokenizer.from_pretrained(folder)

    return load


@pytest.fixture(scope="module")
def ids(oracle):
    return oracle("gpt2")[1].encode(TEXT)


@pytest.fixture(scope="module")
def expected(oracle, ids):
    return oracle("gpt2")[0](torch.tensor([ids])).logits[0]


@pytest.fixture(scope="module")
def model(kernels):
    return GPT.from_pretrained("gpt2", kernels=kernels)


def logits_in_chunks(model, ids, starts, block_size):
    """Return the logits after every token, computed through a shuffled block table."""
    table = random.Random(block_size).sample(range(64), -(-len(ids) // block_size))
    kv_cache, rows = model.new_kv_cache(64, block_size), []
    for start, end in zip(starts, [*starts[1:], len(ids)], strict=True):
        chunk = Chunk(ids[start:end], start, table, num_logits=end - start)
        rows.append(model.run(build_batch([chunk], block_size), kv_cache))
    return torch.cat(rows)


def their_greedy_ids(peer, ids, count, **settings):
    output = peer.generate(torch.tensor([ids]), max_new_tokens=count, do_sample=False, **settings)
    return output[0].tolist()


@pytest.mark.parametrize("block_size", [1, 4, 16, 17])
def test_logits_match_through_prefill_and_decode(model, ids, expected, block_size):
    logits = logits_in_chunks(model, ids, [0, *range(30, len(ids))], block_size)
    assert (logits - expected).abs().max() < 1e-3


def test_logits_match_with_no_cache(ids, expected):
    model = GPT.from_pretrained("gpt2")
    assert (model.logits(model(Batch.of(ids))) - expected).abs().max() < 1e-3


@pytest.fixture(scope="module")
def their_greedy_text(oracle):
    peer, tokenizer = oracle("gpt2")
    return tokenizer.decode(their_greedy_ids(peer, tokenizer.encode(PROMPT), 16))


@pytest.mark.parametrize("block_size", [1, 4, 16, 17])
def test_greedy_text_is_equal(their_greedy_text, kernels, block_size):
    engine = InferenceEngine(40, block_size, max_tokens=16, temp=0, kernels=kernels)
    random.Random(0).shuffle(engine.allocator.free_blocks)
    assert engine.generate(PROMPT) == their_greedy_text


def test_distilgpt2_matches_too(oracle, ids):
    logits = logits_in_chunks(GPT.from_pretrained("distilgpt2", kernels="auto"), ids, [0], 16)
    assert (logits - oracle("distilgpt2")[0](torch.tensor([ids])).logits[0]).abs().max() < 1e-3


@pytest.mark.parametrize("dtype, most", [("float32", 1e-6), ("float16", 1e-3), ("bfloat16", 2e-2)])
def test_prefill_and_decode_have_the_same_bits(c_kernels, set_threads, ids, expected, dtype, most):
    model = GPT.from_pretrained("gpt2", kernels=c_kernels, dtype=dtype)
    whole = logits_in_chunks(model, ids, [0], 16)
    for threads in 1, 3:
        set_threads(threads)
        assert torch.equal(logits_in_chunks(model, ids, range(len(ids)), 17), whole)
    theirs, ours = expected.double().log_softmax(-1), whole.double().log_softmax(-1)
    assert (theirs.exp() * (theirs - ours)).sum(-1).mean() < most, "KL divergence from float32"


@pytest.fixture(scope="module")
def llm():
    return LLM("gpt2", max_num_batched_tokens=24)


def test_a_batch_gets_each_prompts_greedy_text_and_logprobs(llm, oracle, ids, expected):
    prompts = [ids[:length] for length in (3, 17, len(ids))]
    params = SamplingParams(temperature=0, max_tokens=8, prompt_logprobs=1, repetition_penalty=1.3)
    outputs = llm.generate([{"prompt_token_ids": prompt} for prompt in prompts], params)
    for prompt, output in zip(prompts, outputs, strict=True):
        wanted = their_greedy_ids(oracle("gpt2")[0], prompt, 8, repetition_penalty=1.3)
        assert prompt + output.outputs[0].token_ids == wanted
    for position, logprobs in enumerate(outputs[-1].prompt_logprobs[1:]):
        row, token_id = expected[position].log_softmax(-1), ids[position + 1]
        assert logprobs[token_id].logprob == pytest.approx(float(row[token_id]), abs=1e-3)
        assert logprobs[int(row.argmax())].rank == 1


def test_a_stop_string_may_start_inside_one_token_and_end_inside_the_next(llm):
    params, pieces = SamplingParams(temperature=0, stop="day Fri"), []
    with llm.observe(lambda step: pieces.extend(step.new_text.values())):
        [output] = llm.generate("Sunday Monday Tuesday Wednesday", params)
    assert output.outputs[0].text == "".join(pieces) == " Thurs"


def test_the_longest_prompt_gets_one_token_and_longer_ones_an_error():
    llm, engine = LLM("distilgpt2"), InferenceEngine(None, 16, model="distilgpt2", temp=0)
    answer = llm.generate(" a" * 1023, SamplingParams(temperature=0))[0].outputs[0]
    assert (len(answer.token_ids), answer.finish_reason) == (1, "length")
    assert engine.generate(" a" * 1023) == " a" * 1023 + answer.text
    for length in 1024, 1025:
        for generate in llm.generate, engine.generate:
            with pytest.raises(ValueError, match=f"{length} tokens.*1024"):
                generate(" a" * length)
