import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch

from nanoinfer import GPT, LLM, SamplingParams
from nanoinfer.batch import Batch, Chunk, build_batch
from nanoinfer.graphs.resizable_graph import MOST_REQUESTS, MOST_TOKENS
from nanoinfer.models.llama import Llama
from tests.tiny_llama import save_tiny_llama


def decode_logits(model, steps=100):
    """Blocks of 1 make the table outgrow its first captured graph."""
    kv_cache, rows = model.new_kv_cache(steps, 1), []
    for position in range(steps):
        chunk = Chunk([position], position, list(reversed(range(steps)))[: position + 1])
        rows.append(model.run(build_batch([chunk], 1), kv_cache))
    return torch.cat(rows)


def follow_with(module, change):
    """Have `module` pass its result through `change`. A hook would turn replay off by itself."""
    forward = module.forward
    module.forward = lambda *inputs: change(forward(*inputs))


def test_a_replayed_step_has_the_same_bits_and_skips_the_python(tiny_model, c_kernels):
    model, calls = GPT.from_pretrained(tiny_model, kernels=c_kernels), []
    follow_with(model.blocks[0], lambda x: calls.append(1) or x)
    replayed = decode_logits(model)
    assert len(calls) == 2, "one recording for each width of table"
    model.replay.enabled = False
    assert torch.equal(decode_logits(model), replayed)


@pytest.mark.parametrize("quantization", [None, "int8", "int4", "bf16"])
def test_a_decode_step_and_its_head_take_one_launch(tmp_path, c_kernels, quantization, monkeypatch):
    model = Llama.from_pretrained(
        save_tiny_llama(tmp_path), kernels=c_kernels, quantization=quantization
    )
    launcher, launched = model.backend.kernels.launcher, []
    run = launcher.run
    monkeypatch.setattr(launcher, "run", lambda name, *it: launched.append(name) or run(name, *it))
    replayed = decode_logits(model, 5)
    assert launched[2:] == ["replay"] * 4, "the first step captures the graph"
    model.replay.enabled = False
    assert torch.equal(decode_logits(model, 5), replayed), "no step overwrites another's logits"


@pytest.mark.parametrize("method", ["logits", "hidden_states"])
def test_a_method_that_is_replaced_after_the_capture_still_runs(tiny_model, c_kernels, method):
    model = GPT.from_pretrained(tiny_model, kernels=c_kernels)
    kv_cache, batch = model.new_kv_cache(1, 1), Batch.of([1])
    assert model.run(batch, kv_cache).any()
    own = getattr(model, method)
    setattr(model, method, lambda *inputs: 0 * own(*inputs))
    assert not model.run(batch, kv_cache).any()


def test_a_head_that_computes_in_torch_is_left_out_of_the_graph(tiny_model, c_kernels):
    model = GPT.from_pretrained(tiny_model, kernels=c_kernels)
    plain, scores = decode_logits(model, 5), model.head.scores
    model.head.scores = lambda x: 2 * scores(x)
    assert torch.equal(decode_logits(model, 5), 2 * plain)
    assert model.replay.enabled


def test_a_model_that_computes_in_torch_is_not_replayed(tiny_model, c_kernels):
    model = GPT.from_pretrained(tiny_model, kernels=c_kernels)
    follow_with(model.blocks[0], lambda x: x * 2)
    logits = decode_logits(model, 5)
    assert not model.replay.enabled
    assert torch.equal(decode_logits(model, 5), logits)


@pytest.mark.parametrize("quantization", [None, "int4", "bf16"])
def test_one_cpu_graph_serves_steps_of_every_shape(tmp_path, c_kernels, quantization):
    model = Llama.from_pretrained(
        save_tiny_llama(tmp_path), kernels=c_kernels, quantization=quantization
    )
    kv_cache, draw, cpu_graphs = model.new_kv_cache(400, 16), random.Random(0), set()
    shapes = [[draw.randint(1, 40) for _ in range(draw.randint(1, 9))] for _ in range(20)]
    edges = [[1] * MOST_REQUESTS, [1] * (MOST_REQUESTS + 1), [MOST_TOKENS], [MOST_TOKENS + 1], [1]]
    for lengths in shapes + edges:
        blocks = iter(draw.sample(range(400), 400))
        tables = [[next(blocks) for _ in range(0, length, 16)] for length in lengths]
        texts = [draw.choices(range(50), k=length) for length in lengths]
        chunks = [Chunk(ids, 0, table, len(ids)) for ids, table in zip(texts, tables, strict=True)]
        replayed = model.run(build_batch(chunks, 16), kv_cache)
        assert torch.equal(replayed, model.logits(model(build_batch(chunks, 16), kv_cache)))
        cpu_graphs.add(model.replay.cpu_graphs[kv_cache])
    assert len(cpu_graphs) == 1


def test_a_replayed_batch_is_checked_like_any_other(tiny_model, c_kernels):
    model = GPT.from_pretrained(tiny_model, kernels=c_kernels)
    kv_cache, good = model.new_kv_cache(2, 4), build_batch([Chunk([1, 2, 3], 0, [1])], 4)
    expected = model.run(good, kv_cache)
    with pytest.raises(ValueError, match="slots must be from 0 to 7"):
        model.run(build_batch([Chunk([1, 2], 0, [2, 9])], 4), kv_cache)
    with pytest.raises(ValueError, match="ids must be from 0"):
        model.run(replace(good, token_ids=-good.token_ids), kv_cache)
    with pytest.raises(ValueError, match="blocks must be from 0 to 1"):  # a decode step
        model.run(build_batch([Chunk([1], 0, [1, 2])], 4), kv_cache)
    assert torch.equal(model.run(good, kv_cache), expected)


def test_ctrl_c_while_a_cpu_graph_changes_size_does_no_harm(tiny_model, c_kernels, monkeypatch):
    class Interrupting:
        def __iter__(self):
            raise KeyboardInterrupt

    model = GPT.from_pretrained(tiny_model, kernels=c_kernels)
    kv_cache, prompt = model.new_kv_cache(1, 4), build_batch([Chunk([1, 2, 3], 0, [0])], 4)
    expected = model.run(prompt, kv_cache)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(model.replay.cpu_graphs[kv_cache], "places", Interrupting())
        model.hidden_states(build_batch([Chunk([4], 3, [0])], 4), kv_cache)
    assert torch.equal(model.run(prompt, kv_cache), expected)


def test_threads_with_caches_of_their_own_can_share_a_model(tiny_model, c_kernels):
    model, batch = GPT.from_pretrained(tiny_model, kernels=c_kernels), Batch.of([1, 2, 3])
    with ThreadPoolExecutor(3) as pool:
        first, *rest = pool.map(lambda _: model.run(batch, model.new_kv_cache(1, 3)), range(90))
    assert all(torch.equal(logits, first) for logits in rest)


def test_a_kernel_whose_rows_are_not_tokens_is_not_replayed(tiny_model, c_kernels):
    model = GPT.from_pretrained(tiny_model, kernels=c_kernels)

    def in_half_rows(x):
        return model.backend.kernels.log_softmax(x.view(2 * len(x), -1)).view(x.shape)

    follow_with(model.blocks[0], in_half_rows)
    logits = decode_logits(model, 5)
    assert not model.replay.enabled
    assert torch.equal(decode_logits(model, 5), logits)


def test_a_cpu_graph_needs_no_more_memory_for_more_layers(tmp_path, c_kernels):
    def bytes_of_activations(layers):
        folder = save_tiny_llama(tmp_path / str(layers), num_hidden_layers=layers)
        model = Llama.from_pretrained(folder, kernels=c_kernels)
        kv_cache = model.new_kv_cache(20, 4)
        batch = build_batch([Chunk([i], 0, [i]) for i in range(20)], 4)
        replayed = model.run(batch, kv_cache)
        assert torch.equal(replayed, model.logits(model(batch, kv_cache)))
        graph = model.replay.cpu_graphs[kv_cache].graph
        kept = sum(storage.nbytes() for storage in graph.watcher.kept.values())
        others = *model.parameters(), *kv_cache.keys, *kv_cache.values
        return kept - sum(tensor.nbytes for tensor in others)

    assert bytes_of_activations(8) == bytes_of_activations(2)


@pytest.mark.parametrize("async_scheduling", [False, True])
@pytest.mark.parametrize("runs_before", [0, 1])
def test_a_hook_sees_each_steps_real_rows(tiny_model, c_kernels, async_scheduling, runs_before):
    llm = LLM(tiny_model, kernels=c_kernels, async_scheduling=async_scheduling)
    model, seen = llm.engine.runner.model, []
    prompts, params = ["ab", "cde", "f"], SamplingParams(max_tokens=3, ignore_eos=True)
    for _ in range(runs_before):
        llm.generate(prompts, params)
    with model.blocks[0].register_forward_hook(lambda block, inputs, x: seen.append(x.clone())):
        llm.generate(prompts, params)
        assert [len(x) for x in seen] == [6, 3, 3]
        model(Batch.of(list(b"ab")), model.new_kv_cache(1, 2))
        assert torch.equal(seen[0][:2], seen[-1])

    calls = []
    follow_with(model.blocks[0], lambda x: calls.append(1) or x)
    llm.generate(prompts, params)
    assert len(calls) <= 1, "once the hook is gone, steps are replayed again"
