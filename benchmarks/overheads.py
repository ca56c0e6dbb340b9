"""What the race leaves out: the engine's own costs in time and in memory.

    python benchmarks/overheads.py [--rounds 3] [--only scaling step python prefix memory]

The figures are medians over the rounds, and of GPT-2 in float32 unless they say otherwise.
"""

import argparse
import random
import subprocess
import sys
import time
from dataclasses import replace
from functools import cache
from statistics import median
from typing import Any
from unittest.mock import patch

import psutil

from nanoinfer import LLM, InferenceEngine, SamplingParams, Trace
from nanoinfer.bench.machine import describe_machine

PARAMS = SamplingParams(top_k=50, ignore_eos=True)
BATCHES_AND_CONTEXTS = [(1, 16), (8, 16), (32, 16), (1, 4096)]
Figures = dict[str, float]


def random_prompt(length: int, generator: random.Random) -> list[int]:
    return generator.choices(range(50_000), k=length)


def seconds_for(llm: LLM, prompts: list[list[int]], lengths: list[int], **sampling: Any) -> float:
    params = [replace(PARAMS, max_tokens=length, **sampling) for length in lengths]
    start = time.perf_counter()
    outputs = llm.generate([{"prompt_token_ids": p} for p in prompts], params, use_tqdm=False)
    seconds = time.perf_counter() - start
    assert [len(output.outputs[0].token_ids) for output in outputs] == lengths
    return seconds


def step(llm: LLM, generator: random.Random) -> Figures:
    """The part of a decode step that is spent on scheduling, top-p sampling and detokenizing"""
    figures = {}
    for size in 1, 32:
        with llm.observe(Trace()) as trace:
            prompts = [random_prompt(16, generator) for _ in range(size)]
            seconds_for(llm, prompts, [48] * size, top_k=0, top_p=0.9)
        steps = [step for step in trace.steps if all(work.kind == "decode" for work in step.batch)]
        outside = sum(p.seconds for step in steps for p in step.phases if p.name != "forward")
        figures[f"% at batch {size}"] = 100 * outside / sum(step.seconds for step in steps)

    tokenizer, prompt = llm.get_tokenizer(), "It was the best of times, it was the worst. " * 10
    start = time.perf_counter()
    for _ in range(100):
        ids = tokenizer.encode(prompt)
    tokenizing = (time.perf_counter() - start) / 100
    llm.reset_prefix_cache()
    figures["tokenizing, as % of the prefill"] = 100 * tokenizing / seconds_for(llm, [ids], [1])
    return figures


def python(_: LLM, generator: random.Random) -> Figures:
    """Microseconds of a greedy decode step outside the C calls, on SmolLM2-135M in int8"""
    llm, steps, figures = smollm2(), 64, {}
    for size, context in BATCHES_AND_CONTEXTS:
        prompts = [generator.choices(range(40_000), k=context) for _ in range(size)]
        times = nanoseconds_outside_c(llm, prompts, steps)[-steps // 2 :]  # none has a prefill
        figures[f"batch {size}, context {context}"] = median(times) / 1000
    return figures


@cache
def smollm2() -> LLM:
    return LLM("HuggingFaceTB/SmolLM2-135M-Instruct", quantization="int8", kernels="cpu")


def nanoseconds_outside_c(llm: LLM, prompts: list[list[int]], length: int) -> list[int]:
    """Return the CPU time that this thread spends in each step, less that in its launches."""
    library, loop = llm.engine.runner.model.backend.kernels.launcher.library, llm._engine_loop
    launch, step, launches, times = library.launch, loop.step, [], []

    def timed_launch(*arguments: object) -> None:
        start = time.thread_time_ns()
        launch(*arguments)
        launches.append(time.thread_time_ns() - start)

    def timed_step() -> None:
        launches.clear()
        start = time.thread_time_ns()
        step()
        times.append(time.thread_time_ns() - start - sum(launches))

    with patch.object(loop, "step", timed_step), patch.object(library, "launch", timed_launch):
        seconds_for(llm, prompts, [length] * len(prompts), temperature=0)
    return times


def prefix(llm: LLM, generator: random.Random) -> Figures:
    """Time to the first token, for a prefix of 512 tokens and 16 new ones"""
    shared = random_prompt(512, generator)
    cold, *warm = (seconds_for(llm, [shared + random_prompt(16, generator)], [1]) for _ in range(4))
    return {
        "cold, ms": 1000 * cold,
        "cached, ms": 1000 * median(warm),
        "ratio": cold / median(warm),
    }


def scaling(llm: LLM, generator: random.Random) -> Figures:
    """generate_iter on 200 prompts and on 2,000, of 8 tokens in and 2 out"""
    figures, process = {}, psutil.Process()
    for count in 200, 2000:
        prompts = ({"prompt_token_ids": random_prompt(8, generator)} for _ in range(count))
        start = time.perf_counter()
        results = llm.generate_iter(prompts, replace(PARAMS, max_tokens=2))
        figures[f"{count}: peak memory, MB"] = max(process.memory_info().rss for _ in results) / 1e6
        figures[f"{count}: seconds"] = time.perf_counter() - start
    return figures | {"ratio of times": figures["2000: seconds"] / figures["200: seconds"]}


def memory(llm: LLM, generator: random.Random) -> Figures:
    """One request of 128 tokens in and 128 out. Allowed: torch, 1.3 x the weights, and the cache"""
    figures, torch_alone = {}, peak_memory("import torch")
    for dtype in "float32", "bfloat16", "float16":
        make = f"InferenceEngine(16, 16, 128, dtype={dtype!r})"
        peak = peak_memory(f"from nanoinfer import InferenceEngine\n{make}.generate(' a' * 128)")
        engine = InferenceEngine(16, 16, dtype=dtype)
        weights = sum(weight.nbytes for weight in engine.model.parameters())
        allowed = torch_alone + 1.3 * weights + 16 * engine.kv_cache.bytes_per_block
        figures |= {f"{dtype}: peak, MB": peak / 1e6, f"{dtype}: allowed, MB": allowed / 1e6}
    return figures


def peak_memory(code: str) -> int:
    """Return the most bytes that a fresh Python held while it ran `code`. Needs Linux."""
    report = "print(open('/proc/self/status').read().partition('VmHWM:')[2].split()[0])"
    return 1024 * int(subprocess.check_output([sys.executable, "-c", f"{code}\n{report}"]))


# Scaling is first, while there is nothing in memory that a small growth could hide in.
MEASURES = [scaling, step, python, prefix, *([memory] if sys.platform == "linux" else [])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=[measure.__name__ for measure in MEASURES])
    arguments = parser.parse_args()
    llm, generator = LLM(dtype="float32", kernels="cpu"), random.Random(0)
    seconds_for(llm, [random_prompt(16, generator) for _ in range(4)], [4] * 4)  # a warm-up

    print(describe_machine())
    for measure in MEASURES:
        if not arguments.only or measure.__name__ in arguments.only:
            rounds = [measure(llm, generator) for _ in range(arguments.rounds)]
            print(f"\n{measure.__doc__}")
            for name in rounds[0]:
                print(f"{median(figures[name] for figures in rounds):10.2f}  {name}", flush=True)


if __name__ == "__main__":
    main()
