"""Checks on the numbers and names that users pass in. A failure names the argument."""

import inspect
import sys
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from itertools import islice
from numbers import Integral, Real
from reprlib import repr as short
from typing import Any, NoReturn, TypeVar

Config = TypeVar("Config")


def whole_number(name: str, value: object, least: int | None, most: int | None = None) -> int:
    """Return `value` as a plain int, if it is a whole number within the bounds."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if (least is None or number >= least) and (most is None or number <= most):
            return number
    raise ValueError(f"{name} must be a whole number{_bounds(least, most)}, not {short(value)}.")


def real_number(
    name: str, value: object, least: float, most: float | None = None, *, above: bool = False
) -> float:
    """Return `value` as a finite float within the bounds. With `above`, `least` itself is out."""
    if isinstance(value, Real) and not isinstance(value, bool):
        too_small = value <= least if above else value < least
        if not too_small and value <= (sys.float_info.max if most is None else most):  # not NaN
            return float(value)
    bounds = _bounds(least, most)
    if above:
        bounds = f" above {least}" + ("" if most is None else f" and at most {most}")
    raise ValueError(f"{name} must be a finite number{bounds}, not {short(value)}.")


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    """Return `value`, if it is among the `choices`."""
    if isinstance(value, str) and value in choices:
        return value
    raise ValueError(f"{name} must be one of {', '.join(choices)}, not {short(value)}.")


def flag(name: str, value: object) -> None:
    """Refuse anything but a truth value. The string "False", for one, would count as true."""
    if value not in (True, False):
        raise ValueError(f"{name} must be True or False, not {short(value)}.")


def list_of(name: str, value: Any, most: int = 1_000_000) -> list[Any]:
    """Return a list, tuple, array or the like as a new list. None is an empty one."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable | None):
        raise ValueError(f"{name} must be a list, not {short(value)}.")
    items = list(islice(value or [], most + 1))
    if len(items) > most:
        raise ValueError(f"{name} may have at most {most:,} entries. Shorten it.")
    return items


def refuse_option(owner: str, name: object, known: Collection[str]) -> NoReturn:
    """Raise for an option that does not exist, and guess at what was meant."""
    guesses = get_close_matches(str(name), known, n=1, cutoff=0.75)
    advice = f"Did you mean {guesses[0]}?" if guesses else "Leave it out."
    raise ValueError(f"{owner} does not support {name}. {advice}")


def _bounds(least: float | None, most: float | None) -> str:
    if least is None:
        return ""
    return f" of at least {least}" if most is None else f" from {least} to {most}"


def config_from(kind: type[Config], arguments: Mapping[str, Any]) -> Config:
    """Return a dataclass, made from those of a call's `arguments` that are named as its fields."""
    names = inspect.signature(kind).parameters
    return kind(**{name: value for name, value in arguments.items() if name in names})
