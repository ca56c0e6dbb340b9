"""One prompt, and a request for each of its answers: one, or `n`, or `best_of`.

The first request computes the prompt. The others are its forks, which then share its blocks.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from nanoinfer.engine.images import PromptImage
from nanoinfer.engine.request import Request
from nanoinfer.engine.scheduler import Scheduler
from nanoinfer.sampling.config import SamplingConfig, num_samples
from nanoinfer.sampling.processors import processors_for
from nanoinfer.text.output_text import OutputText
from nanoinfer.text.tokenizer import Tokenizer


@dataclass(eq=False)
class Group:
    """The prompt and its settings never change, so its requests can always be started again."""

    number: int  # in the order of arrival
    prompt_ids: list[int]
    params: SamplingConfig
    max_tokens: int  # the params' own, or as many as fit
    seed: int
    images: Sequence[PromptImage] = ()
    priority: int = 0
    adapter: Any = field(default=None, kw_only=True)
    name: str = ""  # the request id that its caller gave it, if any
    arrival_time: float = field(default_factory=time.time)
    requests: list[Request] = field(default_factory=list)

    @property
    def finished(self) -> bool:
        return all(request.finish_reason for request in self.requests)

    def start(self, tokenizer: Tokenizer) -> Request:
        """Make the requests, "7", "7.1", "7.2", ..., and return the one that does the prefill."""
        params = self.params
        end_token_ids = set(params.stop_token_ids or ())
        if not params.ignore_eos:
            end_token_ids |= tokenizer.end_token_ids
        processors = processors_for(params, end_token_ids, tokenizer)
        style = params.stop or (), params.include_stop_str_in_output, params.skip_special_tokens
        first, *forks = self.requests = [
            Request(
                f"{self.number}.{index}" if index else str(self.number),
                list(self.prompt_ids),
                self.max_tokens,
                params,
                self.seed,
                index,
                end_token_ids,
                processors,
                OutputText(tokenizer, *style) if params.detokenize else None,
                self.images,
                group_number=self.number,
                priority=self.priority,
                adapter=self.adapter,
            )
            for index in range(num_samples(params))
        ]
        first.forks = forks
        return first

    def after_step(self, scheduler: Scheduler) -> None:
        """Called after each step that gave the group a token. Only a beam search needs it."""
