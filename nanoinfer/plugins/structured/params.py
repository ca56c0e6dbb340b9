"""The format that an answer must have. grammar.py enforces it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from reprlib import repr as short
from typing import Any, Self

from nanoinfer.sampling.config import LogitsProcessor, SamplingConfig
from nanoinfer.text.tokenizer import Tokenizer
from nanoinfer.validation import flag, list_of, refuse_option

MOST_CHOICES = 10_000
LONGEST = 1_000_000  # characters in a schema, a regex, a grammar, or all of the choices


@dataclass(kw_only=True, frozen=True)
class StructuredOutputsParams:
    """Give exactly one of these. docs/sampling.md describes each."""

    json: str | Mapping[str, Any] | type | None = None  # a schema, or a Pydantic model
    regex: str | None = None
    choice: Sequence[str] | None = None
    grammar: str | None = None  # in Lark's syntax, or GBNF
    json_object: bool | None = None

    def __new__(cls, *_: Any, **options: Any) -> Self:
        for name in options.keys() - {field.name for field in fields(cls)}:
            refuse_option(cls.__name__, name, [field.name for field in fields(cls)])
        return super().__new__(cls)

    def __post_init__(self) -> None:
        """Store only immutable values, since they are the key of the compiled grammar's cache."""
        if self.json_object is not None:
            flag("json_object", self.json_object)
            object.__setattr__(self, "json_object", bool(self.json_object) or None)
        given = [name for name, value in vars(self).items() if value is not None]
        if len(given) != 1:
            raise ValueError(
                "StructuredOutputsParams takes exactly one of json, regex, choice, grammar and "
                f"json_object, but was given {' and '.join(given) or 'none'}."
            )
        if self.json is not None:
            object.__setattr__(self, "json", schema_text(self.json))
        if self.choice is not None:
            object.__setattr__(self, "choice", choices(self.choice))
        if not self.json_object:
            [name] = given
            check_text(name, "".join(self.choice) if self.choice else getattr(self, name))

    def logits_processor(self, params: SamplingConfig, tokenizer: Tokenizer) -> LogitsProcessor:
        from nanoinfer.plugins.structured.grammar import FollowGrammar  # which imports torch

        return FollowGrammar(params, tokenizer)


class GuidedDecodingParams(StructuredOutputsParams):
    """The same, under the name that older releases of vLLM give it."""


def schema_text(schema: Any) -> str:
    """Return a schema as JSON text, with its properties in the order that answers will have."""
    try:
        if hasattr(schema, "model_json_schema"):
            schema = schema.model_json_schema()
        elif isinstance(schema, str):
            schema = json.loads(schema)
        if isinstance(schema, Mapping):
            return json.dumps(dict(schema), ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"The JSON schema is not valid JSON ({error}). Correct it.") from None
    raise ValueError(
        f'json must be a schema such as {{"type": "integer"}} or a Pydantic model, '
        f"not {short(schema)}."
    )


def choices(value: object) -> tuple[str, ...]:
    options = tuple(list_of("choice", value, MOST_CHOICES))
    if not options or not all(isinstance(option, str) for option in options):
        raise ValueError(f"choice must be a list of one or more strings, not {short(value)}.")
    return options


def check_text(name: str, text: object) -> None:
    if not isinstance(text, str):
        raise ValueError(f"{name} must be a string, not {short(text)}.")
    if len(text) > LONGEST:
        raise ValueError(f"{name} has {len(text):,} characters. Shorten it to {LONGEST:,}.")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError(f"{name} has a lone surrogate, which is not a character.") from None
