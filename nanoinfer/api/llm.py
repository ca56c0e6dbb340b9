"""The batched engine, as a program uses it.

    llm = LLM("gpt2")
    for output in llm.generate(["Hello", "The sea is"], SamplingParams(max_tokens=20)):
        print(output.prompt + output.outputs[0].text)

The work itself is done in engine/.
"""

import inspect
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import torch

from nanoinfer.api.activations import activations
from nanoinfer.api.batching import run_all, run_requests
from nanoinfer.api.beam import BeamSearchOutput, BeamSearchParams, beam_search
from nanoinfer.api.chat import Conversation
from nanoinfer.api.chat_answers import add_message, prepare_chats
from nanoinfer.api.chat_setup import ToolOptions
from nanoinfer.api.embed import EmbeddingRequestOutput, embed
from nanoinfer.api.engine_loop import EngineLoop
from nanoinfer.api.inputs import check_each, checked_requests, default_params, with_priorities
from nanoinfer.api.lora import LoRARequests, with_adapters
from nanoinfer.api.outputs import RequestOutput
from nanoinfer.api.parallel import load_on_ranks, refuse_split_model
from nanoinfer.api.prompts import Prompt, set_image_defaults
from nanoinfer.api.rollout import RolloutOutput, rollout
from nanoinfer.api.script_tokenizer import ScriptTokenizer
from nanoinfer.api.setup import check_plugins, checked, make_engine
from nanoinfer.api.sync import sync_weights
from nanoinfer.api.vllm_options import check_has_no_window, check_vllm_options, with_none_as_default
from nanoinfer.engine.config import EngineConfig
from nanoinfer.engine.scheduler import Scheduler
from nanoinfer.engine.stats import Stats
from nanoinfer.graphs.replay import replay_of
from nanoinfer.loading.checkpoints.opening import open_checkpoint
from nanoinfer.loading.config import LoadConfig
from nanoinfer.models.model import Model
from nanoinfer.parallel.config import ParallelConfig
from nanoinfer.plugins.activations import Activations
from nanoinfer.plugins.kv_store.store import open_store
from nanoinfer.plugins.lora.adapters import Adapters, LoraConfig
from nanoinfer.plugins.pooling.params import PoolerConfig, PoolingParams, read_pooler_config
from nanoinfer.plugins.pooling.pooler import Pooler
from nanoinfer.plugins.speculation.config import read_config
from nanoinfer.plugins.tracing.recorder import recorder_of
from nanoinfer.plugins.tracing.step import Observer
from nanoinfer.sampling.params import SamplingParams
from nanoinfer.validation import config_from

Result = TypeVar("Result")
AnyObserver = TypeVar("AnyObserver", bound=Observer)


@with_none_as_default
class LLM:
    """Runs many prompts together. docs/python.md describes each option."""

    def __init__(
        self,
        model: str | os.PathLike[str] = "gpt2",
        *,
        dtype: str | torch.dtype = "auto",
        kernels: str = "auto",
        device: str | torch.device = "auto",
        quantization: str | None = None,
        load_format: str = "auto",
        epoch: int | str | None = None,
        use_ema: bool = False,
        kv_cache_dtype: str = "auto",
        tokenizer: str | os.PathLike[str] | None = None,
        hf_overrides: Mapping[str, Any] | None = None,
        tensor_parallel_size: int = 1,
        distributed_executor_backend: str | None = None,
        mm_processor_kwargs: Mapping[str, Any] | None = None,
        block_size: int = 16,
        num_blocks: int | None = None,
        max_num_seqs: int | None = None,
        max_num_batched_tokens: int | None = None,
        max_model_len: int | None = None,
        enable_prefix_caching: bool = True,
        scheduling_policy: str = "fcfs",
        scheduler_cls: type[Scheduler] | str | None = None,
        speculative_config: Mapping[str, Any] | None = None,
        pooler_config: PoolerConfig | Mapping[str, Any] | None = None,
        enable_lora: bool = False,
        max_loras: int = 4,
        max_lora_rank: int = 16,
        kv_store: str | os.PathLike[str] | None = None,
        kv_store_gb: float = 4,
        kv_store_writes: str = "background",
        seed: int | None = None,
        enforce_eager: bool = False,
        async_scheduling: bool | None = None,
        num_scheduler_steps: int = 1,
        gpu_memory_utilization: float = 0.9,
        compile_decode: bool = False,
        warm_up: bool = True,
        **vllm_options: Any,
    ) -> None:
        arguments = dict(locals())  # each config takes the arguments that match its fields
        check_vllm_options("LLM", vllm_options, list(inspect.signature(LLM).parameters))
        config = checked(config_from(EngineConfig, arguments))
        speculation = None if speculative_config is None else read_config(speculative_config)
        store = open_store(kv_store, kv_store_gb, kv_store_writes)
        check_plugins(config, store)
        lora, pooling = config_from(LoraConfig, arguments), read_pooler_config(pooler_config)
        loading = config_from(LoadConfig, arguments | {"head_is_optional": True})

        need_the_whole_model = {
            "enable_lora": enable_lora,
            "compile_decode": compile_decode,
            "kv_store": store,
            "Speculation with heads": speculation and speculation.method == "heads",
        }
        parallel = config_from(ParallelConfig, arguments)
        loaded, its_tokenizer = load_on_ranks(loading, parallel, need_the_whole_model)
        if vllm_options.get("disable_sliding_window"):
            check_has_no_window(loaded)
        adapters = Adapters(loaded, open_checkpoint(loading), lora) if enable_lora else None
        if mm_processor_kwargs is not None:
            set_image_defaults(loaded, mm_processor_kwargs)
        # Unlike the methods below, the engine's internals may change between versions.
        self.engine = make_engine(loaded, its_tokenizer, config, speculation, store, adapters)
        tokens_in_a_step = self.engine.config.max_num_batched_tokens
        self.engine.check_params = Pooler(loaded, pooling, tokens_in_a_step).checked
        self._engine_loop = EngineLoop(self.engine)
        self._tokenizer = ScriptTokenizer(its_tokenizer)

    def generate(
        self,
        prompts: Prompt | Iterable[Prompt],
        sampling_params: SamplingParams | Iterable[SamplingParams] | None = None,
        use_tqdm: bool | Callable[..., Any] = True,
        *,
        lora_request: LoRARequests = None,
        priority: Sequence[int] | None = None,
        **vllm_options: Any,
    ) -> list[RequestOutput]:
        """Return a result for each prompt, in order. If any prompt is bad, nothing is run."""
        check_vllm_options(
            "generate", vllm_options, list(inspect.signature(self.generate).parameters)
        )
        requests = checked_requests(self.engine, prompts, sampling_params)
        requests = with_adapters(self.engine, requests, lora_request)
        if priority is not None:
            requests = with_priorities(self.engine, requests, priority)
        return run_all(self._engine_loop, requests, use_tqdm, "Generating")

    def generate_iter(
        self,
        prompts: Prompt | Iterable[Prompt],
        sampling_params: SamplingParams | Iterable[SamplingParams] | None = None,
    ) -> Generator[RequestOutput, None, None]:
        """Read prompts as there is room for them, and yield each result as it finishes.

        A result's `request_id` is its prompt's index. A bad prompt becomes a result with the
        finish reason "error". Closing the iterator aborts the unfinished requests.
        """
        requests = check_each(self.engine, prompts, sampling_params)
        return run_requests(
            self._engine_loop, requests, self.engine.config.max_num_seqs, by_index=True
        )

    def chat(
        self,
        messages: Conversation | Sequence[Conversation],
        sampling_params: SamplingParams | Iterable[SamplingParams] | None = None,
        use_tqdm: bool | Callable[..., Any] = True,
        *,
        chat_template: str | None = None,
        add_generation_prompt: bool = True,
        continue_final_message: bool = False,
        tools: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: str | Mapping[str, Any] | None = None,
        parallel_tool_calls: bool | None = None,
        thinking_token_budget: int | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        mm_processor_kwargs: Mapping[str, Any] | None = None,
        lora_request: LoRARequests = None,
        priority: Sequence[int] | None = None,
        **vllm_options: Any,
    ) -> list[RequestOutput]:
        """Return the answer to one conversation, or to each of a list of them."""
        check_vllm_options("chat", vllm_options, list(inspect.signature(self.chat).parameters))
        chats = prepare_chats(
            self.engine.tokenizer,
            messages,
            sampling_params,
            ToolOptions(tools, tool_choice, parallel_tool_calls, thinking_token_budget),
            chat_template=chat_template,
            add_generation_prompt=add_generation_prompt,
            continue_final_message=continue_final_message,
            chat_template_kwargs=chat_template_kwargs,
        )
        prompts = [chat.prompt | {"mm_processor_kwargs": mm_processor_kwargs} for chat, _ in chats]
        params = [chat.params for chat, _ in chats]
        outputs = self.generate(
            prompts, params, use_tqdm, lora_request=lora_request, priority=priority
        )
        for output, (chat, asked) in zip(outputs, chats, strict=True):
            for answer in output.outputs:
                add_message(answer, chat, asked, self.engine.tokenizer)
        return outputs

    def beam_search(
        self,
        prompts: Prompt | Iterable[Prompt],
        params: BeamSearchParams,
        *,
        lora_request: LoRARequests = None,
        **vllm_options: Any,
    ) -> list[BeamSearchOutput]:
        """Return the likeliest continuations that a beam search finds for each prompt, in order."""
        check_vllm_options("beam_search", vllm_options, ["prompts", "params", "lora_request"])
        return beam_search(self._engine_loop, prompts, params, lora_request)

    def embed(
        self,
        prompts: Prompt | Iterable[Prompt],
        *,
        use_tqdm: bool | Callable[..., Any] = True,
        pooling_params: PoolingParams | Sequence[PoolingParams] | None = None,
        lora_request: LoRARequests = None,
        **vllm_options: Any,
    ) -> list[EmbeddingRequestOutput]:
        """Return an embedding for each prompt, in order. If any prompt is bad, nothing is run."""
        check_vllm_options("embed", vllm_options, list(inspect.signature(self.embed).parameters))
        return embed(self._engine_loop, prompts, pooling_params, lora_request, use_tqdm)

    def rollout(
        self,
        prompt_ids: torch.Tensor,
        prompt_attention_mask: torch.Tensor,
        sampling_params: SamplingParams | None = None,
    ) -> RolloutOutput:
        """Sample answers to padded prompts, and return them as tensors for a trainer."""
        return rollout(self, prompt_ids, prompt_attention_mask, sampling_params)

    def sync_weights(self, state_dict: Mapping[str, torch.Tensor]) -> None:
        """Load a trainer's weights, all or none, and clear the KV cache."""
        refuse_split_model(self.engine.runner.model, "sync_weights")
        sync_weights(self._engine_loop, state_dict)

    def activations(
        self, prompt: Prompt, layers: Iterable[int] | None = None, *, attention_weights: bool = True
    ) -> Activations:
        """Return the hidden states and attention weights of some layers, by default of all."""
        refuse_split_model(self.engine.runner.model, "activations")
        with self._engine_loop.lock:  # or its hooks would also see another thread's step
            self._use_no_adapter()
            return activations(self.engine, prompt, layers, attention_weights)

    def apply_model(self, func: Callable[[Model], Result]) -> list[Result]:
        """Return `[func(model)]`. It may change the model, so the cache is emptied afterwards."""
        if not callable(func):
            raise ValueError("apply_model needs a function that takes the model.")
        refuse_split_model(self.engine.runner.model, "apply_model")

        def apply() -> Result:
            model = self.engine.runner.model
            self._use_no_adapter()
            try:
                return func(model)
            finally:
                replay_of(model).forget()
                self.engine.restart()

        return [self._engine_loop.safely(apply)]

    @contextmanager
    def observe(self, observer: AnyObserver) -> Iterator[AnyObserver]:
        """Call `observer(step)` after every step inside the `with` block. A Trace is one."""
        if not callable(observer) or isinstance(observer, type):
            raise ValueError("An observer must be a function of one Step, or a Trace().")
        recorder = recorder_of(self.engine)
        try:
            recorder.observers.append(observer)
            yield observer
        finally:
            recorder.observers = [other for other in recorder.observers if other is not observer]

    def stats(self) -> Stats:
        """Return how full the engine is now, and what it has done so far."""
        return self._engine_loop.safely(self.engine.stats)

    def reset_prefix_cache(self) -> None:
        """Clear the prefix cache. Unfinished requests start again."""
        self._engine_loop.safely(self.engine.restart)

    def get_default_sampling_params(self) -> SamplingParams:
        """Return what a request with no sampling_params gets: the model's generation_config."""
        return default_params(self.engine)

    def get_tokenizer(self) -> ScriptTokenizer:
        """Return the tokenizer, which has the most used methods of transformers' tokenizers."""
        return self._tokenizer

    def _use_no_adapter(self) -> None:
        """A direct call of the model would otherwise get the adapters of the last step's tokens."""
        if self.engine.runner.adapters:
            self.engine.runner.adapters.activate({})
