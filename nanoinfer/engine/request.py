"""One text on its way through the engine.

All that the scheduler asks of a request is how far the cache lags behind its tokens:

    token_ids       p0 p1 p2 p3 p4 p5 o0 o1
                    |-- num_computed --|^^ to be computed; then o2 can be sampled

A new prompt lags by all of its tokens, a decoding request by one, and a preempted one by all of
them again. There is no other difference between them.
"""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from nanoinfer.engine.images import PromptImage, with_stand_ins
from nanoinfer.sampling.config import LogitsProcessor, SamplingConfig
from nanoinfer.sampling.result import Logprobs, Sample
from nanoinfer.text.output_text import OutputText


@dataclass(eq=False, repr=False)
class Request:
    """`Request("a", [5, 6, 7], max_tokens=2)` is enough to try a scheduler without a model."""

    id: str
    token_ids: list[int]  # the prompt, and then the output so far
    max_tokens: int
    params: SamplingConfig = field(default_factory=SamplingConfig)
    seed: int = 0
    index: int = 0  # which sample of its prompt this is
    end_token_ids: Collection[int] = ()
    processors: Sequence[LogitsProcessor] = ()
    text: OutputText | None = None
    images: Sequence[PromptImage] = ()
    forks: list["Request"] = field(default_factory=list)  # samples that await this one's prefill
    group_number: int = 0  # its prompt's place in the order of arrival
    priority: int = 0  # lower is served sooner
    adapter: Any = None  # a LoRA adapter, which has a `digest`: see plugins/lora/
    reads_hidden: ClassVar[bool] = False  # whether it is a HiddenReader: see hidden_states.py

    def __post_init__(self) -> None:
        self.num_prompt_tokens = len(self.token_ids)
        self.num_computed = 0
        self.num_placeholders = 0  # at the end of token_ids, for tokens in flight: see overlap.py
        self.draft_ids: list[int] = []  # tokens that a speculator expects next
        self.num_cached_tokens = 0  # of the prompt, when it was first admitted
        self.logprobs: list[Logprobs] = []
        self.logprob_sums = [0.0]  # running totals, which api/outputs.py extends
        self.prompt_logprobs: list[Logprobs | None] = [None]  # nothing predicts the first token
        self.finish_reason: str | None = None
        self.stop_reason: int | str | None = None
        self.first_scheduled_time: float | None = None
        self.first_token_time: float | None = None
        self.finished_time: float | None = None

    def __repr__(self) -> str:
        return f"<Request {self.id}: {self.num_computed} of {len(self.token_ids)} tokens computed>"

    @property
    def output_ids(self) -> list[int]:
        return self.token_ids[self.num_prompt_tokens : len(self.token_ids) - self.num_placeholders]

    @property
    def num_output_tokens(self) -> int:
        return len(self.token_ids) - self.num_placeholders - self.num_prompt_tokens

    @property
    def cache_ids(self) -> list[int]:
        """The ids by which the prefix cache knows this text."""
        ids = with_stand_ins(self.token_ids, self.images) if self.images else self.token_ids
        return self.adapter.cache_ids(ids) if self.adapter else ids

    @property
    def num_uncomputed(self) -> int:
        return len(self.token_ids) - self.num_computed

    @property
    def num_tokens_left(self) -> int:
        return self.max_tokens - self.num_output_tokens

    @property
    def first_logit_position(self) -> int:
        """The first position whose logits are wanted. The cache keeps no logits, so it must run.

        That is the last one, unless the prompt's own tokens are still to be scored.
        """
        scores_prompt = self.params.prompt_logprobs is not None and self.index == 0
        if scores_prompt and len(self.prompt_logprobs) < self.num_prompt_tokens:
            return len(self.prompt_logprobs) - 1
        return len(self.token_ids) - 1

    def logit_positions(self, count: int) -> range:
        """Return the positions that need logits, among the next `count` to be computed."""
        return range(self.first_logit_position, self.num_computed + count)

    def start_at(self, num_computed: int) -> None:
        """Note that the request has been given blocks, and that this many tokens are in them."""
        self.num_computed = num_computed
        if self.first_scheduled_time is None:
            self.first_scheduled_time, self.num_cached_tokens = time.time(), num_computed

    def append(self, sample: Sample) -> None:
        """Take the next token, and finish if it is the last."""
        if sample.error is not None:
            return self.finish("error", sample.error)
        token_id, params = sample.token_id, self.params
        if self.num_placeholders:
            self.token_ids[-self.num_placeholders] = token_id
            self.num_placeholders -= 1
        else:
            self.token_ids.append(token_id)
        if sample.logprobs is not None:
            self.logprobs.append(sample.logprobs)
        self.first_token_time = self.first_token_time or time.time()

        length = self.num_output_tokens
        if token_id in self.end_token_ids:
            if self.text and params.include_stop_str_in_output:
                self.text.push(token_id, may_stop=False)
            self.finish("stop", token_id if token_id in (params.stop_token_ids or ()) else None)
        elif self.text and (stop := self.text.push(token_id, length >= params.min_tokens)):
            self.finish("stop", stop)
        elif length == self.max_tokens:
            self.finish("length")

    def finish(self, finish_reason: str, stop_reason: int | str | None = None) -> None:
        self.finish_reason, self.stop_reason = finish_reason, stop_reason
        self.finished_time = time.time()
        del self.token_ids[len(self.token_ids) - self.num_placeholders :]
        self.num_placeholders = 0
        if self.text:
            self.text.finish()
