"""Completing the settings of a request for an embedding, or refusing it, for one model."""

from dataclasses import replace

from nanoinfer.engine.runner import has_its_own_run
from nanoinfer.loading.checkpoints.missing_head import HAS_NO_HEAD
from nanoinfer.models.model import Model
from nanoinfer.models.prefix_lm import reads_both_ways
from nanoinfer.plugins.pooling.model_files import with_model_settings
from nanoinfer.plugins.pooling.params import EmbeddingParams, PoolerConfig
from nanoinfer.sampling.params import SamplingParams
from nanoinfer.validation import whole_number


class Pooler:
    def __init__(self, model: Model, config: PoolerConfig, tokens_in_a_step: int) -> None:
        self.model, self.config = model, config
        # A long document leaves half of each step to later requests, so that they need not wait
        # for its end. A prompt that is read in both directions cannot be cut.
        half_a_step = max(tokens_in_a_step // 2, 1)
        self.longest_chunk = tokens_in_a_step if reads_both_ways(model) else half_a_step
        self.refusal: str | None = None
        try:
            check_hidden_states(model)
            self.config = with_model_settings(config, model.folders)
        except ValueError as error:  # a model that we cannot pool may still generate text
            self.refusal = str(error)

    def checked(self, params: SamplingParams) -> SamplingParams:
        """Return a request's params with the model's pooling filled in, or refuse the request."""
        if not isinstance(params, EmbeddingParams):
            if self.model.settings.get(HAS_NO_HEAD):
                raise ValueError(
                    "This checkpoint has no output head, so it cannot generate text. Use it with "
                    "LLM.embed or /v1/embeddings, or choose another model."
                )
            return params
        if self.refusal:
            raise ValueError(self.refusal)
        pooling = params.pooling
        if pooling.dimensions is not None:
            whole_number("dimensions", pooling.dimensions, 1, self.model.config.n_embd)
        if pooling.use_activation is None:
            pooling = replace(pooling, use_activation=self.config.use_activation)
        return EmbeddingParams(
            pooling=pooling, pooling_type=self.config.pooling_type, longest_chunk=self.longest_chunk
        )


def check_hidden_states(model: Model) -> None:
    """Refuse a model whose embeddings come from other hidden states than those that we compute."""
    if has_its_own_run(model):
        raise ValueError(
            f"{type(model).__name__} has a `run` of its own, so the engine never sees the hidden "
            "states that embeddings need. Override `forward` and `logits` in its place."
        )
    if model.settings.get("is_causal") is False:
        raise ValueError(
            "The model's config.json has is_causal=false, but nanoinfer computes embeddings in "
            "which a token sees only those before it. Choose another model."
        )
    if isinstance(code := model.settings.get("auto_map"), dict) and "AutoModel" in code:
        raise ValueError(
            "The model's config.json names code of its own in auto_map.AutoModel, which nanoinfer "
            "does not run, and which may compute other embeddings. Choose another model, or "
            "remove that entry if the code is that of an ordinary decoder."
        )
