"""What a JSON schema costs: the same requests with one and without, on GPT-2 in float32.

    python benchmarks/structured.py [--rounds 5] [--model gpt2]

The schema asks for more than fits, so every token of every answer is masked. Both sides sample
with top-k 50 and make as many tokens. The figures are medians over the rounds.
"""

import argparse
import time
from dataclasses import replace
from statistics import median

from nanoinfer import LLM, SamplingParams
from nanoinfer.bench.machine import describe_machine
from nanoinfer.plugins.structured.params import StructuredOutputsParams

PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 40},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "role": {"enum": ["reader", "writer", "editor"]},
        "note": {"type": "string"},
    },
    "required": ["name", "age", "role", "note"],
    "additionalProperties": False,
}
SCHEMA = {"type": "array", "items": PERSON, "minItems": 20}
PLAIN = SamplingParams(top_k=50, max_tokens=48, ignore_eos=True)


def seconds(llm: LLM, batch: int, params: SamplingParams) -> float:
    prompts = [f"The staff of office {i}, as JSON:\n" for i in range(batch)]
    start = time.perf_counter()
    outputs = llm.generate(prompts, params, use_tqdm=False)
    elapsed = time.perf_counter() - start
    assert {len(output.outputs[0].token_ids) for output in outputs} == {params.max_tokens}
    return elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--model", default="gpt2")
    arguments = parser.parse_args()
    llm = LLM(arguments.model, dtype="float32", kernels="cpu", enable_prefix_caching=False, seed=0)
    shaped = replace(PLAIN, structured_outputs=StructuredOutputsParams(json=SCHEMA))
    print(describe_machine())

    seconds(llm, 1, replace(PLAIN, max_tokens=4))
    first, again = (seconds(llm, 1, replace(shaped, max_tokens=1)) for _ in range(2))
    print(f"Indexing the vocabulary, and compiling, once: {1000 * (first - again):.0f} ms")
    print("batch  plain, tokens/s  with a schema  extra time")
    for batch in 1, 8, 32:
        rounds = [
            (seconds(llm, batch, PLAIN), seconds(llm, batch, shaped))
            for _ in range(arguments.rounds)
        ]
        plain, masked = (batch * PLAIN.max_tokens / median(t) for t in zip(*rounds, strict=True))
        extra = median(after / before - 1 for before, after in rounds)
        print(f"{batch:5} {plain:16.1f} {masked:14.1f} {extra:11.1%}", flush=True)


if __name__ == "__main__":
    main()
