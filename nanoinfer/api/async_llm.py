"""The batched engine for asyncio: requests arrive at any time, and their outputs are streamed.

    event loop       generate --request state--+       +--> stream --> generate yields
                                               v       |
    engine's thread              step | step | step | step        (async_step.py)

A step takes many milliseconds, and would block the event loop. So it runs on a
thread, and the loop is free to send the last step's tokens meanwhile.
"""

import asyncio
import logging
import os
import time
import uuid
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from contextvars import copy_context
from functools import partial
from typing import Any, Self, TypeVar

from nanoinfer.api.async_step import RequestState, step_for_streams
from nanoinfer.api.checker import RequestChecker
from nanoinfer.api.engine_args import EngineArgs, options_of
from nanoinfer.api.engine_loop import EngineLoop
from nanoinfer.api.inputs import CheckedRequest, own_copy, with_priority
from nanoinfer.api.llm import LLM
from nanoinfer.api.lora import with_adapter
from nanoinfer.api.output_kinds import in_kind
from nanoinfer.api.output_stream import OutputStream
from nanoinfer.api.outputs import RequestOutput
from nanoinfer.api.parallel import rank_failure
from nanoinfer.api.prompts import Prompt
from nanoinfer.api.script_tokenizer import ScriptTokenizer
from nanoinfer.api.stats_log import StatsLog
from nanoinfer.api.vllm_options import with_none_as_default
from nanoinfer.engine.engine import Engine
from nanoinfer.engine.stats import Stats
from nanoinfer.plugins.lora.request import LoRARequest
from nanoinfer.sampling.config import num_samples
from nanoinfer.sampling.params import RequestOutputKind, SamplingParams
from nanoinfer.validation import flag

Result = TypeVar("Result")
logger = logging.getLogger("nanoinfer")


@with_none_as_default
class AsyncLLM:
    """Takes LLM's options. Use it from one event loop at a time."""

    def __init__(
        self,
        model: str | os.PathLike[str] = "gpt2",
        *,
        disable_log_stats: bool = False,
        **options: Any,
    ) -> None:
        flag("disable_log_stats", disable_log_stats)
        self._thread = ThreadPoolExecutor(1, "nanoinfer-engine")
        # The model is loaded on that thread too. OpenMP gives each thread that computes its own
        # workers, and with more workers than cores, all of them go to sleep after every kernel.
        load = partial(LLM, model, **options)
        llm = self._thread.submit(copy_context().run, load).result()
        self.engine, self._tokenizer = llm.engine, llm.get_tokenizer()
        self._engine_loop = EngineLoop(self.engine)
        self._checker = RequestChecker(self.engine)
        self._under_way: dict[str, tuple[RequestState, OutputStream]] = {}
        self._stepping: asyncio.Task[None] | None = None
        self._paused = self._owes_a_step = self._has_changes = False
        self._stats = self.engine.stats()
        self._log = None if disable_log_stats else StatsLog(logger, self._stats)
        self.on_rank_failure: Callable[[str], None] | None = None  # no later step can succeed
        self.before_step: Callable[[Engine], None] | None = None  # runs on the engine's thread

    @classmethod
    def from_engine_args(cls, engine_args: EngineArgs) -> Self:
        return cls(**options_of(engine_args))

    async def generate(
        self,
        prompt: Prompt,
        sampling_params: SamplingParams | None = None,
        request_id: str | None = None,
        *,
        lora_request: LoRARequest | None = None,
        priority: int = 0,
    ) -> AsyncGenerator[RequestOutput, None]:
        """Yield the output so far whenever it has grown. Close or cancel this to abort it."""
        stream = await self.add_request(prompt, sampling_params, request_id, priority, lora_request)
        kind = sampling_params.output_kind if sampling_params else RequestOutputKind.CUMULATIVE
        previous = None
        with closing(stream):
            async for output in stream:
                if given := in_kind(kind, output, previous):
                    yield given
                previous = output

    async def add_request(
        self,
        prompt: Prompt,
        params: SamplingParams | None,
        request_id: str | None,
        priority: int = 0,
        lora_request: LoRARequest | None = None,
    ) -> OutputStream:
        """The first half of `generate`: raise for a bad request, or else queue it."""
        checked = await self._checker.checked_request(prompt, own_copy(params, self.engine))
        if lora_request is not None:
            checked = await asyncio.to_thread(with_adapter, self.engine, checked, lora_request)
        return self.add_checked(with_priority(self.engine, checked, priority), request_id)

    def add_checked(self, checked: CheckedRequest, request_id: str | None) -> OutputStream:
        """Queue a request that has been checked."""
        # Scripts for vLLM also give a counter, a time or a UUID as the id.
        request_id = uuid.uuid4().hex if request_id is None else str(request_id)
        if request_id in self._under_way:
            raise ValueError(f"request_id must be a string that is not in use, not {request_id!r}.")
        state = RequestState(request_id, checked)
        stream = OutputStream(partial(self._drop, state))
        self._under_way[request_id] = state, stream
        self._wake()
        return stream

    async def abort(self, request_id: str) -> None:
        """End a request with the finish reason "abort". An unknown id is ignored."""
        if str(request_id) in self._under_way:
            self._drop(self._under_way[str(request_id)][0])

    async def pause_generation(self, *, mode: str = "keep") -> None:
        """Return once the engine has stopped. Requests keep their blocks, and new ones queue."""
        if mode != "keep":
            raise ValueError(
                f'A pause keeps its requests, so mode must be "keep", not {mode!r}. '
                "Abort them, or wait for them, before the pause."
            )
        self._paused = True
        if self._stepping and not self._stepping.done():
            await asyncio.wait([self._stepping])

    async def resume_generation(self) -> None:
        self._paused = False
        self._wake()

    async def step_while_paused(self) -> None:
        """Run one step of a paused engine, and return once its outputs are in their streams."""
        self._owes_a_step = True
        self._wake()
        await self.pause_generation()

    def stats(self) -> Stats:
        """Return what LLM.stats would have returned after the last step."""
        return self._stats

    def get_tokenizer(self) -> ScriptTokenizer:
        return self._tokenizer

    def shutdown(self) -> None:
        """Abort every unfinished request."""
        for state, _ in self._under_way.values():
            self._drop(state)

    @property
    def num_unfinished(self) -> int:
        """The number of samples of the requests that are queued or running."""
        return sum(num_samples(state.checked.params) for state, _ in self._under_way.values())

    async def on_each_engine(self, action: Callable[[Engine], Result]) -> list[Result]:
        """Return what `action` gives on each engine. A cluster has several, and this has one."""
        return [await self._on_the_thread(partial(action, self.engine))]

    async def _on_the_thread(self, action: Callable[[], Result]) -> Result:
        """Run `action` on the engine's thread, so that it never runs during a step."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, action)

    def _drop(self, state: RequestState) -> None:
        state.wanted = False
        with suppress(RuntimeError):  # the event loop has closed; the next one will abort it
            self._wake()

    def _wake(self) -> None:
        self._has_changes = True
        if self._stepping is None or self._stepping.done():
            self._stepping = asyncio.get_running_loop().create_task(self._keep_stepping())

    async def _keep_stepping(self) -> None:
        """Step until nothing is left to do. Requests are added and aborted even while paused."""
        while self._has_changes or (self._under_way and not self._paused):
            self._has_changes, start = False, time.perf_counter()
            states = [state for state, _ in self._under_way.values()]
            paused, self._owes_a_step = self._paused and not self._owes_a_step, False
            step = partial(step_for_streams, self._engine_loop, states, paused, self.before_step)
            results, self._stats = await self._on_the_thread(step)
            if self.on_rank_failure and (cause := rank_failure(self.engine.runner.model)):
                self.on_rank_failure(cause)
            for state, output in results.items():
                self._under_way[state.request_id][1].put(output)
                if output.finished:
                    del self._under_way[state.request_id]
            if self._log:
                self._log.update(self._stats, time.perf_counter() - start)


class AsyncLLMEngine(AsyncLLM):
    """AsyncLLM, under the older name that vLLM still exports."""
