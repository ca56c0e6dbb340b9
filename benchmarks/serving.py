"""What serving costs: the same requests through the server and through LLM, in one run.

    python benchmarks/serving.py [--rounds 3]

32 clients stream 128 tokens each from GPT-2, after prompts of 128. They run on the server's own
cores, so their work counts against it. The figures are medians over the rounds.
"""

import argparse
import asyncio
import json
import random
import time
from statistics import median

from local_server import local_server

from nanoinfer import LLM, SamplingParams
from nanoinfer.bench.machine import describe_machine

CLIENTS, TOKENS, IDS = 32, 128, range(50_000)
SETTINGS = {"max_tokens": TOKENS, "ignore_eos": True, "top_k": 50}


async def stream(port: int, prompt: list[int]) -> None:
    body = {"prompt": prompt, "stream": True, "stream_options": {"include_usage": True}, **SETTINGS}
    content = json.dumps(body)
    head = "POST /v1/completions HTTP/1.0\r\nContent-Type: application/json\r\nContent-Length:"
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(f"{head} {len(content)}\r\n\r\n{content}".encode())
    chunks = [json.loads(line[5:]) async for line in reader if line.startswith(b"data: {")]
    writer.close()
    assert chunks[-1]["usage"]["completion_tokens"] == TOKENS


async def served(port: int, prompts: list[list[int]]) -> None:
    await asyncio.gather(*(stream(port, prompt) for prompt in prompts))


def rates(llm: LLM, port: int, prompts: list[list[int]]) -> tuple[float, float]:
    """Return tokens a second, offline and served."""
    start = time.perf_counter()
    llm.generate([{"prompt_token_ids": p} for p in prompts], SamplingParams(**SETTINGS), False)
    middle = time.perf_counter()
    asyncio.run(served(port, prompts))
    tokens = len(prompts) * TOKENS
    return tokens / (middle - start), tokens / (time.perf_counter() - middle)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds, draw = parser.parse_args().rounds, random.Random(0).choices
    with local_server("--disable-log-stats") as (_, port):
        llm = LLM()
        rates(llm, port, [draw(IDS, k=16)])
        loads = ([draw(IDS, k=128) for _ in range(CLIENTS)] for _ in range(rounds))
        results = [rates(llm, port, prompts) for prompts in loads]
    print(describe_machine())
    print(f"{median(offline for offline, _ in results):8.1f}  tokens/s offline")
    print(f"{median(online for _, online in results):8.1f}  tokens/s served")
    print(f"{100 * median(online / offline for offline, online in results):8.1f}  % of offline")


if __name__ == "__main__":
    main()
