"""Beam search: equal to transformers', and the same whatever else the engine is doing."""

import math
import random

import pytest
import torch

from nanoinfer import LLM, BeamSearchParams, SamplingParams, StructuredOutputsParams, Trace
from nanoinfer.loading.hub import find_model
from tests.engine.test_same_answers import check_blocks, poison_free_blocks
from tests.tiny import EOS, save_tiny_model, tiny_weights


@pytest.fixture(scope="module")
def tiny_model(tmp_path_factory):
    """A tiny model that often ends its text, so that beams end at many lengths."""
    weights = tiny_weights()
    weights["wte.weight"][EOS] += 0.35 * weights["ln_f.bias"].sign()
    return save_tiny_model(tmp_path_factory.mktemp("terse"), weights=weights)


def their_beams(oracle, prompt_ids, params, eos):
    """transformers' "never" stops as we do: once no beam can still beat those that have ended."""
    result = oracle.generate(
        torch.tensor([prompt_ids]),
        attention_mask=torch.ones(1, len(prompt_ids), dtype=torch.long),
        num_beams=params.beam_width,
        num_return_sequences=params.beam_width,
        max_new_tokens=params.max_tokens,
        length_penalty=params.length_penalty,
        early_stopping="never",
        pad_token_id=eos,
        return_dict_in_generate=True,
        output_scores=True,
    )
    outputs = [row[len(prompt_ids) :].tolist() for row in result.sequences]
    cut = [ids[: ids.index(eos) + 1] if eos in ids else ids for ids in outputs]
    return [prompt_ids + ids for ids in cut], result.sequences_scores.tolist()


def compare_with_transformers(llm, folder, prompts, settings):
    """Return the finish reasons that were seen."""
    transformers = pytest.importorskip("transformers")
    oracle = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer, reasons = llm.get_tokenizer(), set()
    for params in settings:
        for prompt, output in zip(prompts, llm.beam_search(prompts, params), strict=True):
            ids = tokenizer.encode(prompt)
            tokens, scores = their_beams(oracle, ids, params, tokenizer.eos_token_id)
            assert [sequence.tokens for sequence in output.sequences] == tokens
            assert [s.score for s in output.sequences] == pytest.approx(scores, abs=1e-3)
            reasons |= {sequence.finish_reason for sequence in output.sequences}
    return reasons


def test_beams_equal_transformers_under_any_length_penalty(make_llm, tiny_model, kernels):
    settings = [BeamSearchParams(4, 9, length_penalty=penalty) for penalty in (-1, 0, 0.6, 1, 2)]
    prompts = ["a", "the prompt's length does not count", "0123456789abcdef"]
    reasons = compare_with_transformers(make_llm(kernels=kernels), tiny_model, prompts, settings)
    assert reasons == {"stop", "length"}


@pytest.mark.real_weights
def test_beams_equal_transformers_on_real_gpt2():
    prompts = ["The capital of France is", "Thanks for reading, and see you next time"]
    settings = [BeamSearchParams(4, 8), BeamSearchParams(3, 6, length_penalty=0)]
    reasons = compare_with_transformers(LLM("gpt2"), find_model("gpt2"), prompts, settings)
    assert reasons == {"stop", "length"}


def test_one_beam_is_greedy(make_llm):
    llm, greedy = make_llm(), SamplingParams(temperature=0, ignore_eos=True, logprobs=0)
    [answer] = llm.generate("hello", greedy)[0].outputs
    [beam] = llm.beam_search("hello", BeamSearchParams(1, 16, ignore_eos=True))[0].sequences
    assert beam.tokens == [*b"hello", *answer.token_ids]
    assert beam.cum_logprob == pytest.approx(answer.cumulative_logprob)
    assert beam.text.startswith("hello")


def test_beams_share_their_blocks_and_compute_each_token_once(make_llm):
    llm = make_llm(enable_prefix_caching=False, block_size=4)
    with llm.observe(Trace()) as trace:
        llm.beam_search("x" * 41, BeamSearchParams(5, 7, ignore_eos=True))
    assert llm.stats().num_computed_tokens == 41 + 5 * 6
    tables = list(trace.steps[-1].block_tables.values())
    assert len(tables) == 5 and all(table[:10] == tables[0][:10] for table in tables)


@pytest.mark.parametrize("seed", range(16))
def test_beams_and_their_neighbours_get_the_same_bits_in_any_engine(make_llm, c_kernels, seed):
    rng = random.Random(seed)
    block_size = rng.choice([1, 4, 16])
    crowded = make_llm(
        kernels=c_kernels,
        block_size=block_size,
        num_blocks=math.ceil(rng.choice([34, 60, 400]) / block_size),
        max_num_seqs=rng.choice([1, 3, 16]),
        max_num_batched_tokens=rng.choice([2, 7, 200]),
        enable_prefix_caching=rng.random() < 0.5,
        **rng.choice([{}, {"async_scheduling": True}, {"num_scheduler_steps": 3}]),
    )
    prompts = ["ab" * rng.randint(1, 10) for _ in range(3)]
    beams = BeamSearchParams(rng.randint(2, 5), rng.randint(1, 10))
    samples = SamplingParams(seed=seed, n=2, max_tokens=12, ignore_eos=True, logprobs=1)

    def check(step):
        check_blocks(crowded.engine.scheduler)
        poison_free_blocks(crowded.engine)

    with crowded.observe(check):
        neighbours = crowded.generate_iter(prompts * 2, samples)
        first = next(neighbours)  # the others are now under way
        found = crowded.beam_search(prompts, beams)
        results = [first, *neighbours]
    roomy = make_llm(kernels=c_kernels)
    assert found == [roomy.beam_search(prompt, beams)[0] for prompt in prompts]
    for result in results:
        assert result.outputs == roomy.generate(result.prompt, samples)[0].outputs


def test_a_search_ends_at_the_models_last_position(make_llm):
    [output] = make_llm().beam_search("x" * 125, BeamSearchParams(3, 50, ignore_eos=True))
    assert [len(sequence.tokens) for sequence in output.sequences] == [128] * 3


def test_an_interrupted_search_leaves_nothing_behind(make_llm):
    llm, params = make_llm(), BeamSearchParams(3, 8, ignore_eos=True)

    def interrupt(step):
        if step.index == 3:
            raise KeyboardInterrupt

    with llm.observe(interrupt), pytest.raises(KeyboardInterrupt):
        llm.beam_search(["one", "two"], params)
    assert llm.beam_search("one", params) == make_llm().beam_search("one", params)


def test_a_search_that_meets_nan_says_so_and_harms_no_other(make_llm):
    llm, params = make_llm(kernels="reference"), BeamSearchParams(2, 3, ignore_eos=True)
    expected = llm.beam_search("a", params)
    llm.engine.runner.model.position_embedding.weight.data[21] = math.nan
    failed, fine = llm.beam_search(["x" * 21, "a"], params)
    assert failed.sequences == [] and failed.error
    assert [s.tokens for s in fine.sequences] == [s.tokens for s in expected[0].sequences]


@pytest.mark.parametrize(
    "name, value",
    [("beam_width", 0), ("max_tokens", 1.5), ("length_penalty", math.nan), ("temperature", 1)],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        BeamSearchParams(**{"beam_width": 2, "max_tokens": 4, name: value})


def test_beams_grammars_drafts_and_rollouts_work_in_one_batch(make_llm, c_kernels):
    pytest.importorskip("llguidance")
    shape = StructuredOutputsParams(choice=["yes", "yes indeed", "no", "not yet"])
    beams = BeamSearchParams(3, 12, structured_outputs=shape)
    digits = StructuredOutputsParams(regex="(121){8}")
    samples = SamplingParams(seed=0, n=2, max_tokens=30, structured_outputs=digits)
    ids = torch.tensor([list(b"121121")])

    def everything(llm):
        brief = SamplingParams(seed=0, max_tokens=1)
        neighbours = llm.generate_iter(["a", "121121"], [brief, samples])
        next(neighbours)  # the second is now under way
        [found] = llm.beam_search("Well?", beams)
        rollout = llm.rollout(ids, torch.ones_like(ids), samples)
        return found, next(neighbours).outputs, rollout.logprobs.tolist()

    drafting = make_llm(speculative_config={"method": "ngram", "back_off": False})
    found, *_ = results = everything(drafting)
    assert results == everything(make_llm(max_num_seqs=2, enable_prefix_caching=False))
    assert drafting.stats().num_accepted_tokens > 0
    texts = {sequence.text.removeprefix("Well?") for sequence in found.sequences}
    assert len(texts) == 3 and texts <= set(shape.choice)
