"""A bar that shows, at a terminal, how many of a model's weights have been quantised."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

from nanoinfer.loading.config import LoadConfig
from nanoinfer.loading.fit import outline_of
from nanoinfer.models.model import Model, NamedTensors


@contextmanager
def with_progress(
    weights: NamedTensors, family: type[Model], sizes: Any, config: LoadConfig
) -> Iterator[NamedTensors]:
    """Give back the weights. As a model takes them, the bar moves, and at the end it is erased."""
    at_a_terminal = sys.stderr is not None and sys.stderr.isatty()
    if not (config.quantization in ("int8", "int4") and config.show_progress and at_a_terminal):
        yield weights
        return
    total = sum(weight.numel() for weight in outline_of(family, sizes).parameters())
    title = f"Quantising to {config.quantization}"
    with tqdm(desc=title, total=total, unit=" weights", unit_scale=True, leave=False) as bar:
        yield counted(weights, bar)


def counted(weights: NamedTensors, bar: "tqdm[Any]") -> NamedTensors:
    for name, weight in weights:
        yield name, weight
        bar.update(math.prod(weight.shape))  # the model asks for the next when this one is done
        del weight  # before the next is read
