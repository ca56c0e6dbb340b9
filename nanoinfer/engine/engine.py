"""The engine for many requests: add them at any time, and call `step` until they are finished.

    Request -> schedule -> forward -> sample -> update -> text
                  ^                               |
                  +-------------------------------+

This is the only loop, on a CPU and on a GPU. It may launch several steps before it waits for the
first of them (overlap.py), and a speculator may add draft tokens to a step (seams.py).
"""

import secrets
from collections import Counter, deque
from collections.abc import Callable, Sequence

from nanoinfer.cache.block_allocator import room_after_prompt
from nanoinfer.cache.prefix_cache import PrefixCache
from nanoinfer.engine.allocators import allocator_for
from nanoinfer.engine.config import EngineConfig
from nanoinfer.engine.group import Group
from nanoinfer.engine.images import PromptImage
from nanoinfer.engine.overlap import drop_finished, schedule_ahead
from nanoinfer.engine.request import Request
from nanoinfer.engine.runner import InFlightBatch, Runner
from nanoinfer.engine.scheduler import Plan
from nanoinfer.engine.seams import Recorder, Speculator
from nanoinfer.engine.stats import Stats, take_stats
from nanoinfer.models.model import Model
from nanoinfer.sampling.config import SamplingConfig
from nanoinfer.sampling.noise import noise_key
from nanoinfer.text.tokenizer import Tokenizer


class Engine:
    """The scheduler decides what a step computes, and the runner computes it."""

    def __init__(
        self, model: Model, tokenizer: Tokenizer, config: EngineConfig, runner: Runner | None = None
    ) -> None:
        self.tokenizer, self.config = tokenizer, config
        cache_size = config.num_blocks, config.block_size
        self.runner = runner or Runner(model, tokenizer, model.new_kv_cache(*cache_size))
        self.seed = secrets.randbits(64) if config.seed is None else config.seed
        self.groups: dict[int, Group] = {}  # the unfinished ones, by their numbers
        self.num_arrivals = 0
        self.totals: Counter[str] = Counter()
        # Plugins may set these four.
        self.speculator: Speculator | None = None
        self.recorder: Recorder | None = None
        self.check_params: Callable[..., SamplingConfig] | None = None  # api/ calls it before `add`
        self.make_allocator: Callable[[Engine], PrefixCache] = plain_allocator
        self.restart()

    def step(self) -> list[Group]:
        """Launch a forward pass, take in its tokens, and return the groups that have finished."""
        if not self.groups:
            return []
        # For a trace, the timer notes that a phase has ended. It returns the result as it is.
        timer = self.recorder.start(self) if self.recorder else lambda phase, result: result
        while plan := timer("schedule", self.schedule()):  # once, unless steps overlap
            if self.speculator:
                timer("draft", self.speculator.add_drafts(self, plan))
            logits = timer("forward", self.runner.run(plan, self.scheduler.allocator))
            self.in_flight.append(self.runner.sample(plan, logits))

        oldest = self.in_flight.popleft()
        plan, sampled = oldest.plan, oldest.wait()
        if self.speculator:
            self.speculator.verify_drafts(self, oldest)
        timer("sample", plan)
        moved = timer("update", self.scheduler.update(plan, sampled))
        return self.report(plan, moved)

    def schedule(self) -> Plan | None:
        """Return the plan of the next step, or None if it must wait for a step in flight."""
        if self.in_flight:
            return schedule_ahead(self) if self.runner.is_async else None
        plan = self.scheduler.schedule()
        if not plan.num_tokens:
            raise ValueError("The scheduler planned no tokens. It must always run some request.")
        return plan

    def report(self, plan: Plan, moved: list[Request]) -> list[Group]:
        """Tell the totals and the groups which requests got a token. Return the finished groups."""
        self.count(plan, moved)
        numbers = sorted({request.group_number for request in moved})
        for number in numbers:
            self.groups[number].after_step(self.scheduler)
        if self.in_flight:
            drop_finished(self.in_flight)
        return [self.groups.pop(number) for number in numbers if self.groups[number].finished]

    def count(self, plan: Plan, moved: list[Request]) -> None:
        self.totals["num_steps"] += 1
        self.totals["num_preemptions"] += len(plan.preempted)
        self.totals["num_computed_tokens"] += sum(plan.num_tokens.values())
        for request in moved:
            self.totals["num_generated_tokens"] += request.finish_reason != "error"
            if request.index == 0 and request.num_output_tokens == 1:
                self.totals["num_cached_tokens"] += request.num_cached_tokens

    def add(
        self,
        prompt_ids: list[int],
        params: SamplingConfig,
        images: Sequence[PromptImage] = (),
        group_cls: Callable[..., Group] = Group,
        priority: int = 0,
    ) -> Group:
        """Queue a prompt. It joins the batch as soon as there is room."""
        max_tokens, number = self.max_tokens(prompt_ids, params), self.num_arrivals
        seed = noise_key(self.seed, number) if params.seed in (None, -1) else params.seed
        group = group_cls(number, prompt_ids, params, max_tokens, seed, images, priority)
        request = group.start(self.tokenizer)
        self.num_arrivals += 1
        self.groups[number] = group
        self.scheduler.add(request)
        return group

    def max_tokens(self, prompt_ids: list[int], params: SamplingConfig) -> int:
        """Return the most tokens that this request may get, or raise if it can get none."""
        allocator = self.scheduler.allocator
        room = room_after_prompt(len(prompt_ids), self.config.max_model_len, allocator)
        return min(params.max_tokens or room, room)

    def abort(self, group: Group) -> None:
        """End a group's requests, and free their blocks. A finished group is left as it is."""
        if self.groups.pop(group.number, None):
            for request in group.requests:
                self.scheduler.abort(request)
            drop_finished(self.in_flight)

    def restart(self) -> None:
        """Empty the cache, and begin every unfinished group again. Each gets the same answer."""
        if self.runner.images:
            self.runner.images.clear()
        if self.speculator:
            self.speculator.reset()
        self.in_flight: deque[InFlightBatch] = deque()
        limits = self.config.max_num_seqs, self.config.max_num_batched_tokens
        self.scheduler = self.config.scheduler_cls(self.make_allocator(self), *limits)
        for group in self.groups.values():
            self.scheduler.add(group.start(self.tokenizer))

    def stats(self) -> Stats:
        return take_stats(self.scheduler, self.totals)


def plain_allocator(engine: Engine) -> PrefixCache:
    return allocator_for(engine.runner.kv_cache, engine.config)
