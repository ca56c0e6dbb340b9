"""The two sweeps: more and more requests, and longer and longer ones."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from nanoinfer.api.llm import LLM
from nanoinfer.api.outputs import RequestOutput
from nanoinfer.batch import Chunk, build_batch
from nanoinfer.bench.measure import Figures, dummy_prompts, measure
from nanoinfer.kernels.backend import Backend
from nanoinfer.models.model import Model
from nanoinfer.models.prefix_lm import reads_both_ways
from nanoinfer.sampling.params import SamplingParams

SAMPLING = SamplingParams(top_p=0.9, ignore_eos=True, seed=0)
SHORTEST_PROMPT, OUTPUT_TOKENS = 16, 16  # in the length sweep


def reset_and_warm_up(llm: LLM) -> None:
    """Give a sweep an unwritten cache, and run the first steps, which also start the threads.

    A block stays in memory once it is written, and would count towards every later peak. For the
    same reason, a sweep goes from small to large. On a GPU the cache is not in that figure.
    """
    runner, config = llm.engine.runner, llm.engine.config
    if runner.model.backend.device.type == "cpu":
        runner.kv_cache = runner.model.new_kv_cache(config.num_blocks, config.block_size)
        llm.reset_prefix_cache()
    prompts = dummy_prompts(llm, 2, min(32, config.longest_text // 2), random.Random(0))
    llm.generate(prompts, [replace(SAMPLING, max_tokens=n) for n in (2, 4)], use_tqdm=False)


def sweep_batch_sizes(
    llm: LLM, sizes: Sequence[int], input_len: int, output_len: int
) -> Iterator[Figures]:
    reset_and_warm_up(llm)
    for size in sorted(sizes):
        prompts = dummy_prompts(llm, size, input_len, random.Random(size))
        yield measure(llm, prompts, replace(SAMPLING, max_tokens=output_len))[0]


def doubling_lengths(llm: LLM) -> list[int]:
    """Return prompt lengths up to the one whose output ends exactly at the limit."""
    last = max(1, llm.engine.config.longest_text - OUTPUT_TOKENS)
    doubled = (SHORTEST_PROMPT * 2**power for power in range(last.bit_length()))
    return [*(length for length in doubled if length < last), last]


def sweep_lengths(llm: LLM, lengths: Sequence[int]) -> Iterator[tuple[Figures, RequestOutput]]:
    params = replace(SAMPLING, max_tokens=OUTPUT_TOKENS, logprobs=0)
    reset_and_warm_up(llm)
    for length in sorted(lengths):
        prompts = dummy_prompts(llm, 1, length, random.Random(length))
        figures, [output] = measure(llm, prompts, params)
        yield figures, output


def logprob_error(reference: Model, output: RequestOutput) -> float:
    """Score an answer again, in one pass and one block, and return the largest disagreement."""
    answer = output.outputs[0]
    text = output.prompt_token_ids + answer.token_ids[:-1]
    kv_cache, count = reference.new_kv_cache(1, len(text)), len(answer.token_ids)
    chunks = [Chunk(text, 0, [0], count)]
    if reads_both_ways(reference) and count > 1:  # its prompt must be a chunk of its own
        start = len(output.prompt_token_ids)
        chunks = [Chunk(text[:start], 0, [0]), Chunk(text[start:], start, [0], count - 1)]
    logits = [reference.run(build_batch([chunk], len(text)), kv_cache) for chunk in chunks]
    expected = torch.cat(logits).log_softmax(dim=-1)
    positions = zip(expected, answer.logprobs or [], answer.token_ids, strict=True)
    errors = [row[token] - logprobs[token].logprob for row, logprobs, token in positions]
    return float(torch.stack(errors).abs().max())


def tolerance(backend: Backend) -> float:
    """Return the error allowed. A 16-bit cache sometimes rounds a key unlike the reference.

    With quantised weights, the same happens to the inputs of every product, which have only 8 bits.
    """
    if backend.quantization or backend.kv_cache_dtype == "int8":
        return 1.0
    return 1e-3 if backend.dtype == torch.float32 else 0.1
