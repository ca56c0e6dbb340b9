"""LLM.embed: from prompts to their embeddings. The result's names are vLLM's."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from reprlib import repr as short
from typing import Any

from nanoinfer.api.batching import run_all
from nanoinfer.api.engine_loop import EngineLoop
from nanoinfer.api.inputs import checked_requests
from nanoinfer.api.lora import LoRARequests, with_adapters
from nanoinfer.api.outputs import RequestOutput, embedding_of
from nanoinfer.api.prompts import Prompt, each_prompt
from nanoinfer.plugins.pooling.params import EmbeddingParams, PoolingParams


@dataclass
class EmbeddingOutput:
    embedding: list[float]

    @property
    def hidden_size(self) -> int:
        return len(self.embedding)


@dataclass
class EmbeddingRequestOutput:
    """One prompt's embedding."""

    request_id: str
    outputs: EmbeddingOutput
    prompt_token_ids: list[int]
    num_cached_tokens: int
    finished: bool


def embed(
    engine_loop: EngineLoop,
    prompts: Prompt | Iterable[Prompt],
    pooling_params: object,
    lora_request: LoRARequests,
    use_tqdm: bool | Callable[..., Any],
) -> list[EmbeddingRequestOutput]:
    listed = list(each_prompt(prompts))
    requests = checked_requests(engine_loop.engine, listed, params_for(len(listed), pooling_params))
    requests = with_adapters(engine_loop.engine, requests, lora_request)
    outputs = run_all(engine_loop, requests, use_tqdm, "Embedding")
    return [embedding_output(number, output) for number, output in enumerate(outputs)]


def params_for(count: int, given: object) -> list[EmbeddingParams]:
    """Return the engine's params for each of `count` prompts."""
    given = PoolingParams() if given is None else given
    each: list[Any] = list(given) if isinstance(given, list | tuple) else [given] * count
    if len(each) != count or not all(isinstance(params, PoolingParams) for params in each):
        raise ValueError(
            f"pooling_params must be a PoolingParams, or a list with one for each of the {count} "
            f"prompts, not {short(given)}."
        )
    return [EmbeddingParams(pooling=params) for params in each]


def embedding_output(number: int, output: RequestOutput) -> EmbeddingRequestOutput:
    if output.error:
        raise ValueError(f"Prompt {number}: {output.error}")
    return EmbeddingRequestOutput(
        output.request_id,
        EmbeddingOutput(embedding_of(output).tolist()),
        output.prompt_token_ids,
        output.num_cached_tokens,
        output.finished,
    )
