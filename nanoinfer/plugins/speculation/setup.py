"""From a speculative_config to an engine with its drafter."""

from nanoinfer.engine.config import EngineConfig
from nanoinfer.models.model import Model
from nanoinfer.plugins.speculation.config import SpeculativeConfig
from nanoinfer.plugins.speculation.costs import measure_costs
from nanoinfer.plugins.speculation.draft_model import ModelDrafter
from nanoinfer.plugins.speculation.drafter import Drafter
from nanoinfer.plugins.speculation.engine import SpeculativeEngine
from nanoinfer.plugins.speculation.heads import HeadsDrafter
from nanoinfer.plugins.speculation.heads_file import load_heads
from nanoinfer.plugins.speculation.ngram import NgramDrafter
from nanoinfer.plugins.speculation.pacer import Pacer
from nanoinfer.text.tokenizer import Tokenizer


def speculative_engine(
    model: Model,
    tokenizer: Tokenizer,
    config: EngineConfig,
    wishes: SpeculativeConfig,
    draft_model: Model | None,
) -> SpeculativeEngine:
    """The draft model comes loaded, since the size of the cache has to allow for it."""
    drafter: Drafter
    if draft_model is not None:
        drafter = ModelDrafter(draft_model, tokenizer, config)
    elif wishes.method == "heads":
        heads = load_heads(wishes.model, model, tokenizer.vocab_size)
        drafter = HeadsDrafter(heads, model, tokenizer)
        if (wishes.num_speculative_tokens or 0) > len(heads.heads):
            raise ValueError(
                f"num_speculative_tokens is {wishes.num_speculative_tokens}, but {wishes.model} "
                f"has {len(heads.heads)} heads, one for each token. Leave it out, or train more."
            )
    else:
        drafter = NgramDrafter(wishes.prompt_lookup_min, wishes.prompt_lookup_max)

    pacer = None
    if wishes.back_off:
        pacer = Pacer(drafter, *measure_costs(model, drafter, config.block_size))
    most = wishes.num_speculative_tokens or drafter.usual_length
    return SpeculativeEngine(model, tokenizer, config, drafter, most, pacer)
