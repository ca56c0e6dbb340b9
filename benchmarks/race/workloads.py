"""What the engines are asked to do, and how a run becomes a rate.

    start                 first token                          end
      |------ prefill -------|------------- decode -------------|
      |----------------------- whole ---------------------------|

Prompts are random ids, the same for every engine, and new in every round. In the agent load they
are turns of conversations, sent one at a time, and the times to their first tokens are added up:

    system prompt | message | answer | message | answer | message
    shared by all |   the conversation's own, longer in each turn
"""

import random
from collections.abc import Callable
from operator import eq
from typing import NamedTuple

ORDINARY_IDS = range(1000, 49_000)  # in every vocabulary, and none of them special
ANSWERED = -1  # stands in a prompt for a token of an earlier answer, which is each engine's own


class Request(NamedTuple):
    prompt: list[int]
    new_tokens: int


class Run(NamedTuple):
    first_token: float  # seconds until any request had one
    seconds: float
    outputs: list[list[int]]


Reply = Callable[[int, Request], Run]  # answers one turn of the conversation with that number


class Workload(NamedTuple):
    lengths: list[tuple[int, int]]  # of each request: prompt tokens of its own, and new tokens
    phases: list[str]  # which are timed. Each is a cell of the race.
    prefixes: int = 1  # the requests take turns to start with one of these
    prefix_length: int = 0
    conversations: int = 0  # if there are any, the requests take turns to continue one of them


MIXED_LENGTHS = [(4 + 7 * i % 25, 4 + 11 * i % 29) for i in range(24)]  # 4 to 28, and 4 to 32
AGENT_LENGTHS = [(40 + 23 * i % 61, 8) for i in range(4 * 3)]  # messages of 40 to 94
WORKLOADS = {
    "decode-1": Workload([(16, 1 + 48)], ["decode"]),
    "decode-8": Workload([(16, 1 + 12)] * 8, ["decode"]),
    "decode-32": Workload([(16, 1 + 8)] * 32, ["decode"]),
    "prefill": Workload([(256, 1)], ["prefill"]),
    "long-prefill": Workload([(896, 1)], ["prefill"]),
    "long-decode": Workload([(896, 1 + 32)], ["decode"]),
    "mixed": Workload(MIXED_LENGTHS, ["whole"], prefixes=3, prefix_length=96),
    "agent": Workload(AGENT_LENGTHS, ["turns"], prefix_length=650, conversations=4),
    "4096": Workload([(4096, 1 + 32)], ["prefill", "decode"]),
}
WARM_UP = Workload([(16, 3)] * 2, ["whole"])
FIRST_TOKEN = Workload([(16, 1)], ["prefill"])


class StoppedEarly(ValueError):
    reason = "it made fewer tokens than it was asked for"


def cells_of(workload: str) -> dict[str, str]:
    """Map the name of each cell that a workload gives to its phase."""
    phases = WORKLOADS[workload].phases
    return {f"{phase}-{workload}" if len(phases) > 1 else workload: phase for phase in phases}


def draw_requests(workload: Workload, seed: object) -> list[Request]:
    draw, requests = random.Random(str(seed)).choices, []
    prefixes = [draw(ORDINARY_IDS, k=workload.prefix_length) for _ in range(workload.prefixes)]
    for index, (own, new_tokens) in enumerate(workload.lengths):
        start = prefixes[index % len(prefixes)]
        if 0 < workload.conversations <= index:
            last_turn = requests[index - workload.conversations]
            start = last_turn.prompt + [ANSWERED] * last_turn.new_tokens
        requests.append(Request(start + draw(ORDINARY_IDS, k=own), new_tokens))
    return requests


def converse(reply: Reply, requests: list[Request], conversations: int) -> Run:
    """Send the turns one at a time, each after the engine's own earlier answers. Add the times."""
    histories, runs = [[] for _ in range(conversations)], []
    for index, (prompt, new_tokens) in enumerate(requests):
        history = histories[index % conversations]
        history += prompt[len(history) :]
        runs.append(reply(index % conversations, Request(list(history), new_tokens)))
        history += runs[-1].outputs[0]
    first_tokens, seconds, outputs = zip(*runs, strict=True)
    return Run(sum(first_tokens), sum(seconds), [output for [output] in outputs])


def reusable(cached: list[int], prompt: list[int]) -> int:
    """Return how many of a prompt's tokens are in that cache. The last is always computed."""
    return [*map(eq, cached, prompt[:-1]), False].index(False)


def best_match(cached: dict[int, list[int]], prompt: list[int]) -> tuple[int | None, int]:
    """Return the conversation whose cache holds the most of a prompt, and how many tokens."""
    best = max(cached, key=lambda number: reusable(cached[number], prompt), default=None)
    return best, 0 if best is None else reusable(cached[best], prompt)


def uncached_positions(requests: list[Request]) -> list[int]:
    """Return the positions of the turns' prompts that even a perfect prefix cache must compute."""
    cached, positions = {}, []
    for index, (prompt, new_tokens) in enumerate(requests):
        positions += range(best_match(cached, prompt)[1], len(prompt))
        cached[index] = prompt + [ANSWERED] * (new_tokens - 1)  # the last is never fed back
    return positions


def find_leaders(requests: list[Request]) -> dict[int, tuple[int, int]]:
    """Map each request that starts as an earlier one does to (the first such, tokens shared)."""
    leaders, first_with = {}, {}
    for index, (prompt, _) in enumerate(requests):
        leader = first_with.setdefault(tuple(prompt[:8]), index)
        if leader != index:
            leaders[index] = leader, reusable(requests[leader].prompt, prompt)
    return leaders


def check_lengths(requests: list[Request], run: Run) -> None:
    wanted, made = [request.new_tokens for request in requests], list(map(len, run.outputs))
    if made != wanted:
        raise StoppedEarly(f"The engine was asked for {wanted} tokens, and made {made}.")


def tokens_per_second(phase: str, requests: list[Request], run: Run) -> float:
    """Return the rate of one phase: of prompt tokens for a prefill or turns, else of new ones."""
    check_lengths(requests, run)
    made = list(map(len, run.outputs))
    if phase == "prefill":
        return sum(len(request.prompt) for request in requests) / run.first_token
    if phase == "turns":
        return len(uncached_positions(requests)) / run.first_token
    if phase == "decode":  # a request's first token comes from its prefill
        return (sum(made) - len(made)) / (run.seconds - run.first_token)
    return sum(made) / run.seconds
