"""What llguidance needs help with, judged by jsonschema and by Pydantic."""

import itertools
import json
from pathlib import Path
from typing import Annotated, Literal

import pytest

from nanoinfer import LLM, SamplingParams
from nanoinfer.plugins.structured.compiler import compile_grammar
from nanoinfer.plugins.structured.params import StructuredOutputsParams as Shape
from nanoinfer.text.tokenizer import Tokenizer

jsonschema = pytest.importorskip("jsonschema")
pydantic = pytest.importorskip("pydantic")


@pytest.fixture(scope="module")
def tokenizer(tiny_model):
    return Tokenizer(tiny_model)


def accepts(matcher, tokenizer, text):
    ids = [*text.encode(), tokenizer.vocab_size]
    return matcher.validate_tokens(ids) == len(ids)


BOUNDS = [-10, -1.5, -1, -0.5, -0.05, 0, 0.05, 0.5, 1, 1.25, 10, 10.5]
DIGITS = ["0", "0.0", "0.01", "0.05", "0.3", "0.5", "0.51", "1", "1.0", "1.1", "1.25", "1.5", "2"]
DIGITS += ["10", "10.0", "10.1", "10.5", "11"]
READ_AS_A_BOUND = ["0.99999999999999999999", "1.00000000000000000001", "0.50000000000000000001"]


@pytest.mark.parametrize("kind", ["number", "integer", ["integer", "null"]])
@pytest.mark.parametrize("lower", ["minimum", "exclusiveMinimum"])
@pytest.mark.parametrize("upper", ["maximum", "exclusiveMaximum"])
def test_a_number_is_allowed_only_if_it_is_within_its_bounds(tokenizer, kind, lower, upper):
    for low, high in itertools.combinations(BOUNDS, 2):
        schema = {"type": kind, lower: low, upper: high}
        fits = jsonschema.Draft202012Validator(schema).is_valid
        if kind == "integer" and not any(map(fits, range(-10, 11))):
            continue
        matcher = compile_grammar(Shape(json={"items": schema}), tokenizer)
        for text in (sign + digits for sign in ("", "-") for digits in DIGITS + READ_AS_A_BOUND):
            value, allowed = json.loads(text), accepts(matcher, tokenizer, f"[{text}]")
            assert fits(value) or not allowed, (schema, text)
            is_plain = text == f"{value:g}" and text != "-0"
            assert allowed or not (fits(value) and is_plain), (schema, text)


def test_a_constant_that_looks_like_a_schema_is_left_alone(tokenizer):
    value = {"exclusiveMinimum": 0, "format": "path"}
    matcher = compile_grammar(Shape(json={"const": value}), tokenizer)
    assert accepts(matcher, tokenizer, json.dumps(value))


class Cat(pydantic.BaseModel, extra="forbid"):
    kind: Literal["cat"] = "cat"
    purrs: bool = True


class Owl(pydantic.BaseModel, extra="forbid"):
    kind: Literal["owl"] = "owl"


Pet = Annotated[Cat | Owl, pydantic.Field(discriminator="kind")]


class Record(pydantic.BaseModel, extra="forbid"):
    pet: Pet
    id: pydantic.UUID4
    path: Path
    data: bytes = pydantic.Field(max_length=40)
    packed: pydantic.Base64Bytes
    secret: pydantic.SecretStr


def test_pydantic_reads_back_its_tagged_unions_and_its_own_formats(tiny_model):
    settings = {"n": 8, "seed": 0, "max_tokens": 125, "logit_bias": {ord('"'): 9}}
    params = SamplingParams(structured_outputs=Shape(json=Record), **settings)
    # This model has room for few tokens, so the fields are tried in two halves.
    llm = LLM(tiny_model)
    for names in ["pet", "id"], ["path", "data", "packed", "secret"]:
        fields = {
            name: (Record.model_fields[name].annotation, Record.model_fields[name])
            for name in names
        }
        model = pydantic.create_model("Half", __config__={"extra": "forbid"}, **fields)
        params.structured_outputs = Shape(json=model)
        for answer in llm.generate("a", params, use_tqdm=False)[0].outputs:
            model.model_validate_json(answer.text)


def test_a_tagged_union_allows_each_branch_but_only_with_its_tag(tokenizer):
    matcher = compile_grammar(Shape(json=pydantic.TypeAdapter(Pet).json_schema()), tokenizer)
    for text in '{"kind": "cat", "purrs": false}', '{"kind": "owl"}':
        assert accepts(matcher, tokenizer, text)
    for text in "{}", '{"purrs": false}', '{"kind": "owl", "purrs": false}':
        assert not accepts(matcher, tokenizer, text)


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "string", "format": "colour"}, "colour"),
        ({"oneOf": [{"type": "integer"}, {"minimum": 0}]}, "oneOf"),
    ],
)
def test_a_refusal_names_no_option_that_we_lack(tokenizer, schema, cause):
    with pytest.raises(ValueError, match=cause) as refusal:
        compile_grammar(Shape(json=schema), tokenizer)
    assert "lenient" not in str(refusal.value) and "coerce" not in str(refusal.value)


def test_10000_choices_and_1000_optional_properties_work(tiny_model):
    options = [f"{i} apples" for i in range(10_000)]
    properties = {f"field_{i}": {"type": "boolean"} for i in range(1000)}
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    params = [
        SamplingParams(n=4, seed=0, max_tokens=120, structured_outputs=shape, logit_bias=bias)
        for shape, bias in [
            (Shape(choice=options), None),
            (Shape(json=schema), {ord('"'): 50, ord("}"): 9}),
        ]
    ]
    chosen, objects = LLM(tiny_model).generate(["a", "b"], params, use_tqdm=False)
    assert all(answer.text in options for answer in chosen.outputs)
    for answer in objects.outputs:
        assert {*json.loads(answer.text)} & {*properties}


def test_large_bounds_lose_no_whole_number(tokenizer):
    low = 1_700_000_000_000
    bounded = {"$ref": "#/$defs/whole", "exclusiveMinimum": low, "exclusiveMaximum": low + 3}
    schema = {"$defs": {"whole": {"type": "integer"}}, "items": bounded}
    matcher = compile_grammar(Shape(json=schema), tokenizer)
    assert [n for n in range(4) if accepts(matcher, tokenizer, f"[{low + n}]")] == [1, 2]
