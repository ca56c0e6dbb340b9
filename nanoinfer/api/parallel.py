"""Loading a model in one process or in several, and refusing what cannot work with several."""

from collections.abc import Mapping
from typing import Any, cast

from nanoinfer.loading.config import LoadConfig
from nanoinfer.loading.load import load
from nanoinfer.models.model import Model
from nanoinfer.parallel.config import ParallelConfig
from nanoinfer.text.tokenizer import Tokenizer


def load_on_ranks(
    loading: LoadConfig, parallel: ParallelConfig, features: Mapping[str, object]
) -> tuple[Model, Tokenizer]:
    """`features` says which of those that need the whole model in this process are asked for."""
    if parallel.tensor_parallel_size == 1:
        return load(loading)
    if asked_for := [name for name, value in features.items() if value]:
        raise refusal(asked_for[0])
    return load_split(loading, parallel)


def load_split(loading: LoadConfig, parallel: ParallelConfig) -> tuple[Model, Tokenizer]:
    """The import waits until here, since a model in one process needs none of the driver."""
    from nanoinfer.parallel.driver import load_parallel

    return load_parallel(loading, parallel)


def rank_failure(model: Model) -> str | None:
    """Return why a split model can never run again, if one of its ranks has ended."""
    return cast(Any, model).failure() if parallel_size(model) > 1 else None


def parallel_size(model: Model) -> int:
    return int(getattr(model, "tensor_parallel_size", 1))


def refuse_split_model(model: Model, what: str) -> None:
    if parallel_size(model) > 1:
        raise refusal(what)


def refusal(what: str) -> ValueError:
    return ValueError(
        f"{what} needs the whole model in one process. Leave it out, or leave "
        "tensor_parallel_size at 1."
    )
