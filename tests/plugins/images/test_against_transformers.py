"""SmolVLM from end to end, with transformers' processor and model as the oracle."""

import pytest
import torch
from PIL import Image, ImageDraw

from nanoinfer import LLM, SamplingParams
from nanoinfer.api.prompts import read_prompt
from nanoinfer.loading.hub import find_model
from tests.plugins.images.photos import noise
from tests.tiny_smolvlm import IMAGE_ID, PROCESSOR, TEXT, VISION, tiny_tokenizer

REAL = "HuggingFaceTB/SmolVLM-256M-Instruct"


def processor_with(tokenizer, settings, tokens_per_tile, template=None):
    from transformers import Idefics3Processor
    from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil

    return Idefics3Processor(
        Idefics3ImageProcessorPil(**settings), tokenizer, tokens_per_tile, template
    )


@pytest.mark.parametrize(
    ("family", "patch_size", "merge", "tied"),
    [("Idefics3", 4, 2, False), ("SmolVLM", 7, 3, True)],  # patches of 7 leave a margin
)
def test_a_tiny_random_model_gives_the_logits_of_transformers(
    tmp_path, kernels, family, patch_size, merge, tied
):
    import transformers

    config = getattr(transformers, f"{family}Config")(
        text_config=TEXT | {"tie_word_embeddings": tied},
        vision_config=VISION | {"patch_size": patch_size},
        image_token_id=IMAGE_ID,
        scale_factor=merge,
        pad_token_id=0,
        tie_word_embeddings=tied,
    )
    torch.manual_seed(0)
    theirs = getattr(transformers, f"{family}ForConditionalGeneration")(config).eval()
    for weight in theirs.parameters():
        weight.data += 0.15 * torch.randn_like(weight)  # so that no bias is 0, and no scale 1
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=tiny_tokenizer())
    processor = processor_with(tokenizer, PROCESSOR, (24 // patch_size // merge) ** 2)
    theirs.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)

    text, pictures = "Is <image> like\n<image>?", [noise(50, 41), noise(9, 30)]
    inputs = processor(text=text, images=pictures, return_tensors="pt")
    llm = LLM(tmp_path, kernels=kernels, device="cpu", max_num_batched_tokens=13)
    prompt = {"prompt": text, "multi_modal_data": {"image": pictures}}

    model = llm.engine.runner.model
    ids, tiles = read_prompt(prompt, model, llm.get_tokenizer(), 256)
    assert ids == inputs["input_ids"][0].tolist()
    pixel_values = torch.stack([model.vision.scaled(tile.pixels) for tile in tiles])
    torch.testing.assert_close(pixel_values.permute(0, 3, 1, 2), inputs["pixel_values"][0])

    params = SamplingParams(max_tokens=1, prompt_logprobs=5)
    (output,) = llm.generate(prompt, params, use_tqdm=False)
    with torch.no_grad():
        expected = theirs(**inputs).logits[0].log_softmax(dim=-1)
    for row, scores in zip(expected[:-1], output.prompt_logprobs[1:], strict=True):
        ours = [score.logprob for score in scores.values()]
        assert ours == pytest.approx(row[list(scores)].tolist(), abs=2e-4)


@pytest.mark.real_weights
def test_the_real_model_says_what_transformers_says():
    from transformers import Idefics3ForConditionalGeneration, PreTrainedTokenizerFast

    from nanoinfer.text.settings import read_settings

    picture = Image.new("RGB", (400, 300), "white")
    ImageDraw.Draw(picture).ellipse((100, 50, 300, 250), "red")
    parts = [
        {"type": "image", "image": picture},
        {"type": "text", "text": "Name 1 of 2024 shapes."},
    ]
    messages, one_tile = [{"role": "user", "content": parts}], {"do_image_splitting": False}

    folder = find_model(REAL)
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    template = read_settings(folder, "chat_template.json")["chat_template"]
    processor = processor_with(
        tokenizer, read_settings(folder, "preprocessor_config.json"), 64, template
    )
    text = processor.apply_chat_template(messages, add_generation_prompt=True)
    inputs = processor(text=text, images=[picture], return_tensors="pt", **one_tile)
    theirs = Idefics3ForConditionalGeneration.from_pretrained(folder, dtype=torch.float32)
    expected = theirs.generate(**inputs, do_sample=False, max_new_tokens=12)[0].tolist()
    del theirs

    llm = LLM(REAL, dtype="float32", device="cpu", num_blocks=16)
    params = SamplingParams(temperature=0, max_tokens=12)
    (output,) = llm.chat(messages, params, use_tqdm=False, mm_processor_kwargs=one_tile)
    assert output.prompt == text
    assert output.prompt_token_ids + output.outputs[0].token_ids == expected

    in_13_tiles = processor(text=text, images=[picture])["input_ids"][0]
    prompt = {"prompt": parts[1]["text"], "multi_modal_data": {"image": picture}}
    ids, tiles = read_prompt(prompt, llm.engine.runner.model, llm.get_tokenizer(), 8192)
    assert (ids, len(tiles)) == (in_13_tiles, 13)
