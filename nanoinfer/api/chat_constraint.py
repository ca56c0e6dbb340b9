"""The rule for a chat's whole answer: reasoning within a budget, and then a grammar."""

from dataclasses import dataclass, replace
from functools import partial

from nanoinfer.plugins.structured.params import StructuredOutputsParams
from nanoinfer.plugins.structured.process import grammars_for
from nanoinfer.plugins.tools.formats import Json
from nanoinfer.plugins.tools.reasoning import ReasonFirst, ReasoningTags
from nanoinfer.sampling.config import Constraint, LogitsProcessor, SamplingConfig
from nanoinfer.sampling.penalties import forbid_early_end
from nanoinfer.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class ChatConstraint:
    shape: Constraint | None  # of the answer, with its calls
    schemas: dict[str, Json]  # of the tools in it
    tags: ReasoningTags | None
    budget: int | None

    def logits_processor(self, params: SamplingConfig, tokenizer: Tokenizer) -> LogitsProcessor:
        for_answer = self.answer_processor(params, tokenizer)
        if self.tags is None:
            assert for_answer
            return for_answer
        return ReasonFirst(
            self.tags, self.budget, for_answer, tokenizer, end_ids(params, tokenizer)
        )

    def answer_processor(
        self, params: SamplingConfig, tokenizer: Tokenizer
    ) -> LogitsProcessor | None:
        if self.shape is None:
            ends = end_ids(params, tokenizer)
            return partial(forbid_early_end, params.min_tokens, ends) if params.min_tokens else None
        own = replace(params, structured_outputs=self.shape)
        try:
            return self.shape.logits_processor(own, tokenizer)
        except ValueError:
            self.blame_a_tool(tokenizer)
            raise

    def blame_a_tool(self, tokenizer: Tokenizer) -> None:
        for name, schema in self.schemas.items():
            alone = StructuredOutputsParams(json=schema)
            if cause := grammars_for(tokenizer).objection(alone):
                raise ValueError(
                    f"In tools, the parameters of {name} cannot be enforced, so simplify them: "
                    f"{cause}"
                ) from None


def end_ids(params: SamplingConfig, tokenizer: Tokenizer) -> set[int]:
    return {*tokenizer.end_token_ids, *(params.stop_token_ids or ())}
