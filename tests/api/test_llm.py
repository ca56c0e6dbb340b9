import gc
import itertools
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from nanoinfer import LLM, SamplingParams, TokensPrompt
from nanoinfer.engine.group import Group
from tests.tiny import EOS, save_tiny_model

PARAMS = SamplingParams(seed=0, max_tokens=6, ignore_eos=True)
BAD_PROMPTS = [
    ("a\ud800", "surrogate"),
    ("a" * 128, "128 tokens"),
    ({"prompt_token_ids": [1] * 10**6}, "at most 127"),
    ({"prompt_token_ids": [-1]}, "-1"),
    ({"prompt_token_ids": [257]}, "257"),
    ({"prompt_token_ids": [1.5]}, "1.5"),
    ({"prompt_token_ids": "123"}, "must be a list"),
    ({"prompt": "a", "multi_modal_data": {"image": 1}}, "reads only text"),
    ({"promt": "a"}, "Did you mean prompt"),
    (None, "NoneType"),
    (b"bytes", "bytes"),
]


def tokens(outputs):
    return [output.outputs[0].token_ids for output in outputs]


def test_results_come_in_the_order_of_the_prompts(make_llm):
    params = [SamplingParams(max_tokens=count, ignore_eos=True) for count in (9, 1, 5)]
    llm = make_llm()
    outputs = llm.generate(["a", "b", "c"], params) + llm.generate("d", PARAMS)
    assert [(o.request_id, o.prompt) for o in outputs] == list(zip("0123", "abcd", strict=True))
    assert list(map(len, tokens(outputs))) == [9, 1, 5, 6]
    times = outputs[0].metrics
    assert times.arrival_time <= times.first_token_time <= times.finished_time
    assert llm.generate([]) == []


def test_a_prompt_may_be_text_or_ids(make_llm):
    ids = TokensPrompt(prompt_token_ids=torch.tensor([72, 105]))
    outputs = make_llm().generate(
        ["Hi", {"prompt": "Hi"}, ids, "", {"prompt_token_ids": []}], PARAMS
    )
    assert [o.prompt_token_ids for o in outputs] == [[72, 105]] * 3 + [[EOS]] * 2
    assert [o.prompt for o in outputs] == ["Hi", "Hi", None, "", None]


@pytest.mark.parametrize("prompt, cause", BAD_PROMPTS, ids=[cause for _, cause in BAD_PROMPTS])
def test_a_bad_prompt_stops_generate_before_it_starts_but_not_generate_iter(
    make_llm, prompt, cause
):
    llm = make_llm()
    with pytest.raises(ValueError, match=f"Prompt 1: .*{cause}"):
        llm.generate(["fine", prompt], PARAMS)
    assert llm.stats().num_steps == 0

    results = {o.request_id: o for o in llm.generate_iter(["fine", prompt, "fine"], PARAMS)}
    assert [results[i].outputs[0].finish_reason for i in "012"] == ["length", "error", "length"]
    assert cause in results["1"].error


def test_there_must_be_settings_for_every_prompt(make_llm):
    with pytest.raises(ValueError, match="3 prompts but 2 sampling_params"):
        make_llm().generate(["a", "b", "c"], [PARAMS, PARAMS])


def test_settings_changed_after_they_were_made_are_checked_too(make_llm):
    params = SamplingParams()
    params.temperature = -1
    with pytest.raises(ValueError, match="temperature"):
        make_llm().generate("a", params)


def test_an_endless_iterator_is_read_lazily_and_nothing_is_kept(make_llm):
    llm, counter = make_llm(max_num_seqs=4), itertools.count()
    results = llm.generate_iter((f"prompt {i}" for i in counter), PARAMS)
    for output in itertools.islice(results, 100):
        assert output.prompt == f"prompt {output.request_id}"
    assert next(counter) <= 100 + 4
    gc.collect()
    assert sum(type(thing) is Group for thing in gc.get_objects()) <= 2 * 4
    results.close()


def test_results_are_yielded_as_they_finish(make_llm):
    params = [SamplingParams(max_tokens=count, ignore_eos=True) for count in (9, 1, 5)]
    assert [o.request_id for o in make_llm().generate_iter(list("abc"), params)] == list("120")


def test_if_the_prompts_fail_those_already_started_are_not_lost(make_llm):
    def prompts():
        yield from "ab"
        raise OSError("the disk is gone")

    results = make_llm().generate_iter(prompts(), PARAMS)
    assert [next(results).prompt, next(results).prompt] == ["a", "b"]
    with pytest.raises(OSError, match="disk"):
        next(results)


def test_generate_may_be_called_in_the_middle_of_generate_iter(make_llm, alone):
    llm = make_llm(max_num_seqs=3)
    for output in llm.generate_iter(list("abcdefg"), PARAMS):
        assert tokens([output]) == [alone(output.prompt, PARAMS)]
        assert tokens(llm.generate("inner", PARAMS)) == [alone("inner", PARAMS)]


def test_threads_get_their_own_results(make_llm, alone):
    llm, prompts = make_llm(), [f"thread {i}" for i in range(12)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda prompt: tokens(llm.generate(prompt, PARAMS)), prompts))
    assert results == [[alone(prompt, PARAMS)] for prompt in prompts]


def interrupt_at_call(count):
    """Return a trace function that acts as Ctrl-C as the count-th function of ours is entered."""
    calls = itertools.count(1)

    def trace(frame, event, argument):
        is_ours = frame.f_globals["__name__"].startswith("nanoinfer.")
        if is_ours and not frame.f_code.co_name.startswith("<") and next(calls) == count:
            raise KeyboardInterrupt

    return trace


def test_ctrl_c_at_any_moment_leaves_the_engine_sound(make_llm, alone):
    llm, forked = make_llm(num_blocks=6, block_size=4), SamplingParams(n=2, ignore_eos=True)
    expected = {prompt: alone(prompt, PARAMS) for prompt in ("x", "yy", "after")}
    slow = SamplingParams(**vars(PARAMS) | {"max_tokens": 1})
    for count in random.Random(0).sample(range(1, 2500), 60):
        bystander = llm.generate_iter(["x", "yy"], [slow, PARAMS])
        next(bystander)
        with pytest.raises(KeyboardInterrupt):
            sys.settrace(interrupt_at_call(count))
            try:
                llm.generate(["hello", "hello you"], forked, use_tqdm=False)
            finally:
                sys.settrace(None)
        assert tokens(llm.generate("after", PARAMS, use_tqdm=False)) == [expected["after"]]
        assert tokens(bystander) == [expected["yy"]]
        assert llm.stats().num_free_blocks == 6


def test_a_processor_that_calls_the_engine_is_told_not_to(make_llm):
    llm = make_llm()
    params = SamplingParams(logits_processors=[lambda *_: llm.generate("again")])
    assert "cannot call the LLM" in llm.generate("a", params)[0].error


def test_harmless_vllm_options_are_accepted(make_llm):
    options = {"tensor_parallel_size": 1, "gpu_memory_utilization": 0.9, "quantization": None}
    llm = make_llm(disable_log_stats=True, enforce_eager=True, dtype="half", **options)
    assert llm.generate("a", sampling_params=PARAMS, lora_request=None)[0].finished


@pytest.mark.parametrize(
    "name, value",
    [
        *[("tensor_parallel_size", 3), ("pipeline_parallel_size", 2), ("quantization", "awq")],
        *[("tokenizer", "other"), ("max_num_seq", 1), ("max_num_seqs", 0), ("num_blocks", 0)],
        *[("max_model_len", 129), ("max_num_batched_tokens", 0), ("enable_prefix_caching", "no")],
    ],
)
def test_an_option_that_cannot_be_honoured_is_named(make_llm, name, value):
    with pytest.raises(ValueError, match=name):
        make_llm(**{name: value})


def test_the_progress_bar_can_be_turned_off(make_llm, capsys):
    llm = make_llm()
    llm.generate(["a", "b"])
    assert "2/2" in capsys.readouterr().err
    llm.generate(["a", "b"], use_tqdm=False)
    assert capsys.readouterr() == ("", "")


def test_the_scheduler_loads_without_torch():
    code = "import sys, nanoinfer.engine.scheduler; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_default_settings_are_those_that_the_models_makers_saved(tmp_path):
    folder = save_tiny_model(tmp_path)
    (folder / "generation_config.json").write_text('{"temperature": 0.6, "max_new_tokens": 3}')
    llm = LLM(folder, seed=0)
    assert llm.get_default_sampling_params() == SamplingParams(temperature=0.6, max_tokens=3)
    assert len(llm.generate("Hi")[0].outputs[0].token_ids) == 3


def test_an_observer_does_not_run_in_inference_mode(make_llm):
    llm, modes = make_llm(), []
    with llm.observe(lambda step: modes.append(torch.is_inference_mode_enabled())):
        llm.generate("a", SamplingParams(max_tokens=2, ignore_eos=True), use_tqdm=False)
    assert modes == [False, False]
