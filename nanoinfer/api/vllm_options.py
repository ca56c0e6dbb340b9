"""vLLM's options that we do not have, and which of them a script may still pass.

An option is accepted only if ignoring it leaves the answers as the script's author meant them.
"""

from collections.abc import Mapping, Sequence
from functools import wraps
from typing import Any, TypeVar

from nanoinfer.models.masked_attention import MaskedAttention
from nanoinfer.models.model import Model
from nanoinfer.sampling.params import MOST_LOGPROBS
from nanoinfer.validation import refuse_option

Class = TypeVar("Class", bound=type)

HARMLESS = {  # logging, or tuning for features that we lack
    "compilation_config",
    "concurrency_limit",
    "disable_async_output_proc",
    "disable_custom_all_reduce",
    "disable_log_requests",
    "disable_log_stats",
    "download_dir",  # models go into the hub's own cache
    "enable_chunked_prefill",
    "enable_log_requests",
    "guided_decoding_backend",
    "hf_token",  # a download that needs a token fails, and says how to give one
    "limit_mm_per_prompt",
    "log_global_stats",
    "max_cpu_loras",
    "max_seq_len_to_capture",
    "served_model_name",
    "swap_space",
    "trust_remote_code",
    "use_tqdm",  # of beam_search
    "use_tqdm_on_load",
}
HARMLESS_VALUES: dict[str, Sequence[object]] = {  # those that ask for what we do anyway
    "chat_template_content_format": ["auto"],
    "clean_up_tokenization_spaces": [False],  # of decode
    "config_format": ["auto", "hf"],
    "convert": ["auto", "none", "embed"],
    "cpu_offload_gb": [0],
    "data_parallel_size": [1],
    "disable_sliding_window": [False, True],  # see check_has_no_window
    "enable_expert_parallel": [False],
    "enable_sleep_mode": [False],
    "generation_config": ["auto"],
    "logits_processors": [[]],
    "logprobs_mode": ["raw_logprobs"],
    "max_logprobs": range(MOST_LOGPROBS + 1),
    "model_impl": ["auto", "vllm"],
    "override_generation_config": [{}],
    "pipeline_parallel_size": [1],
    "return_attention_mask": [True],  # of the tokenizer
    "return_token_type_ids": [False],
    "revision": ["main"],
    "rope_scaling": [{}],
    "runner": ["auto", "generate", "pooling"],
    "skip_tokenizer_init": [False],
    "task": ["auto", "generate", "embed"],
    "tokenization_kwargs": [{}],
    "tokenizer_mode": ["auto", "hf", "slow"],
    "tokenizer_revision": ["main"],
}


def asks_for_default(name: str, value: object) -> bool:
    """A script passes None for a flag that was not given. But its model must not become GPT-2."""
    return value is None and name != "model"


def with_none_as_default(cls: Class) -> Class:
    """Make a class's constructor leave out each keyword argument that `asks_for_default`."""
    construct = vars(cls)["__init__"]

    @wraps(construct)
    def construct_without(self: object, *arguments: Any, **options: Any) -> None:
        given = {name: it for name, it in options.items() if not asks_for_default(name, it)}
        construct(self, *arguments, **given)

    cls.__init__ = construct_without  # type: ignore[misc]
    return cls


def check_vllm_options(owner: str, options: Mapping[str, object], ours: Sequence[str]) -> None:
    """Raise a ValueError that names the first of `options` that we cannot honour."""
    for name, value in options.items():
        if asks_for_default(name, value):
            continue
        if name in HARMLESS_VALUES:
            if value not in HARMLESS_VALUES[name]:
                raise ValueError(f"{owner} cannot honour {name}={value!r}. Leave {name} out.")
        elif name not in HARMLESS:
            refuse_option(owner, name, ours)


def check_has_no_window(model: Model) -> None:
    """disable_sliding_window=True changes nothing for a model that has no window."""
    if any(isinstance(part, MaskedAttention) and part.mask.window for part in model.modules()):
        raise ValueError(
            "This model has a sliding window, which nanoinfer cannot disable. Leave "
            "disable_sliding_window out. A max_model_len within the window has the same effect."
        )
