"""What the tables and the chart call each model, format and cell."""

from benchmarks.race.baselines import RANDOM_MODEL, Format

TITLES = {
    RANDOM_MODEL: "Llama 3.2 1B's shape",
    "granite-moe": "Granite 3.1 1B-A400M",
    "smollm2": "SmolLM2-135M",
    "gpt2": "GPT-2",
}
CELL_TITLES = {
    "prefill": "Prefill",
    "long-prefill": "Long prefill",
    "prefill-4096": "Prefill at 4,096",
    "decode-1": "Decode, batch 1",
    "long-decode": "Long decode",
    "decode-4096": "Decode at 4,096",
    "decode-8": "Decode, batch 8",
    "decode-32": "Decode, batch 32",
    "mixed": "Mixed load",
    "agent": "Agent load",
}


def format_title(bits: Format) -> str:
    return f"{bits} bits" if isinstance(bits, int) else bits


def race_title(model: str, bits: Format) -> str:
    return f"{TITLES[model]}, {format_title(bits)}"
