"""A fleet with no model in it. Each replica is a real Scheduler on a real PrefixCache.

Where an engine would run a forward pass, we ask `Costs` how long that would take, and queue an
event for its end. This is a discrete-event simulation: the clock jumps from one event to the next.

    arrive -> begin_step -> end_step -> begin_step -> ...
                               |
                               +-- on a prefill replica: send -> arrive, at a decode replica
"""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count

from nanoinfer.cache.prefix_cache import PrefixCache
from nanoinfer.cluster.router import Router
from nanoinfer.engine.request import Request
from nanoinfer.engine.scheduler import Plan, Scheduler
from nanoinfer.learn.fleet.costs import Costs
from nanoinfer.learn.fleet.workload import Answer, Question
from nanoinfer.plugins.kv_store.transfer import TRANSFER_ID
from nanoinfer.sampling.result import Sample
from nanoinfer.validation import whole_number

BLOCK_SIZE, MAX_NUM_SEQS = 16, 256
PREFILL_BUDGET = 2048  # a prefill replica has no decoding requests to stall
ANY_TOKEN = Sample(0)

Route = Callable[[Sequence[int], dict[int, int]], int]  # as Router.route: (text, loads) -> replica


@dataclass
class Replica:
    scheduler: Scheduler
    only_prefills: bool
    is_stepping: bool = False
    network_free_at: float = 0  # it sends one prompt's blocks at a time

    @property
    def load(self) -> int:
        return len(self.scheduler.waiting) + len(self.scheduler.running)


def simulate(
    questions: Sequence[Question],
    costs: Costs,
    *,
    replicas: int,
    prefill_replicas: int = 0,
    budget: int = 512,
    route: Route | None = None,
) -> list[Answer]:
    """Return each question's timings. `prefill_replicas` are in addition to `replicas`."""
    num_blocks = costs.cache_tokens // BLOCK_SIZE
    check_questions(questions, num_blocks * BLOCK_SIZE, "a cache")

    def new_replica(budget: int, only_prefills: bool) -> Replica:
        allocator = PrefixCache(num_blocks, BLOCK_SIZE)
        return Replica(Scheduler(allocator, MAX_NUM_SEQS, budget), only_prefills)

    whole_number("budget", budget, 1)
    pool = [new_replica(budget, False) for _ in range(whole_number("replicas", replicas, 1))]
    for _ in range(whole_number("prefill_replicas", prefill_replicas, 0)):
        pool.append(new_replica(PREFILL_BUDGET, True))
    return Fleet(pool, costs, route or Router(piece=BLOCK_SIZE).route).run(questions)


def check_questions(questions: Sequence[Question], cache_tokens: int, cache_name: str) -> None:
    """Refuse a question that could never finish."""
    for _, token_ids, max_tokens in questions:
        if not (token_ids and 0 < max_tokens <= cache_tokens - len(token_ids)):
            raise ValueError(
                f"A question has {len(token_ids)} tokens and asks for {max_tokens}. Both must be "
                f"at least 1, and fit together in {cache_name} of {cache_tokens}."
            )


class Fleet:
    """The replicas, the simulated clock, and the events that are still to come."""

    def __init__(self, replicas: list[Replica], costs: Costs, route: Route) -> None:
        self.replicas, self.costs, self.route = replicas, costs, route
        self.now = 0.0
        self.events: list[tuple[float, int, Callable[[], None]]] = []  # a heap, by time
        self.serial_numbers = count()  # of two events at one time, the older comes first
        self.answer_of: dict[Request, Answer] = {}

    def run(self, questions: Sequence[Question]) -> list[Answer]:
        answers = [Answer(question) for question in questions]
        disaggregated = any(replica.only_prefills for replica in self.replicas)
        for answer in answers:
            self.at(answer.question.time, partial(self.arrive, answer, to_prefill=disaggregated))
        while self.events:
            self.now, _, action = heapq.heappop(self.events)
            action()
        return answers

    def at(self, time: float, action: Callable[[], None]) -> None:
        heapq.heappush(self.events, (time, next(self.serial_numbers), action))

    def arrive(self, answer: Answer, to_prefill: bool, num_received: int = 0) -> None:
        """Queue a question on the replica that the router picks, among those of one kind.

        A prefill replica has sent the blocks of the prompt's first `num_received` tokens.
        """
        _, prompt, max_tokens = answer.question
        loads = {i: r.load for i, r in enumerate(self.replicas) if r.only_prefills == to_prefill}
        answer.replica = self.route(prompt, loads)
        if answer.replica not in loads:
            raise ValueError(
                f"The route returned {answer.replica!r}, but it must return one of the replicas "
                f"whose loads it is given: {list(loads)}."
            )
        replica = self.replicas[answer.replica]
        if num_received:
            receive(replica.scheduler.allocator, prompt[:num_received])
        request = Request(
            str(next(self.serial_numbers)), list(prompt), 1 if to_prefill else max_tokens
        )
        self.answer_of[request] = answer
        replica.scheduler.add(request)
        if not replica.is_stepping:
            replica.is_stepping = True
            self.at(self.now, partial(self.begin_step, replica))

    def begin_step(self, replica: Replica) -> None:
        replica.is_stepping = replica.load > 0
        if replica.is_stepping:
            plan = replica.scheduler.schedule()
            chunks = [(request.num_computed, n) for request, n in plan.num_tokens.items()]
            end = self.now + self.costs.step_seconds(chunks)
            self.at(end, partial(self.end_step, replica, plan))

    def end_step(self, replica: Replica, plan: Plan) -> None:
        fully_computed = [r for r, n in plan.num_tokens.items() if n == r.num_uncomputed]
        for request in replica.scheduler.update(plan, dict.fromkeys(fully_computed, ANY_TOKEN)):
            answer = self.answer_of[request]
            if answer.num_cached_tokens is None:
                answer.num_cached_tokens = request.num_cached_tokens
            if replica.only_prefills:
                self.send(replica, answer)
            else:
                answer.token_times.append(self.now)
        self.begin_step(replica)

    def send(self, replica: Replica, answer: Answer) -> None:
        """As in cluster/replica.py, send every full block before the prompt's last token."""
        num_tokens = (len(answer.question.token_ids) - 1) // BLOCK_SIZE * BLOCK_SIZE
        start = max(self.now, replica.network_free_at)
        replica.network_free_at = start + self.costs.transfer_seconds(num_tokens)
        self.at(replica.network_free_at, partial(self.arrive, answer, False, num_tokens))


def receive(allocator: PrefixCache, token_ids: Sequence[int]) -> None:
    """Put these tokens' blocks in the prefix cache, as `import_blocks` does, but copy no bytes."""
    here = allocator.match(token_ids)
    if allocator.can_start(here, len(token_ids) + 1):
        allocator.start(TRANSFER_ID, here, len(token_ids))
        allocator.commit(TRANSFER_ID, token_ids, len(here) * BLOCK_SIZE, len(token_ids))
        allocator.free(TRANSFER_ID)
