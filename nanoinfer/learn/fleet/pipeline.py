"""One split model in the simulator. A pipeline has several micro-batches in flight.

    stage 0   a b c a b c
    stage 1     a b c a b c          a, b and c are micro-batches. Each has its own scheduler,
    stage 2       a b c a b c        and starts its next step when its last has left the pipeline.

Tensor and expert parallelism are a pipeline with one stage.
"""

from collections.abc import Sequence
from functools import partial

from nanoinfer.cache.prefix_cache import PrefixCache
from nanoinfer.engine.scheduler import Scheduler
from nanoinfer.learn.fleet.simulator import (
    BLOCK_SIZE,
    MAX_NUM_SEQS,
    Fleet,
    Replica,
    check_questions,
)
from nanoinfer.learn.fleet.splits import Split
from nanoinfer.learn.fleet.workload import Answer, Question
from nanoinfer.validation import whole_number

BUDGET = 8192  # tokens, in all the steps that are in flight


class Pipeline:
    """Stages that each work on one step at a time, in the order in which the steps entered."""

    def __init__(self, stages: int) -> None:
        self.free_at = [0.0] * stages

    def enter(self, now: float, seconds: float) -> list[float]:
        """Queue a step that takes `seconds` in each stage. Return when it leaves each of them."""
        for stage, free_at in enumerate(self.free_at):
            now = self.free_at[stage] = max(now, free_at) + seconds
        return list(self.free_at)


class SplitFleet(Fleet):
    """A fleet whose replicas are the micro-batches of one model, and share its GPUs."""

    def __init__(self, micro_batches: list[Replica], split: Split) -> None:
        super().__init__(micro_batches, split, lambda _, loads: min(loads, key=loads.__getitem__))
        self.stages, self.pipeline = split.stages, Pipeline(split.stages)

    def begin_step(self, replica: Replica) -> None:
        replica.is_stepping = replica.load > 0
        if replica.is_stepping:
            plan = replica.scheduler.schedule()
            chunks = [(request.num_computed, n) for request, n in plan.num_tokens.items()]
            *_, end = self.pipeline.enter(self.now, self.costs.step_seconds(chunks) / self.stages)
            self.at(end, partial(self.end_step, replica, plan))


def simulate_split(
    questions: Sequence[Question], split: Split, micro_batches: int | None = None
) -> list[Answer]:
    """Return each question's timings. By default, there is one micro-batch for each stage.

    The micro-batches have equal parts of the cache, of the token budget, and of the limit on
    running requests.
    """
    count = split.stages if micro_batches is None else micro_batches
    count = whole_number("micro_batches", count, 1, MAX_NUM_SEQS)
    num_blocks, running = split.cache_tokens // BLOCK_SIZE // count, MAX_NUM_SEQS // count
    check_questions(questions, num_blocks * BLOCK_SIZE, "a micro-batch's cache")
    longest = max((len(q.token_ids) + q.max_tokens for q in questions), default=0)
    # Blocks that no request could ever use would only make the simulation slow to start.
    num_blocks = min(num_blocks, max(len(questions), 1) * (longest // BLOCK_SIZE + 2))
    caches = [PrefixCache(num_blocks, BLOCK_SIZE) for _ in range(count)]
    pool = [Replica(Scheduler(cache, running, BUDGET // count), False) for cache in caches]
    return SplitFleet(pool, split).run(questions)


def all_at_once(count: int, prompt_tokens: int, max_tokens: int) -> list[Question]:
    """Return questions that have no prefix in common, and that all arrive at time 0."""
    return [Question(0, [number] * prompt_tokens, max_tokens) for number in range(count)]


def tokens_a_second(answers: Sequence[Answer]) -> float:
    """Return the output tokens, over the time from the first arrival to the last token."""
    start = min(answer.question.time for answer in answers)
    end = max(answer.token_times[-1] for answer in answers)
    return sum(len(answer.token_times) for answer in answers) / (end - start)
