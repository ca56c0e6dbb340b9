import subprocess
import sys

import pytest

from nanoinfer import LLM, BeamSearchParams, SamplingParams
from nanoinfer.api.chat_setup import ChatSetup, ToolOptions
from nanoinfer.plugins.images import prompts as image_prompts
from tests.plugins.images.photos import noise, saved
from tests.tiny_smolvlm import (
    IMAGE_ID,
    PROCESSOR,
    TOKENS_PER_TILE,
    VISION,
    save_tiny_smolvlm,
    tiny_smolvlm_weights,
)

PARAMS = SamplingParams(temperature=0, max_tokens=6, logprobs=0, ignore_eos=True)
CAT, DOG = noise(40, 40, seed=1), noise(40, 40, seed=2)  # five tiles each
ONE_TILE = {"do_image_splitting": False}


@pytest.fixture
def new_llm(tiny_smolvlm, c_kernels):
    return lambda **options: LLM(tiny_smolvlm, kernels=c_kernels, block_size=4, **options)


@pytest.fixture
def llm(new_llm):
    return new_llm()


def prompt(text, *pictures, **fields):
    return {"prompt": text, "multi_modal_data": {"image": list(pictures)}, **fields}


def run(llm, one_prompt):
    return llm.generate(one_prompt, PARAMS, use_tqdm=False)[0]


def tiles_in(output):
    return output.prompt_token_ids.count(IMAGE_ID) / TOKENS_PER_TILE


def count_encodings(llm):
    calls = []
    llm.engine.runner.model.vision.register_forward_hook(lambda *_: calls.append(1))
    return calls


def test_one_text_with_two_images_gets_two_answers_and_no_hit_past_the_image(new_llm):
    llm, text = new_llm(), "Look at <image> and tell me all that you see."
    cat, dog, cat_again = (run(llm, prompt(text, picture)) for picture in (CAT, DOG, saved(CAT)))
    assert cat.prompt_token_ids == dog.prompt_token_ids
    assert cat.outputs[0].token_ids != dog.outputs[0].token_ids
    assert dog.num_cached_tokens == len("Look at ")
    assert dog.outputs == run(new_llm(), prompt(text, DOG)).outputs
    assert cat_again.num_cached_tokens >= len(cat.prompt_token_ids) - 4
    assert cat_again.outputs == cat.outputs


@pytest.mark.parametrize("budget", [1, 7, 200])
def test_a_tile_is_encoded_once_however_it_is_chunked_or_repeated(new_llm, budget):
    llm = new_llm(max_num_batched_tokens=budget)
    calls = count_encodings(llm)
    llm.generate([prompt(f"{word} <image>", CAT) for word in ("a", "bb")], PARAMS, use_tqdm=False)
    assert len(calls) == 5


def test_a_tile_whose_blocks_are_cached_is_not_encoded(llm):
    run(llm, prompt("<image> is what?", CAT))
    llm.engine.runner.images.clear()
    calls = count_encodings(llm)
    run(llm, prompt("<image> is where?", CAT))
    assert not calls


def test_new_weights_encode_an_old_picture_again(llm, tmp_path):
    before, weights = run(llm, prompt("<image>", CAT)), tiny_smolvlm_weights(seed=1)
    llm.sync_weights(weights)
    fresh = LLM(save_tiny_smolvlm(tmp_path, weights), kernels="cpu")
    after = run(llm, prompt("<image>", CAT))
    assert before.outputs != after.outputs == run(fresh, prompt("<image>", CAT)).outputs


def test_tools_and_their_results_may_share_a_message_with_an_image(llm):
    content = [{"type": "image", "image": CAT}, {"type": "text", "text": "Look"}]
    messages = [{"role": role, "content": content} for role in ("system", "tool")]
    setup = ChatSetup(llm.engine.tokenizer, ToolOptions([{"name": "zoom"}]))
    [chat] = setup.prompts(messages)
    assert "<image>Look\n\nYou can call these tools:" in chat["prompt"]
    assert "user:<tool_response>\n<image>Look\n</tool_response>" in chat["prompt"]


def test_every_way_to_ask_gives_one_answer(llm):
    parts = [{"type": "image", "image": CAT}, {"type": "image", "image": DOG}]
    messages = [{"role": "user", "content": [*parts, {"type": "text", "text": "Same?"}]}]
    (chat,) = llm.chat(messages, PARAMS, use_tqdm=False)
    ids = llm.get_tokenizer().encode(chat.prompt)
    in_ids = {"prompt_token_ids": ids, "multi_modal_data": {"image": (CAT, DOG)}}
    for one in prompt("Same?", CAT, DOG), prompt(chat.prompt, CAT, DOG), in_ids:
        output = run(llm, one)
        assert (output.prompt_token_ids, output.outputs) == (chat.prompt_token_ids, chat.outputs)
    assert run(llm, prompt("Same?", DOG, CAT)).outputs != chat.outputs


@pytest.mark.parametrize("method", ["ngram", "draft_model"])
def test_speculation_does_not_change_the_answer_about_an_image(llm, new_llm, tiny_smolvlm, method):
    config = {"method": method, "num_speculative_tokens": 3, "back_off": False}
    config |= {"model": tiny_smolvlm} if method == "draft_model" else {}
    drafting = new_llm(speculative_config=config, max_num_batched_tokens=16)
    for picture in CAT, DOG:
        assert run(drafting, prompt("?", picture)).outputs == run(llm, prompt("?", picture)).outputs
    assert method == "ngram" or drafting.stats().num_drafts > 0


def test_a_beam_of_one_gives_the_greedy_answer_about_an_image(llm):
    params = BeamSearchParams(beam_width=1, max_tokens=6, ignore_eos=True)
    (searched,) = llm.beam_search([prompt("?", CAT)], params)
    llm.reset_prefix_cache()
    assert searched.sequences[0].tokens[-6:] == run(llm, prompt("?", CAT)).outputs[0].token_ids


def test_a_prompt_chooses_its_tiles_and_the_llm_gives_the_default(new_llm):
    usual, small = new_llm(), new_llm(mm_processor_kwargs=ONE_TILE)
    larger = {"do_image_splitting": True, "size": {"longest_edge": 72}}
    assert tiles_in(run(usual, prompt("<image>", CAT))) == 5
    assert tiles_in(run(usual, prompt("<image>", CAT, mm_processor_kwargs=ONE_TILE))) == 1
    assert tiles_in(run(small, prompt("<image>", CAT))) == 1
    assert tiles_in(run(small, prompt("<image>", CAT, mm_processor_kwargs=larger))) == 10


def test_text_needs_no_image_and_no_pillow(llm, monkeypatch):
    monkeypatch.setattr(image_prompts, "find_spec", lambda name: None)
    assert run(llm, "Hello").outputs == run(llm, prompt("Hello")).outputs
    with pytest.raises(ValueError, match="pip install pillow"):
        run(llm, prompt("<image>", CAT))


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("What is <image>?", "1 of <image>, but comes with 0 images"),
        (prompt("<image><image>", CAT), "2 of <image>, but comes with 1 image"),
        (prompt("<image>", CAT, DOG), "1 of <image>, but comes with 2 images"),
        (prompt("Laid out<|endoftext|>", CAT), "0 of <image>"),
        (prompt("Laid out", CAT, add_special_tokens=False), "0 of <image>"),
        ({"prompt_token_ids": [1], "multi_modal_data": {"image": CAT}}, "0 of <image>"),
        (prompt("<image><image>", CAT, b"junk"), "Image 1: The data is damaged"),
        (prompt("?", *[CAT] * 5, b"never read"), "With 5 of its 6 images, in 25 tiles"),
        (prompt("?", CAT, mm_processor_kwargs={"crop": True}), "does not support crop"),
        ({"prompt": "?", "multi_modal_data": {"video": [CAT]}}, "does not support video"),
        ({"prompt": "?", "multi_modal_data": [CAT]}, "multi_modal_data must be"),
    ],
)
def test_a_bad_prompt_is_refused_and_harms_no_other(llm, bad, cause):
    good = prompt("<image>", CAT)
    outputs = {o.request_id: o for o in llm.generate_iter([good, bad, good], PARAMS)}
    assert cause in outputs["1"].error
    assert outputs["0"].outputs == outputs["2"].outputs == run(llm, good).outputs
    assert llm.stats().num_free_blocks == llm.stats().num_blocks


def test_a_model_for_text_refuses_an_image(tiny_model):
    with pytest.raises(ValueError, match="reads only text"):
        run(LLM(tiny_model), prompt("What is this?", CAT))
    with pytest.raises(ValueError, match="reads only text"):
        LLM(tiny_model, mm_processor_kwargs=ONE_TILE)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"vision_config": VISION | {"hidden_act": "relu"}}, "hidden_act='relu'"),
        ({"vision_config": VISION | {"num_hidden_layers": 3}}, "lacks 12 of"),
        ({"scale_factor": 4}, "4 must divide 6"),
        ({"processor": PROCESSOR | {"max_image_size": {"longest_edge": 32}}}, "max_image_size"),
        ({"processor": PROCESSOR | {"image_std": [1, 1, 0]}}, "image_std"),
        (
            {"weights": {k: w for k, w in tiny_smolvlm_weights().items() if "q_proj.b" not in k}},
            "q_proj.bias",
        ),
    ],
)
def test_a_checkpoint_that_we_would_get_wrong_is_refused(tmp_path, changes, cause):
    with pytest.raises(ValueError, match=cause):
        LLM(save_tiny_smolvlm(tmp_path, **changes))


@pytest.mark.parametrize("options", [{"load_format": "dummy"}, {"quantization": "int8"}])
def test_other_ways_to_load_take_images_too(new_llm, options):
    llm = new_llm(**options)
    assert run(llm, prompt("?", CAT)).outputs != run(llm, prompt("?", DOG)).outputs


def test_the_command_line_asks_about_a_file(llm, tiny_smolvlm, tmp_path):
    CAT.save(tmp_path / "cat.png")
    flags = ["--image", tmp_path / "cat.png", "--image-size", "24", "--temperature", "0"]
    command = [sys.executable, "-m", "nanoinfer", "--model", tiny_smolvlm, *flags]
    done = subprocess.run([*command, "--max-tokens", "6", "What?"], capture_output=True)
    small = {"size": {"longest_edge": 24}}
    answer = run(llm, prompt("What?", CAT, mm_processor_kwargs=small)).outputs[0].text
    assert done.returncode == 0 and answer.strip() and answer.strip() in done.stdout.decode()


def test_a_conversation_about_a_missing_file_is_refused_before_it_starts(tiny_smolvlm, tmp_path):
    flags = ["--model", tiny_smolvlm, "--chat", "--image", tmp_path / "gone.png"]
    command = [sys.executable, "-m", "nanoinfer", *flags]
    done = subprocess.run(command, input="What?\n", capture_output=True, text=True)
    assert done.returncode == 2 and "gone.png" in done.stderr
    assert "Type a message" not in done.stderr
