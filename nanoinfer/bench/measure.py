"""Running a workload once, and computing its figures from the trace."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from nanoinfer.api.llm import LLM
from nanoinfer.api.outputs import RequestOutput
from nanoinfer.api.prompts import TokensPrompt
from nanoinfer.plugins.tracing.trace import Trace
from nanoinfer.sampling.params import SamplingParams

PHASES_OUTSIDE_MODEL = {"schedule", "sample", "update"}


@dataclass
class Figures:
    """One run. Times are in seconds, and count from when all of its requests arrived."""

    requests: int
    input_len: int
    output_len: int
    tokens_per_second: float  # output tokens, over the whole run, prefill included
    first_token: float  # the median over the requests
    between_tokens: float | None  # the median gap between two tokens of a request
    between_tokens_p99: float | None
    outside_model: float  # the share of the time spent on scheduling, sampling and text
    peak_memory: int  # bytes, of the whole process
    peak_blocks: int
    logprob_error: float | None = None  # the largest, against the reference kernels


def dummy_prompts(
    llm: LLM, count: int, length: int, generator: random.Random
) -> list[TokensPrompt]:
    """Return prompts of random ids. They share no prefix, and cost as much as any other text."""
    ids = range(llm.get_tokenizer().vocab_size)
    return [{"prompt_token_ids": generator.choices(ids, k=length)} for _ in range(count)]


def measure(
    llm: LLM, prompts: Sequence[TokensPrompt], params: SamplingParams
) -> tuple[Figures, list[RequestOutput]]:
    """Send all of the prompts at once, and return the run's figures and its outputs."""
    llm.reset_prefix_cache()
    with llm.observe(Trace()) as trace:
        outputs = llm.generate(prompts, params, use_tqdm=False)

    clock, token_times = 0.0, defaultdict[str, list[float]](list)
    for step in trace.steps:  # adding up the steps leaves out the time spent on tracing them
        clock += step.seconds
        for request_id, token_ids in step.new_token_ids.items():
            token_times[request_id] += [clock] * len(token_ids)
    if not token_times:
        raise ValueError(f"No request got a token. {outputs[0].error}")
    gaps = [later - earlier for times in token_times.values() for earlier, later in pairwise(times)]
    phases = [phase for step in trace.steps for phase in step.phases]
    outside_model = sum(phase.seconds for phase in phases if phase.name in PHASES_OUTSIDE_MODEL)
    figures = Figures(
        requests=len(prompts),
        input_len=len(outputs[0].prompt_token_ids),
        output_len=len(outputs[0].outputs[0].token_ids),
        tokens_per_second=sum(map(len, token_times.values())) / clock,
        first_token=float(np.median([times[0] for times in token_times.values()])),
        between_tokens=float(np.median(gaps)) if gaps else None,
        between_tokens_p99=float(np.percentile(gaps, 99)) if gaps else None,
        outside_model=outside_model / clock,
        peak_memory=max(phase.memory for phase in phases),
        peak_blocks=max(len(set().union(*step.block_tables.values())) for step in trace.steps),
    )
    return figures, outputs
