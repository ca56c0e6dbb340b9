"""Which logits processors a request's settings call for."""

from collections.abc import Collection
from functools import partial

from nanoinfer.sampling.config import LogitsProcessor, SamplingConfig
from nanoinfer.sampling.older_vllm import with_three_arguments
from nanoinfer.sampling.penalties import add_bias, forbid_early_end, penalise_repeats, penalise_use
from nanoinfer.text.tokenizer import Tokenizer
from nanoinfer.validation import whole_number


def processors_for(
    params: SamplingConfig, end_token_ids: Collection[int], tokenizer: Tokenizer
) -> list[LogitsProcessor]:
    """Return a request's processors, in the order in which they run. Most requests have none.

    Raise if the settings do not suit this vocabulary, or their grammar cannot be compiled.
    """
    for name in "stop_token_ids", "logit_bias":
        highest = max(getattr(params, name) or [0])
        whole_number(f"A token id in {name}", highest, 0, tokenizer.vocab_size - 1)
    processors: list[LogitsProcessor] = []
    if params.logit_bias:
        processors.append(partial(add_bias, params.logit_bias))
    if params.repetition_penalty != 1:
        processors.append(partial(penalise_repeats, params.repetition_penalty))
    if params.presence_penalty or params.frequency_penalty:
        processors.append(partial(penalise_use, params.presence_penalty, params.frequency_penalty))
    if params.structured_outputs:
        processors.append(params.structured_outputs.logits_processor(params, tokenizer))
    elif params.min_tokens:
        processors.append(partial(forbid_early_end, params.min_tokens, end_token_ids))
    return [*processors, *map(with_three_arguments, params.logits_processors or [])]
