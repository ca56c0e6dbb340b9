"""From a model and a user's wishes to an engine that suits the device."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from nanoinfer.engine.config import EngineConfig
from nanoinfer.engine.engine import Engine
from nanoinfer.engine.flight import FlightRunner
from nanoinfer.engine.memory import ALWAYS_FITS, default_num_blocks
from nanoinfer.engine.overlap import OverlappedEngine
from nanoinfer.graphs.compiling import compile_decode_step
from nanoinfer.models.model import Model
from nanoinfer.plugins.kv_store.fingerprint import fingerprint
from nanoinfer.plugins.kv_store.store import KVStore
from nanoinfer.plugins.kv_store.stored_cache import StoredCache
from nanoinfer.plugins.speculation.config import read_config
from nanoinfer.plugins.speculation.draft_model import load_draft_model
from nanoinfer.plugins.speculation.ngram import NgramDrafter
from nanoinfer.plugins.speculation.setup import speculative_engine
from nanoinfer.text.tokenizer import Tokenizer
from nanoinfer.validation import flag, real_number, whole_number

MOST_SCHEDULER_STEPS = 64


@dataclass(kw_only=True)
class Options:
    """LLM's options, checked before any model is loaded. None is whatever suits the device."""

    block_size: int
    num_blocks: int | None
    max_num_seqs: int | None
    max_num_batched_tokens: int | None
    max_model_len: int | None
    enable_prefix_caching: bool
    speculative_config: Mapping[str, Any] | None
    kv_store: KVStore | None
    seed: int | None
    enforce_eager: bool
    async_scheduling: bool | None
    num_scheduler_steps: int
    gpu_memory_utilization: float
    compile_decode: bool
    warm_up: bool

    def __post_init__(self) -> None:
        self.block_size = whole_number("block_size", self.block_size, 1)
        least = {"num_blocks": 1, "max_num_seqs": 1, "max_num_batched_tokens": 1, "seed": None}
        for name, bound in least.items():
            if getattr(self, name) is not None:
                setattr(self, name, whole_number(name, getattr(self, name), bound))
        steps = self.num_scheduler_steps
        self.num_scheduler_steps = whole_number(
            "num_scheduler_steps", steps, 1, MOST_SCHEDULER_STEPS
        )
        real_number("gpu_memory_utilization", self.gpu_memory_utilization, 0, 1, above=True)
        for name in "enable_prefix_caching", "enforce_eager", "compile_decode", "warm_up":
            flag(name, getattr(self, name))
        if self.async_scheduling is not None:
            flag("async_scheduling", self.async_scheduling)
        if self.kv_store and not self.enable_prefix_caching:
            raise ValueError(
                "kv_store lies under the prefix cache. Leave enable_prefix_caching on."
            )
        if self.speculative_config is not None:
            read_config(self.speculative_config)
            if self.async_scheduling or self.num_scheduler_steps > 1:
                raise ValueError(
                    "A drafter must see a step's tokens before the next is planned, so "
                    "speculative_config cannot go with async_scheduling or num_scheduler_steps. "
                    "Leave those out."
                )
            self.async_scheduling = False  # on a GPU too


def make_engine(model: Model, tokenizer: Tokenizer, options: Options) -> Engine:
    model.replay.enabled = not options.enforce_eager
    if options.compile_decode:
        compile_decode_step(model)
    engine = choose_engine(model, tokenizer, options)
    if options.kv_store:
        engine.make_allocator = partial(stored_cache, options.kv_store)
        engine.restart()
    if options.warm_up and isinstance(engine.runner, FlightRunner):
        engine.runner.warm_up()
    return engine


def stored_cache(store: KVStore, engine: Engine) -> StoredCache:
    """The fingerprint is taken at each restart, which is what follows a change of weights."""
    runner, config = engine.runner, engine.config
    weights = fingerprint(runner.model, config.block_size)
    return StoredCache(config.num_blocks, runner.kv_cache, store, weights, engine.totals)


def choose_engine(model: Model, tokenizer: Tokenizer, options: Options) -> Engine:
    if options.speculative_config is not None:
        wishes, draft_model = read_config(options.speculative_config), None
        if wishes.method == "draft_model":
            draft_model = load_draft_model(wishes.model, wishes.quantization, model, tokenizer)
        drafts = wishes.num_speculative_tokens or NgramDrafter.usual_length  # the longest default
        config = make_config(model, options, draft_model, drafts)
        return speculative_engine(model, tokenizer, config, wishes, draft_model)
    config, on_gpu = make_config(model, options), model.backend.device.type == "cuda"
    if on_gpu or config.async_scheduling or config.num_scheduler_steps > 1:
        return OverlappedEngine(model, tokenizer, config)
    return Engine(model, tokenizer, config)


def make_config(
    model: Model, options: Options, draft_model: Model | None = None, num_draft_tokens: int = 0
) -> EngineConfig:
    on_gpu, longest = model.backend.device.type == "cuda", model.config.n_positions
    if options.max_model_len is not None:
        longest = whole_number("max_model_len", options.max_model_len, 2, longest)
    config = EngineConfig(
        num_blocks=options.num_blocks or 0,
        block_size=options.block_size,
        max_num_seqs=options.max_num_seqs or (256 if on_gpu else 64),
        max_num_batched_tokens=options.max_num_batched_tokens or (4096 if on_gpu else 512),
        max_model_len=longest,
        enable_prefix_caching=bool(options.enable_prefix_caching),
        seed=options.seed,
        async_scheduling=bool(
            on_gpu if options.async_scheduling is None else options.async_scheduling
        ),
        num_scheduler_steps=options.num_scheduler_steps,
    )
    share, must_fit = options.gpu_memory_utilization, options.max_model_len or ALWAYS_FITS
    blocks = options.num_blocks or default_num_blocks(
        model, config, share, must_fit, draft_model, num_draft_tokens
    )
    return replace(config, num_blocks=blocks)
