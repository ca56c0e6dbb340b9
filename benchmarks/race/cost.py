"""The work that no engine can avoid, to compare with the machine's two limits."""

from typing import NamedTuple

from benchmarks.race.workloads import Request, find_leaders, uncached_positions


class Sizes(NamedTuple):
    layer_weights: int  # numbers in the layers' matrices
    head_weights: int
    attention_width: int  # numbers in a token's queries, over all layers
    weight_bytes: int  # what a step reads: not the positions, nor experts that it can avoid
    cache_bytes: int  # of one token's keys and values


def cost_per_token(phase: str, requests: list[Request], sizes: Sizes) -> dict[str, float]:
    """Return the operations and the bytes read, for each token that the phase's rate counts."""
    if phase == "turns":
        return cost_of_turns(requests, sizes)
    prefilled, decoded, leaders = [], [], find_leaders(requests)  # the positions that are computed
    for index, (prompt, new_tokens) in enumerate(requests):
        if phase != "decode":
            prefilled += range(leaders[index][1] if index in leaders else 0, len(prompt))
        if phase != "prefill":
            decoded += range(len(prompt), len(prompt) + new_tokens - 1)

    positions = prefilled + decoded
    sampled = len(decoded) + (len(requests) if prefilled else 0)
    steps = bool(prefilled) + (max(n for _, n in requests) - 1 if decoded else 0)
    cached = len(prefilled) + sum(position + 1 for position in decoded)
    bytes_read = steps * sizes.weight_bytes + cached * sizes.cache_bytes
    counted = len(prefilled) if phase == "prefill" else sampled
    work = operations(positions, sampled, sizes)
    return {"operations": work / counted, "bytes": bytes_read / counted}


def cost_of_turns(requests: list[Request], sizes: Sizes) -> dict[str, float]:
    """Each turn is a step of its own, which reads the weights and its whole conversation."""
    positions, attended = uncached_positions(requests), sum(len(prompt) for prompt, _ in requests)
    work = operations(positions, len(requests), sizes)
    bytes_read = len(requests) * sizes.weight_bytes + attended * sizes.cache_bytes
    return {"operations": work / len(positions), "bytes": bytes_read / len(positions)}


def operations(positions: list[int], sampled: int, sizes: Sizes) -> int:
    multiply_adds = (
        len(positions) * sizes.layer_weights
        + sampled * sizes.head_weights
        + sum(2 * (position + 1) for position in positions) * sizes.attention_width
    )
    return 2 * multiply_adds
