"""A request's settings as a user gives them, and their checks. config.py has most of the fields."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from typing import Any, Self

from nanoinfer.sampling.config import Constraint, SamplingConfig
from nanoinfer.sampling.older_vllm import current_arguments, with_older_arguments
from nanoinfer.validation import flag, list_of, real_number, refuse_option, whole_number

MOST_SAMPLES = 256
MOST_LOGPROBS = 100
MOST_STOP_STRINGS, LONGEST_STOP_STRING = 64, 256
MOST_BAD_WORDS = 1024


class RequestOutputKind(IntEnum):
    """What each output of a stream holds: see api/output_kinds.py."""

    CUMULATIVE = 0
    DELTA = 1
    FINAL_ONLY = 2


@with_older_arguments
@dataclass(kw_only=True)
class SamplingParams(SamplingConfig):
    """The settings of one request. docs/sampling.md describes each."""

    spaces_between_special_tokens: bool = True  # changes nothing in a vocabulary of bytes

    # The engine never reads these four. api/ applies them before a request and after each output.
    allowed_token_ids: Sequence[int] | None = None
    bad_words: Sequence[str] | None = None
    truncate_prompt_tokens: int | None = None  # -1 is as many as leave room for max_tokens
    output_kind: RequestOutputKind = RequestOutputKind.CUMULATIVE

    def __new__(cls, *_: Any, **options: Any) -> Self:
        known = [field.name for field in fields(cls)]
        for name in current_arguments(options).keys() - known:
            refuse_option("SamplingParams", name, known)
        return super().__new__(cls)

    @property
    def guided_decoding(self) -> Constraint | None:
        """The name of `structured_outputs` in older releases of vLLM."""
        return self.structured_outputs

    @guided_decoding.setter
    def guided_decoding(self, constraint: Constraint | None) -> None:
        self.structured_outputs = constraint

    def __post_init__(self) -> None:
        self._check_distribution()
        self._check_processors()
        self._check_ending()
        self._check_those_for_api()
        for name in "logprobs", "prompt_logprobs":
            if getattr(self, name) is not None:
                setattr(self, name, whole_number(name, getattr(self, name), 0, MOST_LOGPROBS))
        for name in "ignore_eos", "detokenize", "include_stop_str_in_output", "skip_special_tokens":
            flag(name, getattr(self, name))

    def clone(self) -> Self:
        """Return a copy. The checks give it lists and dicts of its own."""
        return replace(self)

    def _check_distribution(self) -> None:
        self.n = whole_number("n", self.n, 1, MOST_SAMPLES)
        if self.best_of is not None:
            self.best_of = whole_number("best_of", self.best_of, self.n, MOST_SAMPLES)
        if self.seed is not None:
            self.seed = whole_number("seed", self.seed, None)
        self.temperature = real_number("temperature", self.temperature, 0)
        self.top_k = whole_number("top_k", self.top_k, -1)
        self.top_p = real_number("top_p", self.top_p, 0, 1, above=True)
        self.min_p = real_number("min_p", self.min_p, 0, 1)

    def _check_processors(self) -> None:
        for name in "presence_penalty", "frequency_penalty":
            setattr(self, name, real_number(name, getattr(self, name), -2, 2))
        self.repetition_penalty = real_number(
            "repetition_penalty", self.repetition_penalty, 0, above=True
        )
        if self.logit_bias is not None:
            if not isinstance(self.logit_bias, Mapping):
                raise ValueError("logit_bias must map token ids to numbers, as in {198: -100}.")
            self.logit_bias = {
                whole_number("A token id in logit_bias", token_id, 0): real_number(
                    f"logit_bias[{token_id}]", bias, -100, 100
                )
                for token_id, bias in self.logit_bias.items()
            }
        self.logits_processors = list_of("logits_processors", self.logits_processors)
        if not all(map(callable, self.logits_processors)):
            raise ValueError("A logits processor must be a function of (prompt, output, logits).")
        constraint = self.structured_outputs  # a class has the Protocol's method too
        if isinstance(constraint, type) or not isinstance(constraint, Constraint | None):
            raise ValueError(
                "structured_outputs must be a StructuredOutputsParams, "
                'as in StructuredOutputsParams(choice=["yes", "no"]).'
            )

    def _check_ending(self) -> None:
        if self.max_tokens is not None:
            self.max_tokens = whole_number("max_tokens", self.max_tokens, 1)
        self.min_tokens = whole_number("min_tokens", self.min_tokens, 0, self.max_tokens)
        self.stop_token_ids = [
            whole_number("A token id in stop_token_ids", token_id, 0)
            for token_id in list_of("stop_token_ids", self.stop_token_ids)
        ]
        stops = [self.stop] if isinstance(self.stop, str) else self.stop
        self.stop = list_of("stop", stops, MOST_STOP_STRINGS)
        for stop in self.stop:
            if not (isinstance(stop, str) and 1 <= len(stop) <= LONGEST_STOP_STRING):
                raise ValueError(
                    f"Each stop must be a string of 1 to {LONGEST_STOP_STRING} characters."
                )
        if self.stop and not self.detokenize:
            raise ValueError("Stop strings are found in the text. Leave detokenize on.")

    def _check_those_for_api(self) -> None:
        if self.allowed_token_ids is not None:
            ids = list_of("allowed_token_ids", self.allowed_token_ids)
            if not ids:
                raise ValueError("allowed_token_ids is empty. Give None to allow every token.")
            self.allowed_token_ids = [whole_number("An id in allowed_token_ids", i, 0) for i in ids]
        self.bad_words = list_of("bad_words", self.bad_words, MOST_BAD_WORDS)
        if not all(isinstance(word, str) and word.strip() for word in self.bad_words):
            raise ValueError("Each of bad_words must be a string with more than white space in it.")
        if self.truncate_prompt_tokens not in (None, -1):
            limit = self.truncate_prompt_tokens
            self.truncate_prompt_tokens = whole_number("truncate_prompt_tokens", limit, 1)
        if not isinstance(self.output_kind, RequestOutputKind):
            raise ValueError("output_kind must be a RequestOutputKind, such as its DELTA.")


def params_over(defaults: Mapping[str, Any], **given: Any) -> SamplingParams:
    """Return the `given` settings, with a model's recommended `defaults` for the rest."""
    used = {name: value for name, value in defaults.items() if name not in given}
    try:
        SamplingParams(**used)
    except ValueError as error:
        raise ValueError(
            f"The model's generation_config.json has a setting that cannot be used. {error} "
            "Correct the file, or give that setting yourself."
        ) from error
    return SamplingParams(**used, **given)
