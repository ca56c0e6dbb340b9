"""The engine for many requests: add them at any time, and call `step` until they are finished.

Request -> schedule -> forward -> sample -> update -> text
              ^                               |
              +-------------------------------+
"""

import secrets
from collections import Counter
from collections.abc import Callable, Sequence

from nanoinfer.cache.block_allocator import room_after_prompt
from nanoinfer.cache.prefix_cache import PrefixCache
from nanoinfer.engine.config import EngineConfig
from nanoinfer.engine.group import Group, group_number
from nanoinfer.engine.images import PromptImage
from nanoinfer.engine.recorder import Recorder
from nanoinfer.engine.request import Request
from nanoinfer.engine.runner import Runner
from nanoinfer.engine.scheduler import Plan, Scheduler
from nanoinfer.engine.stats import Stats, count_step, take_stats
from nanoinfer.models.model import Model
from nanoinfer.sampling.noise import noise_key
from nanoinfer.sampling.params import SamplingParams
from nanoinfer.sampling.processors import check_params
from nanoinfer.text.tokenizer import Tokenizer


class Engine:
    """The scheduler decides what a step computes, and the runner computes it."""

    def __init__(self, model: Model, tokenizer: Tokenizer, config: EngineConfig) -> None:
        self.tokenizer, self.config = tokenizer, config
        self.runner = self.make_runner(model, config)
        self.recorder = Recorder(model, config)
        self.seed = secrets.randbits(64) if config.seed is None else config.seed
        self.groups: dict[int, Group] = {}  # the unfinished ones
        self.num_arrivals = 0
        self.totals: Counter[str] = Counter()
        self.make_allocator: Callable[[Engine], PrefixCache] = plain_allocator
        self.restart()

    def make_runner(self, model: Model, config: EngineConfig) -> Runner:
        kv_cache = model.new_kv_cache(config.num_blocks, config.block_size)
        return Runner(model, self.tokenizer, kv_cache)

    def step(self) -> list[Group]:
        """Run one forward pass, and return the groups that it finished."""
        if not self.groups:
            return []
        lap = self.recorder.start(self.totals["num_steps"], self.scheduler)  # for observers
        plan = lap("schedule", self.scheduler.schedule())
        logits = lap("forward", self.runner.run(plan, self.scheduler.allocator))
        sampled = lap("sample", self.runner.sample(plan, logits))
        moved = lap("update", self.scheduler.update(plan, sampled))
        return self.report(plan, moved)

    def report(self, plan: Plan, moved: list[Request]) -> list[Group]:
        """Tell the totals and the groups who has got a token. Return the groups that are done."""
        count_step(self.totals, plan, moved)
        numbers = sorted({group_number(request) for request in moved})
        for number in numbers:
            self.groups[number].advance(self.scheduler)
        return [self.groups.pop(number) for number in numbers if self.groups[number].finished]

    def check(self, prompt_ids: list[int], params: SamplingParams) -> int:
        """Return the most tokens that this request may get, or raise if it can get none."""
        check_params(params, self.tokenizer)
        allocator = self.scheduler.allocator
        room = room_after_prompt(len(prompt_ids), self.config.max_model_len, allocator)
        return min(params.max_tokens or room, room)

    def add(
        self,
        prompt_ids: list[int],
        params: SamplingParams,
        images: Sequence[PromptImage] = (),
        kind: Callable[..., Group] = Group,
    ) -> Group:
        """Queue a prompt. It joins the batch as soon as there is room."""
        max_tokens, number = self.check(prompt_ids, params), self.num_arrivals
        seed = noise_key(self.seed, number) if params.seed in (None, -1) else params.seed
        self.num_arrivals += 1
        group = self.groups[number] = kind(number, prompt_ids, params, max_tokens, seed, images)
        self.scheduler.add(group.start(self.tokenizer))
        return group

    def abort(self, group: Group) -> None:
        """End a group's requests, and free their blocks. A finished group is left as it is."""
        if self.groups.pop(group.number, None):
            for request in group.requests:
                self.scheduler.abort(request)

    def restart(self) -> None:
        """Empty the cache, and begin every unfinished group again. Each gets the same answer."""
        config = self.config
        if self.runner.images:
            self.runner.images.clear()
        allocator = self.make_allocator(self)
        self.scheduler = Scheduler(allocator, config.max_num_seqs, config.max_num_batched_tokens)
        for group in self.groups.values():
            self.scheduler.add(group.start(self.tokenizer))

    def stats(self) -> Stats:
        return take_stats(self.scheduler, self.totals)


def plain_allocator(engine: Engine) -> PrefixCache:
    config = engine.config
    return PrefixCache(config.num_blocks, config.block_size, config.enable_prefix_caching)
