"""How one request is to be sampled, and when it ends. The names are vLLM's."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Protocol, runtime_checkable

if TYPE_CHECKING:
    from torch import Tensor

    from nanoinfer.text.tokenizer import Tokenizer

# (prompt ids, output ids so far, one row of logits) -> the logits to sample from
LogitsProcessor = Callable[[list[int], list[int], "Tensor"], "Tensor"]


@runtime_checkable
class Constraint(Protocol):
    """A rule that a whole answer must follow. StructuredOutputsParams is one."""

    def logits_processor(self, params: SamplingConfig, tokenizer: Tokenizer) -> LogitsProcessor:
        """Return the processor that enforces it, and `min_tokens` too. Raise if there is none."""


@dataclass(kw_only=True)
class SamplingConfig:
    """The settings that the engine reads. A user gives a subclass that checks them: params.py."""

    n: int = 1
    best_of: int | None = None  # draw this many samples, and return the n likeliest
    seed: int | None = None  # None or -1 is random

    temperature: float = 1.0  # 0 is greedy
    top_k: int = 0  # 0 or -1 keeps every token
    top_p: float = 1.0
    min_p: float = 0.0

    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    logit_bias: Mapping[int, float] | None = None
    logits_processors: Sequence[LogitsProcessor] | None = None
    structured_outputs: Constraint | None = None

    max_tokens: int | None = 16  # None is as many as fit
    min_tokens: int = 0
    stop: str | Sequence[str] | None = None
    stop_token_ids: Sequence[int] | None = None
    ignore_eos: bool = False

    detokenize: bool = True
    include_stop_str_in_output: bool = False
    skip_special_tokens: bool = True
    logprobs: int | None = None
    prompt_logprobs: int | None = None

    tempered_logprobs: ClassVar[bool] = False  # True in a rollout: see api/rollout.py


def num_samples(params: SamplingConfig) -> int:
    """Return how many answers are drawn. With `best_of`, that is more than the caller gets."""
    return params.best_of or params.n
