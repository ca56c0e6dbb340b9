import math

import pytest

from nanoinfer import InferenceEngine
from nanoinfer.simple import inference_engine


@pytest.fixture
def make(tiny_model, kernels):
    def make(total_blocks=8, block_size=16, max_tokens=20, temp=1.0, **options):
        options = {"model": tiny_model, "kernels": kernels, "seed": 0, **options}
        return InferenceEngine(total_blocks, block_size, max_tokens, temp, **options)

    return make


def is_empty(engine):
    return sorted(engine.allocator.free_blocks) == list(range(engine.allocator.total_blocks))


def test_the_text_is_the_prompt_and_then_at_most_max_tokens(make):
    engine = make()
    new_ids = list(engine.stream_ids(list(b"Hello")))
    assert len(new_ids) == 20
    assert engine.generate("Hello") == "Hello" + bytes(new_ids).decode(errors="replace")
    assert is_empty(engine)


def test_a_seed_decides_the_text_and_the_block_size_does_not(make):
    assert make(128, 1).generate("Hi") == make(8, 17).generate("Hi") != make(seed=1).generate("Hi")


@pytest.mark.parametrize("seed", [None, -1])
def test_with_no_seed_each_text_is_new(make, seed):
    engine = make(seed=seed)
    assert engine.generate("Hi") != engine.generate("Hi")


def test_the_end_of_text_token_ends_the_text(make):
    engine = make()
    ids = list(engine.stream_ids([1, 2]))
    engine.tokenizer.eos_token_id = ids[3]
    assert list(engine.stream_ids([1, 2])) == ids[: ids.index(ids[3]) + 1]
    assert is_empty(engine)


def test_a_prompt_that_cannot_fit_is_refused_at_once(make):
    with pytest.raises(ValueError, match="needs 7 blocks of 16 tokens, but the cache has 4"):
        make(total_blocks=4).stream("a" * 100)


def test_a_full_cache_ends_the_text(make):
    assert len(list(make(total_blocks=2).stream_ids([1] * 30))) == 3


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_blocks_are_freed_after_an_error_or_ctrl_c(make, monkeypatch, error):
    engine = make()
    expected = engine.generate("Hello")

    def fail(*_):
        raise error

    with monkeypatch.context() as patch, pytest.raises(error):
        patch.setattr(inference_engine, "decode_step", fail)
        engine.generate("Hello")
    assert is_empty(engine)
    assert engine.generate("Hello") == expected


def test_blocks_are_freed_when_the_reader_walks_away(make):
    engine = make()
    pieces = engine.stream("Hello")
    next(pieces), next(pieces)
    assert not is_empty(engine)
    del pieces
    assert is_empty(engine)


def test_two_streams_can_take_turns(make):
    engine = make()
    pairs = zip(engine.stream_ids([1]), engine.stream_ids([2, 3]), strict=True)
    assert [first for first, _ in pairs] == list(engine.stream_ids([1]))


def test_nan_in_slots_that_nobody_owns_changes_nothing(make):
    engine = make()
    for pool in engine.kv_cache.keys + engine.kv_cache.values:
        pool.fill_(math.nan)
    assert engine.generate("Hello") == make().generate("Hello")


@pytest.mark.parametrize(
    "options", [{"temp": 1e-4}, {"temp": 1e-40}, {"top_p": 1e-9}, {"top_k": 1}]
)
def test_extreme_settings_are_greedy(make, options):
    assert make(**options).generate("Hi") == make(temp=0).generate("Hi")


def test_a_vast_top_k_cuts_nothing(make):
    assert make(top_k=10**6).generate("Hi") == make(top_k=0).generate("Hi")


@pytest.mark.parametrize(
    "name, value",
    [
        *[("top_k", 0.5), ("temp", math.nan), ("temp", -1), ("top_p", 0), ("max_tokens", 0)],
        *[("block_size", 0), ("total_blocks", -1), ("seed", "1"), ("dtype", "int3")],
        *[("kernels", "fast"), ("device", "abacus"), ("model", "")],
    ],
)
def test_a_bad_setting_is_named(make, name, value):
    with pytest.raises(ValueError, match=name):
        make(**{name: value})
