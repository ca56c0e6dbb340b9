"""Several replicas, which look like one AsyncLLM.

    request -> router -> a replica -> answer
    request -> router -> a prefill replica --blocks--> router -> a decode replica -> answer

Every request has a seed before it leaves, so any replica gives it the same answer. That makes
failure simple. If its replica dies, a request is sent again, and its reader is shown nothing more
until the new answer has caught up with the old.
"""

import asyncio
import secrets
import time
import uuid
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, closing, contextmanager, suppress
from dataclasses import asdict, replace
from functools import partial
from typing import Any, TypeVar

from nanoinfer.api.output_stream import OutputStream
from nanoinfer.api.outputs import RequestOutput, failure
from nanoinfer.api.prompts import Prompt, prompt_text
from nanoinfer.cluster.link import LOST, Link, ReplicaLost, result_of
from nanoinfer.cluster.router import Router
from nanoinfer.engine.engine import Engine
from nanoinfer.engine.stats import Stats
from nanoinfer.sampling.config import num_samples
from nanoinfer.sampling.noise import noise_key
from nanoinfer.sampling.params import SamplingParams, params_over
from nanoinfer.text.tokenizer import Tokenizer

Result = TypeVar("Result")
MOST_TRIES = 4  # a request may itself be what kills its replicas
SECONDS_TO_COME_BACK = 300  # how long a request waits for a replica to restart


class Cluster:
    """The first `num_prefill` of the `actors` compute only prompts. launch.py makes one."""

    def __init__(
        self,
        actors: list[Any],
        num_prefill: int,
        tokenizer: Tokenizer,
        stats: Stats,
        seed: int | None,
    ) -> None:
        self.router, self.tokenizer = Router(), tokenizer
        self.links = [Link(a, stats, partial(self.router.forget, i)) for i, a in enumerate(actors)]
        self.prefillers, self.decoders = range(num_prefill), range(num_prefill, len(actors))
        self.seed = secrets.randbits(64) if seed is None else seed
        self.num_arrivals = 0
        self.under_way: dict[asyncio.Task[None], int] = {}  # and the samples of each

    async def add_request(
        self,
        prompt: Prompt,
        params: SamplingParams | None,
        request_id: str | None,
        priority: int = 0,
    ) -> OutputStream:
        """Raise for a bad request, or else return once a replica has taken it."""
        params = params or params_over(self.tokenizer.sampling_defaults)
        if params.seed in (None, -1):
            params = replace(params, seed=noise_key(self.seed, self.num_arrivals))
        self.num_arrivals += 1
        outputs = self.outputs_of(prompt, params, request_id or uuid.uuid4().hex, priority)
        await anext(outputs)

        async def pass_on() -> None:
            async with aclosing(outputs):
                async for output in outputs:
                    if output:
                        stream.put(output)

        task = asyncio.create_task(pass_on())
        self.under_way[task] = num_samples(params)
        task.add_done_callback(self.under_way.pop)
        stream = OutputStream(abort=task.cancel)
        return stream

    async def outputs_of(
        self, prompt: Prompt, params: SamplingParams, request_id: str, priority: int
    ) -> AsyncGenerator[RequestOutput | None, None]:
        """Yield None each time a replica accepts the request, and yield each result once."""
        shown = None
        for _ in range(MOST_TRIES):
            name = f"{request_id}.{uuid.uuid4().hex}"  # so that no two tries can be mixed up
            with suppress(ReplicaLost):
                transfer = await self.prefill(prompt, params, priority)
                with (
                    self.visit(await self.choose(self.decoders, prompt)) as link,
                    closing(await link.add(name, prompt, params, priority, transfer)) as stream,
                ):
                    yield None
                    async for output in stream:
                        if output.error_code == LOST:
                            raise ReplicaLost
                        if output.error_code or goes_on_from(shown, output):
                            yield (shown := replace(output, request_id=request_id))
                if shown and shown.finished:
                    return
        yield None
        cause = "The request's replica died, and no other could finish its answer."
        yield failure(request_id, prompt_text(prompt), cause, LOST)

    async def prefill(self, prompt: Prompt, params: SamplingParams, priority: int) -> Any:
        """Return Ray's reference to the prompt's blocks, which bypass this process."""
        if not any(self.links[i].is_up for i in self.prefillers):
            return None  # the decode replica can do it too
        with self.visit(await self.choose(self.prefillers, prompt)) as link:
            prefill = link.actor.prefill.options(num_returns=2)
            done, blocks = prefill.remote(prompt, params, priority)
            await result_of(done)
            return blocks

    async def choose(self, among: range, prompt: Prompt) -> Link:
        for link in self.links:
            link.listen()
        deadline = time.monotonic() + SECONDS_TO_COME_BACK
        while not (loads := {i: self.links[i].load for i in among if self.links[i].is_up}):
            if time.monotonic() > deadline:
                raise ReplicaLost
            await asyncio.sleep(0.1)
        return self.links[self.router.route(prompt_text(prompt) or str(prompt), loads)]

    @contextmanager
    def visit(self, link: Link) -> Iterator[Link]:
        link.load += 1
        try:
            yield link
        except ReplicaLost:
            link.is_up = False  # until it is heard from again
            raise
        finally:
            link.load -= 1

    async def on_each_engine(self, action: Callable[[Engine], Result]) -> list[Result]:
        """Return what `action` gives on each replica that is up."""
        calls = [result_of(link.actor.run.remote(action)) for link in self.links if link.is_up]
        results = await asyncio.gather(*calls, return_exceptions=True)
        return [result for result in results if not isinstance(result, BaseException)]

    def stats(self) -> Stats:
        """Return the sums over the replicas."""
        each = [asdict(link.stats) for link in self.links]
        sums = {name: sum(stats[name] for stats in each) for name in each[0]}
        return Stats(**sums | {"block_size": each[0]["block_size"]})

    def get_tokenizer(self) -> Tokenizer:
        return self.tokenizer

    @property
    def num_unfinished(self) -> int:
        return sum(self.under_way.values())


def goes_on_from(shown: RequestOutput | None, output: RequestOutput) -> bool:
    """Return whether `output` continues what was shown. On a GPU, a retry may differ."""
    if shown is None:
        return True
    return all(
        new.token_ids[: len(old.token_ids)] == old.token_ids
        and old.finish_reason in (None, new.finish_reason)
        for old, new in zip(shown.outputs, output.outputs, strict=True)
    )
