"""The engines in the race, and their settings. docs/race.md says what else was tried."""

from typing import NamedTuple

from nanoinfer.kernels.cpu.packed_bf16.calls import gains_from_bf16, has_bf16_dot_product

MODELS = {"gpt2": "gpt2", "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct"}  # with real weights
MODELS |= {"granite-moe": "ibm-granite/granite-3.1-1b-a400m-instruct"}
RANDOM_MODEL = "llama-1b"  # Llama 3.2 1B's shape

Format = int | str  # each engine's own format of that many bits, or one GGUF file for all
GGUF = "Q4_K_M"
FORMATS: list[Format] = [32, 16, 8, 4, GGUF]
OURS, IK = "nanoinfer", "ik_llama.cpp"


def read_format(text: str) -> Format:
    return int(text) if text.isdecimal() else text


class Baseline(NamedTuple):
    module: str  # in engines/
    package: str
    always: dict  # a "format" is converted by the engine itself, unless a "converter" is named
    by_bits: dict[Format, dict | str]  # or the reason why it lacks that format
    by_workload: dict[str, dict]

    def settings(self, bits: Format, workload: str = "") -> dict:
        return self.always | self.by_bits[bits] | self.by_workload.get(workload, {})

    def setting_names(self) -> set[str]:
        groups = [self.always, *self.by_bits.values(), *self.by_workload.values()]
        return {name for group in groups if isinstance(group, dict) for name in group}


# Where the CPU multiplies bfloat16, every engine may use that. We do only where it is faster.
BF16 = has_bf16_dot_product()
OUR_NARROW = {"dtype": "bfloat16"} if gains_from_bf16() else {}  # the cache of narrow attention
OPENVINO_NARROW = {"arithmetic": "bf16", "cache": "bf16"} if BF16 else {}
GGUF_FORMATS: dict[Format, dict | str] = {
    32: {"format": "F32", "cache": "F32", "flash_attn": 0},
    16: {"format": "BF16" if BF16 else "F16"},
    8: {"format": "Q8_0"},
    4: {"format": "Q4_0"},
    GGUF: {"format": GGUF},
}
IK_SETTINGS = {"converter": "llama.cpp", "cache": "F16", "flash_attn": 1, "n_ubatch": 256}
IK_SETTINGS |= {"thp": True, "mqkv": True, "muge": True, "flags": "", "warm_up": True}
# Each of these three flags makes it copy the file, which it would otherwise only map.
IK_START_UP = {"thp": False, "mqkv": False, "muge": False, "warm_up": False}

BASELINES = {
    OURS: Baseline(
        "nanoinfer",
        "nanoinfer",
        always={"dtype": "float16"},
        by_bits={
            32: {"dtype": "float32"},
            16: {"quantization": "bf16", **OUR_NARROW} if OUR_NARROW else {},
            8: {"quantization": "int8", **OUR_NARROW},
            4: {"quantization": "int4", **OUR_NARROW},
            GGUF: {"format": GGUF, "converter": "llama.cpp"},
        },
        by_workload={},
    ),
    "llama.cpp": Baseline(
        "llama_cpp",
        "llama-cpp-python",
        always={"cache": "F16", "flash_attn": 1, "kv_unified": False, "n_ubatch": 512}
        | {"mmap": True, "repack": True, "warm_up": True},
        by_bits=GGUF_FORMATS,
        by_workload={
            "prefill": {"flash_attn": 1},
            "long-prefill": {"flash_attn": 1},
            "long-decode": {"flash_attn": 0},
            "mixed": {"flash_attn": 1, "kv_unified": True},  # or it would copy a shared prefix
            "start-up": {"warm_up": False},
        },
    ),
    IK: Baseline(
        "ik_llama_cpp",
        IK,
        always=IK_SETTINGS | {"rtr": False},
        by_bits=GGUF_FORMATS,
        by_workload={"start-up": IK_START_UP},
    ),
    f"{IK}-rtr": Baseline(
        "ik_llama_cpp",
        IK,
        always=IK_SETTINGS | {"rtr": True},
        by_bits=GGUF_FORMATS | dict.fromkeys([32] if BF16 else [32, 16], "it has no repacked form"),
        by_workload={"start-up": IK_START_UP},
    ),
    "OpenVINO": Baseline(
        "openvino",
        "openvino-genai",
        always={"arithmetic": "f32", "cache": "f16", "activation_group": [192, 256]}
        | {"step_tokens": 4096, "blocks": 256, "keep_compiled": False},
        by_bits={
            32: {"format": "fp32", "cache": "f32"},
            16: {"format": "fp16", **OPENVINO_NARROW},
            8: {"format": "int8_asym", **OPENVINO_NARROW},
            4: {"format": "int4_sym+32", "activation_group": 32, **OPENVINO_NARROW},
            GGUF: "it does not run a GGUF file as it is",
        },
        by_workload={"start-up": {"keep_compiled": True}},
    ),
    "transformers": Baseline(
        "transformers",
        "transformers",
        always={},
        by_bits={
            32: {"dtype": "float32"},
            16: {"dtype": "bfloat16"},
            8: "it has no 8-bit format of its own",
            4: "it has no 4-bit format of its own",
            GGUF: "it does not run a GGUF file as it is",
        },
        by_workload={
            "mixed": {"continuous": {"page_size": 16, "num_blocks": 256, "max_batch_tokens": 512}}
        },
    ),
}


def why_not(engine: str, model: str, workload: str) -> str | None:
    """Return the reason why an engine cannot do a workload, if there is one."""
    if not engine.startswith(IK):
        return None
    if workload == "quality":
        return "its program gives no logits"
    if workload in ("mixed", "agent"):
        return "its program runs only one batch of equal requests"
    if model == "granite-moe" and workload in ("decode-8", "decode-32"):
        return "its program repeats one token, so a whole batch would read only one token's experts"
    return None
