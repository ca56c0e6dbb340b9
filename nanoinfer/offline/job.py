"""Running rows through an LLM, and describing the job, so that a changed one is not resumed."""

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import asdict
from typing import Any

from nanoinfer.api.outputs import RequestOutput
from nanoinfer.api.parallel import parallel_size
from nanoinfer.engine.engine import Engine
from nanoinfer.loading.checkpoints.digest import model_digest
from nanoinfer.loading.checkpoints.opening import open_checkpoint
from nanoinfer.loading.config import LoadConfig
from nanoinfer.offline.row_requests import RowRequest
from nanoinfer.sampling.params import SamplingParams


def run_rows(
    generate_iter: Callable[..., Generator[RequestOutput, None, None]],
    requests: Iterable[RowRequest],
) -> Iterator[tuple[RowRequest, list[RequestOutput]]]:
    """Yield each row's request with the results of its prompts, as the last of them finishes."""
    # By the engine's id for a prompt: its row's request, and the results of that row so far.
    under_way: dict[str, tuple[RowRequest, list[RequestOutput]]] = {}

    def prompts_and_params() -> Iterator[tuple[Any, SamplingParams]]:
        request_ids = map(str, itertools.count())
        for request in requests:
            outputs: list[RequestOutput] = []
            for prompt in request.prompts:
                under_way[next(request_ids)] = request, outputs
                yield prompt, request.params

    # The engine reads the two in step, so `tee` has to remember only one pair.
    first, second = itertools.tee(prompts_and_params())
    results = generate_iter((prompt for prompt, _ in first), (params for _, params in second))
    with closing(results):
        for output in results:
            request, outputs = under_way.pop(output.request_id)
            outputs.append(output)
            if len(outputs) == len(request.prompts):
                yield request, sorted(outputs, key=lambda output: int(output.request_id))


def job_settings(
    engine: Engine, model: str, params: SamplingParams, **loading: Any
) -> dict[str, Any]:
    """Return whatever decides the answers. Batch sizes and the like do not, and may change.

    `loading` is the load_format, epoch, use_ema and tokenizer that the LLM was given.
    """
    config, defaults = engine.config, asdict(SamplingParams())
    backend, ranks = engine.runner.model.backend, parallel_size(engine.runner.model)
    return {
        "model": model_digest(open_checkpoint(LoadConfig(model, **loading)).files),
        "use_ema": loading.get("use_ema") or None,  # one file may hold both sets of weights
        "quantization": backend.quantization,
        "kv_cache_dtype": None if backend.kv_cache_dtype == "auto" else backend.kv_cache_dtype,
        "tensor_parallel_size": None if ranks == 1 else ranks,
        "dtype": str(backend.dtype).removeprefix("torch."),
        "longest text": config.longest_text,
        # Defaults are left out, so that a setting added later does not look like a change.
        **{name: value for name, value in asdict(params).items() if value != defaults[name]},
    }
