"""The engine's one promise: whatever else is going on, a request gets the answer it gets alone.

Each seed mixes everything at random: arrivals, aborts, tiny pools, chunk sizes, shared prefixes,
forks, sampling settings, grammars, drafters, scheduling policies, a KV store that loses and damages
entries, steps that are padded, replayed and launched ahead, and models of each family and format.
Every block and page is accounted for after every step. A new feature joins in through `models`,
`random_config`, `random_engine` or `random_params`.
"""

import itertools
import math
import random
from collections import Counter
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import pytest
import torch

from nanoinfer import SamplingParams, StructuredOutputsParams
from nanoinfer.api.outputs import request_output
from nanoinfer.api.parallel import parallel_size
from nanoinfer.api.setup import fitted, stored_cache
from nanoinfer.cache import prefix_cache, window_pages
from nanoinfer.cache.hybrid_cache import HybridKVCache
from nanoinfer.cache.kv_cache import KVCache
from nanoinfer.cache.prefix_cache import PrefixCache
from nanoinfer.cache.state_pages import StatePool
from nanoinfer.cache.window_pages import WindowPool
from nanoinfer.engine.config import EngineConfig
from nanoinfer.engine.engine import Engine
from nanoinfer.engine.group import Group
from nanoinfer.engine.runner import InFlightBatch
from nanoinfer.engine.scheduler import Scheduler
from nanoinfer.engine.whole_prompts import WholePrompts
from nanoinfer.graphs import async_runner
from nanoinfer.graphs.async_runner import runner_for
from nanoinfer.loading.checkpoints.opening import open_checkpoint
from nanoinfer.loading.config import LoadConfig
from nanoinfer.loading.load import load, load_model
from nanoinfer.models.prefix_lm import reads_both_ways
from nanoinfer.models.weights import load_weights, random_weights
from nanoinfer.parallel.config import ParallelConfig
from nanoinfer.parallel.driver import load_parallel
from nanoinfer.plugins.kv_store import store
from nanoinfer.plugins.lora.adapters import Adapters, LoraConfig, with_adapter_limit
from nanoinfer.plugins.lora.library import Adapter
from nanoinfer.plugins.speculation import speculator
from nanoinfer.plugins.speculation.costs import Costs
from nanoinfer.plugins.speculation.draft_length import AdaptiveDraftLength
from nanoinfer.plugins.speculation.draft_model import ModelDrafter
from nanoinfer.plugins.speculation.heads import Heads, HeadsDrafter
from nanoinfer.plugins.speculation.ngram import NgramDrafter
from nanoinfer.plugins.speculation.speculator import Speculator
from nanoinfer.plugins.tracing.recorder import recorder_of
from nanoinfer.sampling import sampler
from tests.tiny_adapters import save_tiny_adapter
from tests.tiny_families import save_family
from tests.tiny_gguf import convert
from tests.tiny_llama import save_tiny_granite, save_tiny_llama

SEEDS = range(120)
GRAMMARS = [{"regex": r"[\x01\x02a]{5,30}"}, {"choice": ["yes", "no"]}, {"json_object": True}]
TWO_KINDS_OF_LAYER = {"Qwen3.5": {"layer_types": ["linear_attention", "full_attention"]}}
ALONE = EngineConfig(
    num_blocks=1,
    block_size=128,
    max_num_seqs=1,
    max_num_batched_tokens=128,
    max_model_len=128,
    enable_prefix_caching=False,
    seed=0,
)


@pytest.fixture(scope="module")
def models(tiny_model, c_kernels, tmp_path_factory):
    """They all have one vocabulary, so any of them can draft for any other."""
    formats = [("float32", None), ("bfloat16", None), ("float16", None)]
    formats += [("float32", "int8"), ("bfloat16", "int4"), ("bfloat16", "bf16")]
    llama = save_tiny_llama(tmp_path_factory.mktemp("llama"))
    return [
        load_model(folder, dtype, c_kernels, "cpu", quantization=quantization)
        for folder in (tiny_model, llama, save_tiny_granite(tmp_path_factory.mktemp("experts")))
        for dtype, quantization in formats
    ]


@pytest.fixture(scope="module")
def long_context_models(tiny_model, c_kernels, tmp_path_factory):
    """Windows, shared caches, recurrent states, prompts that are read both ways, and 8-bit keys."""
    small = {"linear_num_value_heads": 2, "linear_value_head_dim": 18}
    families = {
        "Mistral": {"sliding_window": 6},
        "Gemma 4": {},
        "Qwen3.5": small,
        "HRM-Text": {},
    }
    models = [load_model(tiny_model, kernels=c_kernels, device="cpu", kv_cache_dtype="int8")]
    for name, changes in families.items():
        save_family(folder := tmp_path_factory.mktemp("family"), name, **changes)
        for options in {}, {"kv_cache_dtype": "int8", "quantization": "int8"}:
            models.append(load_model(folder, kernels=c_kernels, device="cpu", **options))
    return models


@pytest.fixture(scope="module")
def adapted_models(tiny_model, c_kernels, tmp_path_factory):
    """Each has two slots, and a `choice` of three adapters or none for its requests."""
    llama, models = save_tiny_llama(tmp_path_factory.mktemp("llama")), []
    kinds = [(tiny_model, ("c_attn", "c_fc"), None), (llama, ("v_proj", "up_proj"), "int8")]
    for base, layers, quantization in kinds:
        loading = LoadConfig(base, kernels=c_kernels, quantization=quantization)
        models.append(load(loading))
        model, config = models[-1][0], LoraConfig(enable_lora=True, max_loras=2, max_lora_rank=4)
        model.adapters, model.choice = Adapters(model, open_checkpoint(loading), config), [None]
        model.adapters.allow_steps_of(200)
        for seed in range(3):
            folder = save_tiny_adapter(
                tmp_path_factory.mktemp("lora"), base, layers, 1 + seed, seed
            )
            model.choice.append(model.adapters.library.read(folder))
    return models


class FewestLeftFirst(Scheduler):
    def sort_key(self, request):
        return request.num_tokens_left


def random_config(rng):
    block_size = rng.choice([1, 2, 4, 16, 17])
    return EngineConfig(
        num_blocks=math.ceil(rng.choice([44, 64, 100, 400]) / block_size),
        block_size=block_size,
        max_num_seqs=rng.choice([1, 2, 5, 16]),
        max_num_batched_tokens=rng.choice([1, 3, 7, 16, 32, 200]),
        max_model_len=rng.choice([48, 128]),
        enable_prefix_caching=rng.random() < 0.8,
        async_scheduling=rng.random() < 0.4,
        num_scheduler_steps=rng.choice([1, 1, 1, 2, 5]),
        scheduler_cls=rng.choice([Scheduler, Scheduler, FewestLeftFirst]),
        seed=0,
    )


def suited_to(model, config, seed):
    """Pages may be as few as one text needs, and a prefix LM's prompt has to fit in a step."""
    config = replace(config, num_draft_tokens=6 * (seed % 4 > 0))
    config = replace(config, page_pool_bytes=[0, 60_000, 400_000, None, 0][seed % 5])
    if hasattr(model, "adapters"):
        return replace(config, scheduler_cls=with_adapter_limit(config.scheduler_cls, 2))
    if not reads_both_ways(model):
        return config
    tokens = 40 + config.max_num_batched_tokens - 1
    return fitted(replace(config, max_num_batched_tokens=tokens), model, None, 6)


def engine_for(model, config):
    engine = Engine(*model, config, runner_for(*model, config))
    engine.runner.adapters = getattr(model[0], "adapters", None)
    return engine


def is_hybrid(engine):
    return isinstance(engine.runner.kv_cache, HybridKVCache)


def random_engine(rng, models, model, config):
    engine = engine_for(model, config)
    if rng.random() < 0.5 or (is_hybrid(engine) and not config.num_draft_tokens):
        return engine
    if engine.runner.adapters or parallel_size(model[0]) > 1:  # a model that drafts is plain
        Speculator(NgramDrafter(1, 3), 3).attach(engine)
        return engine
    drafter = rng.choice(
        [
            lambda: NgramDrafter(1, 3),
            lambda: ModelDrafter(*model, config),
            lambda: ModelDrafter(*model, config),
            lambda: ModelDrafter(*rng.choice(models), replace(config, num_draft_tokens=6)),
            lambda: HeadsDrafter(untrained_heads(model[0]), *model),
        ]
    )()
    costs = Costs([1, 2, 5]), Costs([0.1, 0.2, 0.5])  # made up, so that a seed keeps its course
    adaptive = AdaptiveDraftLength(drafter, *costs) if rng.random() < 0.3 else None
    if adaptive:
        adaptive.timed = lambda *_: None
    Speculator(drafter, rng.choice([1, 3, 6]), adaptive).attach(engine)
    return engine


class BadBackend(dict):
    """Now and then it loses an entry, or gives out another's."""

    def __init__(self, seed):
        self.rng, self.put = random.Random(seed), self.__setitem__

    def get(self, key):
        return super().get(self.rng.choice([*[key] * 8, None, next(iter(self), None)]))


def untrained_heads(model):
    """Sharing the target's noise is enough to be right now and then."""
    torch.manual_seed(0)
    heads = Heads(model.config.n_embd, 6, torch.arange(200), model.backend)
    load_weights(heads, random_weights(heads))
    return heads


def favour_the_last_token(prompt_ids, output_ids, logits):
    logits[(prompt_ids + output_ids)[-1]] += 1
    return logits


def random_params(rng):
    n, max_tokens = rng.choice([1, 1, 1, 2, 4]), rng.randint(1, 24)
    options = {
        "best_of": n + 2,
        "temperature": rng.choice([0, 0.5, 2]),
        "top_k": rng.choice([1, 5, 1000]),
        "top_p": rng.choice([0.1, 0.9]),
        "min_p": 0.1,
        "min_tokens": rng.randint(0, max_tokens),
        "presence_penalty": 1.5,
        "frequency_penalty": -0.5,
        "repetition_penalty": 1.4,
        "logit_bias": {256: 3, 97: 4},
        "logits_processors": [favour_the_last_token],
        "stop": ["a", "\ufffd\ufffd\ufffd"],
        "stop_token_ids": rng.sample(range(256), 20),
        "ignore_eos": True,
        "include_stop_str_in_output": True,
        "prompt_logprobs": rng.randint(0, 2),
    }
    chosen = {name: value for name, value in options.items() if rng.random() < 0.2}
    grammar, logprobs = rng.choice(GRAMMARS), rng.choice([2, 2, 2, None])
    if rng.random() < 0.15 and find_spec("llguidance"):
        chosen["structured_outputs"] = StructuredOutputsParams(**grammar)
    return SamplingParams(
        n=n, max_tokens=max_tokens, seed=rng.randrange(99), logprobs=logprobs, **chosen
    )


def random_prompt(rng, earlier):
    """Few kinds of token, so that equal blocks turn up after different prefixes too."""
    start = (
        rng.choice(earlier)[: rng.choice([4, 16, 17, 40])] if earlier and rng.random() < 0.7 else []
    )
    return (start + rng.choices([1, 2], k=rng.randint(0 if start else 1, 20)))[:40]


def check_blocks(scheduler):
    allocator = scheduler.allocator
    users = Counter(block for table in allocator.block_table.values() for block in table)
    everywhere = [*users, *allocator.free_blocks, *allocator.cached]
    assert sorted(everywhere) == list(range(allocator.total_blocks)), "each block is in one place"
    assert users == allocator.ref_counts
    assert allocator.block_table.keys() == {request.id for request in scheduler.running}
    assert all(allocator.hash_of.get(block) == name for name, block in allocator.block_of.items())
    assert not allocator.hash_of.keys() & set(allocator.free_blocks)


def check_pages(allocator):
    """Each page is in one place, and no more are held than the running requests have reserved."""
    allocator.sweep()
    for pool in allocator.pools:
        assert sorted([*pool.page_of.values(), *pool.free_pages]) == [*range(pool.capacity + 1)]
        assert sorted([*pool.in_use, *pool.cached]) == sorted(pool.page_of)
        reserved = sum(pool.most_pages(allocator.text_of(name)) for name in allocator.block_table)
        assert len(pool.in_use) <= min(reserved, pool.capacity)


def check_drafts_for_itself(engine, step):
    """A model that drafts for itself never misses, unless its own cache has gone wrong."""
    if (
        engine.speculator
        and not reads_both_ways(engine.runner.model)  # its drafter takes the answer for prompt
        and getattr(engine.speculator.drafter, "model", None) is engine.runner.model
    ):
        for request in engine.scheduler.running:
            if request.id in step.drafts and not request.processors:
                assert step.num_accepted[request.id] == len(step.drafts[request.id])


def poison_free_blocks(engine):
    kv_cache, allocator = engine.runner.kv_cache, engine.scheduler.allocator
    free = [([*kv_cache.keys, *kv_cache.values, *kv_cache.scales], allocator.free_blocks)]
    if is_hybrid(engine):
        free = [(pool.tensors, pool.free_pages) for pool in allocator.pools]
        free.append((kv_cache.full_tensors, allocator.free_blocks))
    for tensors, places in free:
        for tensor in tensors:
            tensor[places] = math.nan if tensor.is_floating_point() else 99


def answers(group):
    output = request_output("", None, group)
    return output.prompt_logprobs, output.outputs


def answers_alone(engine, group):
    """Run each of the group's samples by itself, with no fork, chunk, cache hit or neighbour."""
    twin = replace(group, requests=[])
    twin.start(engine.tokenizer).forks = []
    for request in twin.requests:
        engine.scheduler.add(request)
        while not request.finish_reason:
            plan = engine.scheduler.schedule()
            logits = engine.runner.forward(plan, engine.scheduler.allocator)
            engine.scheduler.update(plan, engine.runner.sample(plan, logits).wait())
    return answers(twin)


def run_scenario(models, seed):
    rng = random.Random(seed)
    model, config = rng.choice(models), random_config(rng)
    config = suited_to(model[0], config, seed)
    engine = random_engine(rng, models, model, config)
    can_store = not is_hybrid(engine) and parallel_size(model[0]) == 1
    if config.enable_prefix_caching and seed % 3 == 0 and can_store:
        engine.make_allocator = partial(stored_cache, store.KVStore(BadBackend(seed), False))
        engine.restart()
    groups, aborted, steps, ahead = [], set(), [], 0
    recorder_of(engine).observers.append(steps.append)
    recorder_of(engine).observers.append(lambda step: check_drafts_for_itself(engine, step))
    while len(groups) < 10 or engine.groups:
        while len(groups) < 10 and rng.random() < 0.4:
            prompt = random_prompt(rng, [group.prompt_ids for group in groups])
            params = random_params(rng)
            if reads_both_ways(model[0]):
                params.prompt_logprobs = None
            adapter = rng.choice(model[0].choice) if engine.runner.adapters else None
            group_cls, priority = partial(Group, adapter=adapter), rng.choice([0, 0, 1, -1])
            groups.append(engine.add(prompt, params, (), group_cls, priority))
        if groups and rng.random() < 0.02:
            victim = rng.choice(groups)  # it may be queued, under way, finished or aborted
            aborted |= set() if victim.finished else {victim}
            engine.abort(victim)
        poison_free_blocks(engine)
        engine.step()
        recorder_of(engine).publish()
        check_blocks(engine.scheduler)
        if is_hybrid(engine) and seed % 2:  # this frees pages sooner than the engine would
            check_pages(engine.scheduler.allocator)
        ahead += len(engine.in_flight) > 0
        assert len(steps) < 5000, "somebody is starving"

    assert engine.scheduler.allocator.num_free_blocks == config.num_blocks
    assert engine.stats().num_free_blocks == engine.stats().num_blocks
    for step in steps:
        assert 0 < len(step.batch) <= config.max_num_seqs
        assert sum(work.num_tokens for work in step.batch) <= config.max_num_batched_tokens
    alone = Engine(*model, ALONE)
    alone.runner.adapters = engine.runner.adapters
    for group in groups:
        assert all(len(request.token_ids) <= config.max_model_len for request in group.requests)
        if group not in aborted:
            assert answers(group) == answers_alone(alone, group)
    stats = engine.stats()
    assert stats.num_generated_tokens == sum(len(r.output_ids) for g in groups for r in g.requests)
    return Counter(
        accepted=stats.num_accepted_tokens,
        rejected=stats.num_draft_tokens - stats.num_accepted_tokens,
        ends_in_a_run=sum(
            step.num_accepted.get(name, 0) > 0 for step in steps for name in step.finished
        ),
        aborts=len(aborted),
        ahead=ahead,
        ahead_between_drafts=ahead if stats.num_drafts else 0,
        drafts_between_steps_ahead=stats.num_drafts if ahead else 0,
        preemptions=stats.num_preemptions,
        imports=stats.num_imported_tokens,
        hits=stats.num_cached_tokens,
        copies=sum(len(step.copies) for step in steps),
        mixed=sum(len({work.kind for work in step.batch}) > 1 for step in steps),
    )


@pytest.mark.slow
def test_every_request_gets_the_bits_that_it_gets_alone(models, set_threads):
    seen = Counter()
    for seed in SEEDS:
        set_threads(1 + seed % 2)
        print("seed", seed)
        seen += run_scenario(models, seed)
    assert len(seen) == 12 and min(seen.values()) > 20, "the scenarios must try all of this"


@pytest.mark.slow
@pytest.mark.parametrize("kind", [WindowPool, StatePool, WholePrompts, "int8"])
def test_so_does_every_request_to_a_model_for_long_contexts(long_context_models, set_threads, kind):
    seen = Counter()
    for seed in range(40):
        set_threads(1 + seed % 2)
        print("seed", seed)
        seen += run_scenario(of_kind(long_context_models, kind), seed)
    wanted = ["accepted", "rejected", "ahead", "preemptions", "copies", "mixed"]
    wanted += {WholePrompts: [], "int8": ["hits", "imports"]}.get(kind, ["hits"])
    assert min(seen[name] for name in wanted) > 20, f"the scenarios must try all of this: {seen}"


@pytest.mark.slow
@pytest.mark.parametrize(("name", "size"), [("GPT-2", 4), ("Gemma 3", 2), ("Qwen3.5", 2)])
def test_so_does_every_request_to_a_split_model(
    tiny_model, c_kernels, tmp_path, set_threads, name, size
):
    """The other ranks' caches are out of reach, so a block that they fail to copy shows here."""
    if name != "GPT-2":
        save_family(tmp_path, name, num_hidden_layers=2, **TWO_KINDS_OF_LAYER.get(name, {}))
    loading = LoadConfig(tiny_model if name == "GPT-2" else tmp_path, kernels=c_kernels)
    model, seen = load_parallel(loading, ParallelConfig(tensor_parallel_size=size)), Counter()
    set_threads(1)  # the ranks need the cores
    for seed in range(20):
        print("seed", seed)
        seen += run_scenario([model], seed)
        if all(seen[event] for event in ["preemptions", "copies", "mixed", "hits"]):
            return
    pytest.fail(f"the scenarios must try more than this: {seen}")


@pytest.mark.slow
def test_so_does_every_request_to_a_gguf_file(c_kernels, tmp_path, set_threads):
    llama = save_tiny_llama(tmp_path, head_dim=32)
    path = convert(llama, tmp_path / "m.gguf", lambda name: "Q5_1" if "_v" in name else "Q4_0")
    model, seen = load_model(path, kernels=c_kernels, device="cpu"), Counter()
    for seed in range(20):
        set_threads(1 + seed % 2)
        seen += run_scenario([model], seed)
    assert min(seen[name] for name in ("accepted", "ahead", "preemptions", "hits", "mixed")) > 5


def of_kind(models, kind):
    def kind_of(model):
        if reads_both_ways(model):
            return WholePrompts
        if not isinstance(cache := model.new_kv_cache(1, 1), HybridKVCache):
            return "int8"
        return StatePool if cache.state_bytes else WindowPool

    return [model for model in models if kind_of(model[0]) == kind]


def hash_forgets_the_prefix(previous, token_ids):
    return repr(token_ids).encode()


def eviction_leaves_the_name(self):
    return self.cached.popitem(last=False)[0]


def noise_depends_on_the_row(row, request, metadata_for=sampler.metadata_for):
    return metadata_for(row, request)._replace(noise_key=row)


def padding_writes_to_block_0(chunks, sizes, spare_block, pad_chunks=async_runner.pad_chunks):
    return pad_chunks(chunks, sizes, 0)


def mistakes_go_unnoticed(drafts, sample):
    for request, draft in drafts.items():
        for _ in range(len(draft) + 1):
            if not request.finish_reason:
                request.append(*sample([request]))


def runs_go_past_their_end(drafts, sample):
    for request, draft in drafts.items():
        for guess in [*draft, None]:
            request.append(*sample([request]))
            if request.token_ids[-1] != guess:
                break


def guesses_are_hashed(self, engine, plan, request, drop_rejected=Speculator.drop_rejected):
    start = request.num_computed
    guessed = request.token_ids[: start + 1] + request.draft_ids
    engine.scheduler.allocator.commit(request.id, guessed, start, len(guessed))
    return drop_rejected(self, engine, plan, request)


def drafts_overspend(self, request, plan, allocator, room=Speculator.room):
    return room(self, request, replace(plan, budget=99), allocator)


def guess_is_a_position_early(self, request, draft, next_chunk=ModelDrafter.next_chunk):
    chunk = next_chunk(self, request, draft)
    return chunk._replace(start=chunk.start - bool(draft))


def keeps_every_token(self):
    return dict(zip(self.requests, self.samples(), strict=True))


FAULTS = {
    "a wrong guess goes unnoticed": (speculator, "verify", mistakes_go_unnoticed),
    "an accepted run goes past its end": (speculator, "verify", runs_go_past_their_end),
    "guesses are hashed": (Speculator, "drop_rejected", guesses_are_hashed),
    "drafts overspend": (Speculator, "room", drafts_overspend),
    "the drafter misplaces a guess": (ModelDrafter, "next_chunk", guess_is_a_position_early),
    "padding writes to a live slot": (async_runner, "pad_chunks", padding_writes_to_block_0),
    "placeholders get a wrong token": (
        async_runner,
        "fill_placeholders",
        lambda ids, _: ids.clamp_(min=0),
    ),
    "tokens for a finished request are kept": (InFlightBatch, "wait", keeps_every_token),
    "the store checks nothing": (store, "seal", lambda *_: store.HEADER + bytes(32)),
    "a hash forgets the prefix": (prefix_cache, "block_hash", hash_forgets_the_prefix),
    "eviction leaves the name": (PrefixCache, "evict", eviction_leaves_the_name),
    "forks write to one block": (PrefixCache, "copy_on_write", lambda *_: None),
    "a block is swapped but not copied": (KVCache, "copy_block", lambda *_: None),
    "blocks leak": (PrefixCache, "free", lambda self, request_id: self.block_table.pop(request_id)),
    "the noise depends on the row": (sampler, "metadata_for", noise_depends_on_the_row),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(models, monkeypatch, set_threads, fault):
    set_threads(1)
    monkeypatch.setattr(*FAULTS[fault])
    with pytest.raises(AssertionError):
        for seed in SEEDS:
            run_scenario(models, seed)


def every_hit_is_taken(self, blocks):
    return set(range(len(blocks) + 1))


def a_block_too_soon(position, window, block_size):
    return max(0, position - window + 2) // block_size


def only_the_last_draft_is_kept(self, slots, ends, snapshots, assign=StatePool.assign):
    assign(self, slots, ends, snapshots)
    for earlier, later in itertools.pairwise(ends):
        if later == earlier + 1:
            self.drop(earlier)


LONG_CONTEXT_FAULTS = {
    "a hit has lost its window": (WindowPool, WindowPool, "resumable", every_hit_is_taken),
    "a page is freed too soon": (WindowPool, window_pages, "first_needed_block", a_block_too_soon),
    "a fork's window is not copied": (WindowPool, WindowPool, "copy_block", lambda *_: None),
    "windows reserve nothing": (WindowPool, WindowPool, "most_pages", lambda *_: 0),
    "a hit has no snapshot": (StatePool, StatePool, "resumable", every_hit_is_taken),
    "a rejected draft cannot be undone": (
        StatePool,
        StatePool,
        "assign",
        only_the_last_draft_is_kept,
    ),
    "a prompt is cut into chunks": (WholePrompts, WholePrompts, "schedule", Scheduler.schedule),
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", LONG_CONTEXT_FAULTS)
def test_a_planted_fault_in_pages_is_caught(long_context_models, monkeypatch, set_threads, fault):
    set_threads(1)
    kind, *patch = LONG_CONTEXT_FAULTS[fault]
    monkeypatch.setattr(*patch)
    with pytest.raises((AssertionError, ValueError), match=r"assert|pages|recurrent state"):
        for seed in range(60):
            run_scenario(of_kind(long_context_models, kind), seed)


@pytest.mark.slow
def test_every_request_gets_the_bits_of_its_own_adapter(adapted_models, set_threads, monkeypatch):
    seen = Counter()
    for seed in range(40):
        set_threads(1 + seed % 2)
        seen += run_scenario(adapted_models, seed)
    assert min(seen[name] for name in ("accepted", "ahead", "preemptions", "hits", "imports")) > 5

    monkeypatch.setattr(Adapter, "cache_ids", lambda self, token_ids: token_ids)
    with pytest.raises(AssertionError):
        for seed in range(40):
            run_scenario(adapted_models, seed)
