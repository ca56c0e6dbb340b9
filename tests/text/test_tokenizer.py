import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nanoinfer.loading.hub import find_model
from nanoinfer.text.detokenizer import Detokenizer
from nanoinfer.text.tokenizer import Tokenizer
from nanoinfer.text.vocabulary import byte_spellings, read_gpt2_vocabulary
from tests.tiny import EOS, save_tiny_model

AWKWARD = [
    "  two spaces,   three,\ttabs\t\tand a trailing one ",
    "\r\n\n\n \n\x00\x04\x1c\x7f\x85\xa0\u2028\u200b\ufeff",
    "it's IT'S we'll they'RE o'clock '' 's",
    "1234567890 3.14 ٣٤٥ ½ x² Ⅷ",
    "🦉鬱 👩‍👩‍👧 🇳🇴 e\u0301 é ß ﬁ مرحبا नमस्ते",
    "a<|endoftext|>b <|endoftext|> <|endoftext| <|im_start|>",
    " " * 3000 + "x" + "a" * 3000 + "\n" * 300,
]


@pytest.fixture(scope="module")
def both():
    transformers = pytest.importorskip("transformers")
    return Tokenizer(find_model("gpt2")), transformers.AutoTokenizer.from_pretrained(
        find_model("gpt2")
    )


@pytest.mark.real_weights
@pytest.mark.parametrize("text", AWKWARD, ids=range(len(AWKWARD)))
def test_awkward_text_gets_the_ids_that_transformers_gives(both, text):
    ours, theirs = both
    assert ours.encode(text) == theirs.encode(text)
    assert ours.decode(ours.encode(text)) == text


@pytest.mark.real_weights
@given(text=st.text("".join(sorted(set("".join(AWKWARD))))))
def test_any_mixture_of_it_does_too(both, text):
    assert both[0].encode(text) == both[1].encode(text)


def test_the_empty_prompt_is_the_start_token(tiny_model):
    assert Tokenizer(tiny_model).encode_prompt("", 128) == [EOS]


def test_with_no_start_token_the_empty_prompt_is_refused(tmp_path):
    path = save_tiny_model(tmp_path) / "vocab.json"
    path.write_text(json.dumps({k: v for k, v in json.loads(path.read_text()).items() if v != EOS}))
    with pytest.raises(ValueError, match="empty"):
        Tokenizer(tmp_path).encode_prompt("", 128)


def test_a_lone_surrogate_is_named(tiny_model):
    with pytest.raises(ValueError, match=r"surrogate, U\+D800, at index 2"):
        Tokenizer(tiny_model).encode("ab\ud800")


def test_a_vast_prompt_is_refused_before_it_is_tokenized(tiny_model):
    with pytest.raises(ValueError, match="10,000,000 characters"):
        Tokenizer(tiny_model).encode_prompt("a" * 10_000_000, 128)


def test_characters_that_span_tokens_are_streamed_whole(tiny_model):
    detokenizer = Detokenizer(Tokenizer(tiny_model))
    assert [detokenizer.push(byte) for byte in "🦉鬱".encode()] == ["", "", "", "🦉", "", "", "鬱"]


@given(ids=st.lists(st.integers(0, 255)))
def test_the_pieces_join_to_the_whole_text(tiny_model, ids):
    detokenizer = Detokenizer(Tokenizer(tiny_model))
    pieces = [*map(detokenizer.push, ids), detokenizer.flush()]
    assert "".join(pieces) == bytes(ids).decode(errors="replace")


ADDED = ["  ", "   ", "    ", "\n\n", "<a>", "<a><b>", "he he", "é"]


@settings(max_examples=25)
@given(
    added=st.lists(st.sampled_from(ADDED[:-1]), unique=True),
    layout=st.sampled_from(["tokenizer.json", "added_tokens.json", "added_tokens_decoder"]),
    texts=st.lists(
        st.lists(st.sampled_from([*ADDED, " t", "he", " ", "<|endoftext|>"])), min_size=4
    ),
)
def test_added_tokens_get_transformers_ids_whichever_file_lists_them(
    tmp_path_factory, added, layout, texts
):
    transformers, folder = pytest.importorskip("transformers"), tmp_path_factory.mktemp("added")
    path = save_tiny_model(folder) / "vocab.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"Ġt": 257, "he": 258}))
    (folder / "merges.txt").write_text("#version: 0.2\nĠ t\nh e\n", encoding="utf-8")
    ids = {token: 259 + i for i, token in enumerate(added)}
    if layout == "added_tokens_decoder":
        described = {i: {"content": token, "special": False} for token, i in ids.items()}
        (folder / "tokenizer_config.json").write_text(json.dumps({layout: described}))
    else:
        (folder / "added_tokens.json").write_text(json.dumps(ids))
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    if layout == "tokenizer.json":
        (folder / "added_tokens.json").unlink()
        theirs.backend_tokenizer.save(str(folder / layout))

    ours = Tokenizer(folder)
    assert [ours.encode(token) for token in ids] == [[i] for i in ids.values()]
    for text in map("".join, texts):
        assert ours.encode(text) == theirs.encode(text)
        assert ours.decode(ours.encode(text)) == text


@given(
    order=st.permutations([("a", "b"), ("b", "c"), ("a", "bc"), ("ab", "c"), ("Ġ", "a")]),
    ids=st.permutations(range(257, 263)),
    num_merges=st.integers(0, 5),
    pad_token=st.sampled_from([None, "<pad>"]),
    as_one_file=st.booleans(),
)
def test_any_order_of_ids_and_merges_gets_transformers_ids(
    tmp_path_factory, order, ids, num_merges, pad_token, as_one_file
):
    transformers, folder = pytest.importorskip("transformers"), tmp_path_factory.mktemp("merges")
    vocabulary = {spelling: byte for byte, spelling in byte_spellings().items()}
    vocabulary |= {"<|endoftext|>": 256}
    vocabulary |= dict(zip(["ab", "bc", "abc", "Ġa", "ca", "<pad>"], ids, strict=True))
    merges = "".join(f"{left} {right}\n" for left, right in order[:num_merges])
    (folder / "vocab.json").write_text(json.dumps(vocabulary))
    (folder / "merges.txt").write_text(f"#version: 0.2\n{merges}", encoding="utf-8")
    (folder / "tokenizer_config.json").write_text(json.dumps({"pad_token": pad_token}))
    theirs = transformers.GPT2Tokenizer.from_pretrained(folder)
    if as_one_file:
        theirs.backend_tokenizer.save(str(folder / "tokenizer.json"))
    text = "abc abc ca,ca,bcab<pad>"
    assert Tokenizer(folder).encode(text) == theirs.encode(text)


@pytest.mark.real_weights
def test_gpt2s_own_vocabulary_is_served_by_tiktoken():
    assert read_gpt2_vocabulary(find_model("gpt2", weights=False))
