"""Tools through LLM.chat. The model is random, so only the grammar can make its calls valid."""

import json
from unittest.mock import Mock

import pytest

from nanoinfer import LLM, SamplingParams, StructuredOutputsParams
from nanoinfer.api import chat_setup
from nanoinfer.api.chat_setup import template_tools
from tests.tiny_tools import (
    MAY_THINK,
    MUST_THINK,
    NO_TOOLS,
    TEMPLATES,
    TOOLS,
    assert_valid,
    each_call,
    save_tool_model,
    template,
    tool,
)

pytest.importorskip("llguidance")
HI = [{"role": "user", "content": "Hi"}]
CALL = '<tool_call>\n{"name": "add", "arguments": {"a": 1, "b": 2}}\n</tool_call>'
XML = "Qwen3.5 and Qwen3-Coder"


@pytest.fixture(scope="module")
def llm(tmp_path_factory):
    return LLM(save_tool_model(tmp_path_factory.mktemp("tools")))


def saying(llm, *pieces):
    """Return settings under which the model says the pieces, as far as it is allowed to."""
    encode = llm.engine.tokenizer.encode
    ids = [*(i for piece in pieces for i in encode(piece)), *encode("<|endoftext|>")]

    def prefer(prompt_ids, output_ids, logits):
        logits[ids[min(len(output_ids), len(ids) - 1)]] += 1000
        return logits

    return SamplingParams(temperature=0, max_tokens=300, logits_processors=[prefer])


def answer(llm, params, messages=HI, **options):
    [output] = llm.chat(messages, params, False, **{"tools": TOOLS} | options)
    return output.outputs[0]


def functions(answer):
    calls = [call["function"] for call in answer.message.get("tool_calls", [])]
    return [(call["name"], json.loads(call["arguments"])) for call in calls]


@pytest.mark.parametrize("name", [*TEMPLATES, None])
def test_every_required_call_is_valid_in_the_templates_own_format(llm, name):
    source = TEMPLATES.get(name, NO_TOOLS)
    format = template_tools(source, llm.engine.tokenizer).format
    assert (format and format.name) == name
    params = SamplingParams(n=12, seed=0, max_tokens=90, temperature=5, logit_bias={ord('"'): 15})
    [output] = llm.chat(
        HI, params, False, tools=TOOLS, tool_choice="required", chat_template=source
    )
    finished = [each for each in output.outputs if each.finish_reason == "stop"]
    assert finished and all(functions(each) and not each.message["content"] for each in finished)
    calls = [call for each in output.outputs for call in each.message.get("tool_calls", [])]
    assert len({call["function"]["name"] for call in calls}) > 1
    for call in calls:
        assert_valid(call)


@pytest.mark.parametrize(
    ("name", "pieces"),
    [
        ("Hermes", ["So. ", "<tool_call>"]),
        ("Hermes", ["So. ", *"<tool_call>"]),
        ("Hermes", ["So. ", *"<tool_call", ">x", ">"]),  # a token that would run past the marker
        ("Granite 3", ["So. ", "<|tool_call|>"]),
        ("Mistral", ["So. ", "[TOOL_CALLS]"]),
        ("Mistral, since Small 3.2", ["So. ", *"[TOOL_CALLS]"]),
        ("Llama 3", ['{"name": "']),
        ("Llama 3", ['<|python_tag|>{"name": "']),
        (XML, ["So. ", "<tool_call>"]),
    ],
)
def test_once_a_model_has_begun_a_call_it_cannot_write_nonsense(llm, name, pieces):
    params = saying(llm, *pieces, "nonsense")
    result = answer(llm, params, tools=TOOLS[:1], chat_template=TEMPLATES[name])
    if ">x" in pieces:
        assert "<tool_call>x" not in result.text
        return
    assert result.message["content"] == "So." * (name != "Llama 3")
    assert_valid(result.message["tool_calls"][0])
    assert "<|" not in result.text and ("[TOOL" in result.text) == ("3.2" in name)


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_model_may_answer_without_a_call(llm, name):
    text = 'A <tool> is {"name": "x"} é '
    result = answer(llm, saying(llm, text), chat_template=TEMPLATES[name])
    assert result.message == {"role": "assistant", "content": text}


def test_tool_choice_and_parallel_calls_limit_what_is_called(llm):
    twice, add = saying(llm, CALL, "\n", CALL), ("add", {"a": 1, "b": 2})
    assert functions(answer(llm, twice)) == [add, add]
    assert functions(answer(llm, twice, parallel_tool_calls=False)) == [add]
    assert functions(answer(llm, twice, chat_template=NO_TOOLS)) == [add]
    assert answer(llm, twice, tool_choice="none").message["content"] == f"{CALL}\n{CALL}"
    now = {"type": "function", "function": {"name": "now"}}
    assert functions(answer(llm, twice, tool_choice=now)) == [("now", {})]
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [now]}}
    assert functions(answer(llm, twice, tool_choice=allowed))[0] == ("now", {})
    assert functions(answer(llm, saying(llm, "No"), tool_choice=allowed)) == []


def test_a_call_that_is_cut_short_is_not_in_the_message(llm):
    params = saying(llm, CALL, "\n", CALL)
    params.max_tokens = 90
    result = answer(llm, params)
    assert (result.finish_reason, result.text.count('"a": 1'), len(functions(result))) == (
        "length",
        2,
        1,
    )


def test_arguments_that_are_written_one_by_one_keep_their_types(llm):
    parameters = {"text": '12\n"', "n": 12, "mood": "calm", "tags": '["a"]'}
    parameters |= {"place": "Oslo", "note": "null"}
    text = "".join(f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in parameters.items())
    own = tool(
        "f",
        ["text"],
        text={"anyOf": [{"type": "string"}, {"type": "null"}]},
        unused={"type": "boolean"},
        n={"type": "integer"},
        mood={"$ref": "#/$defs/Mood"},
        tags={"$ref": "#/$defs/Tags"},
        place={"type": "string", "minLength": 1, "maxLength": 4},
        note={"type": ["string", "null"]},
    )
    own["function"]["parameters"]["$defs"] = {"Tags": {"type": "array", "items": {"const": "a"}}}
    own["function"]["parameters"]["$defs"]["Mood"] = {"type": "string", "enum": ["calm"]}
    params = saying(llm, f"<tool_call>\n<function=f>\n{text}</function>\n</tool_call>")
    result = answer(llm, params, tools=[own], chat_template=TEMPLATES[XML])
    assert functions(result) == [("f", parameters | {"tags": ["a"], "note": None})]

    own["function"]["parameters"]["minProperties"] = 2
    with pytest.raises(ValueError, match="the parameters of f must list their properties"):
        answer(llm, params, tools=[own], tool_choice="auto", chat_template=TEMPLATES[XML])


@pytest.mark.parametrize("name", ["Hermes", "Mistral, since Small 3.2", XML])
def test_an_answer_is_a_call_or_else_fits_its_schema_whatever_it_quotes(llm, name):
    options = {"chat_template": TEMPLATES[name], "tool_choice": "auto", "tools": TOOLS[3:]}
    quotation = '{"x": "<tool_call>[TOOL_CALLS]evil[ARGS]{a}"}'
    marker = "[TOOL_CALLS]" if "Mistral" in name else "<tool_call>"
    for pieces, calls, content in ([marker], 1, ""), (quotation, 0, quotation):
        params = saying(llm, *pieces)
        params.structured_outputs = StructuredOutputsParams(json_object=True)
        result = answer(llm, params, parallel_tool_calls=False, **options)
        assert (len(functions(result)), result.message["content"]) == (calls, content)
    with pytest.raises(ValueError, match="cannot be told from an answer in JSON"):
        answer(llm, params, **options | {"chat_template": TEMPLATES["Llama 3"]})


@pytest.mark.parametrize("before", [" \n", "<think>a</think>\n", "\n<think>a</think>"])
def test_white_space_does_not_get_a_call_past_the_grammar(llm, before):
    params = saying(llm, before, '{"name": "nope", "parameters": {oops}}')
    source = TEMPLATES["Llama 3"] + "{# </think> #}"
    assert functions(answer(llm, params, tools=TOOLS[3:], chat_template=source)) == [("now", {})]


def test_a_special_token_cannot_hide_the_end_of_the_reasoning(llm):
    params = saying(llm, "<think></th", "[ARGS]", "ink><tool_call>", '\n{"name": "nope"')
    params.logit_bias = {ord("x"): 100}
    result = answer(llm, params, tools=TOOLS[3:], thinking_token_budget=40)
    assert result.message["reasoning"].startswith("</thxink>")


def test_a_message_that_is_continued_may_be_inside_its_reasoning(llm):
    options = {"continue_final_message": True, "add_generation_prompt": False, "tools": None}
    for start, reasoning in ("<think>so far", "more"), ("So", None):
        messages = [*HI, {"role": "assistant", "content": start}]
        result = answer(llm, saying(llm, "more</think>Yes"), messages, **options)
        assert result.message.get("reasoning") == reasoning


def test_a_template_gets_a_conversation_in_a_form_that_it_accepts(llm):
    call = {"id": "call_12345678", "function": {"name": "now", "arguments": ""}}
    messages = [*HI, {"role": "assistant", "tool_calls": [call]}]
    messages.append({"role": "tool", "tool_call_id": call["id"], "content": "Noon"})
    refusing = "{% for m in messages if CASE %}{{ raise_exception('No') }}{% endfor %}"
    for source in (
        refusing.replace("CASE", "m.role == 'system'") + NO_TOOLS,
        refusing.replace("CASE", "m.tool_call_id | length not in (0, 9)") + TEMPLATES["Mistral"],
        TEMPLATES[XML],
    ):
        options = {"tools": TOOLS, "tool_choice": "auto", "chat_template": source}
        [output] = llm.chat(messages, SamplingParams(max_tokens=1), False, **options)
        assert "add_note" in output.prompt and "Noon" in output.prompt


@pytest.mark.parametrize("source", [TEMPLATES["Hermes"], TEMPLATES["Granite 3"], NO_TOOLS])
def test_the_next_turn_shows_the_call_and_its_result_and_begins_as_the_last_did(
    llm, source, caplog
):
    options = {"tools": TOOLS[:1], "chat_template": source, "tool_choice": "required"}
    [first] = llm.chat(HI, saying(llm, ""), False, parallel_tool_calls=False, **options)
    message = first.outputs[0].message
    result = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "RESULT"}
    [second] = llm.chat([*HI, message, result, result], SamplingParams(max_tokens=1), **options)
    assert '"name": "add"' in first.prompt and second.prompt.count("RESULT") == 2
    assert first.outputs[0].text in second.prompt
    assert second.prompt.startswith(first.prompt.removesuffix("assistant: "))
    assert ("tool: " in second.prompt or ">tool<" in second.prompt) == (source != NO_TOOLS)
    assert not caplog.records


def test_reasoning_is_kept_apart_and_a_grammar_starts_after_it(llm):
    thought = "<think>\nUse <tool_call>?\n</think>"
    result = answer(
        llm, saying(llm, thought, "\n\n", "No"), tools=TOOLS[3:], tool_choice="required"
    )
    assert result.text.startswith(f"{thought}\n\n<tool_call>")
    assert (result.message["reasoning"], functions(result)[0]) == ("Use <tool_call>?", ("now", {}))

    params = saying(llm, thought, "maybe")
    params.structured_outputs = StructuredOutputsParams(choice=["yes"])
    assert answer(llm, params, tools=None).text == "yes", "as a caller who parses the text expects"
    assert answer(llm, params, tools=None, thinking_token_budget=99).text == thought + "yes"


@pytest.mark.parametrize(("source", "start"), [(MAY_THINK, "<think>"), (MUST_THINK, "")])
@pytest.mark.parametrize("budget", [0, 3])
def test_reasoning_ends_at_its_budget(llm, source, start, budget):
    params = saying(llm, start + "abcdefg")
    result = answer(llm, params, tools=None, chat_template=source, thinking_token_budget=budget)
    assert result.message.get("reasoning", "") == "abc"[:budget]
    assert result.message["content"] == "abcdefg"[budget + 1 :]


def test_tags_that_are_special_tokens_are_seen_by_the_parser_alone(llm):
    params, source = saying(llm, "[THINK]Hm[/THINK]Yes"), template("{# [/THINK] #}")
    result = answer(llm, params, tools=None, chat_template=source)
    assert (result.text, result.message["reasoning"]) == ("HmYes", "Hm")


def test_a_seed_gives_the_same_calls_in_a_batch_and_with_speculation(llm, c_kernels):
    params = [SamplingParams(seed=seed, max_tokens=60, logit_bias={263: 9}) for seed in range(4)]
    options = {"tools": TOOLS, "tool_choice": "required", "thinking_token_budget": 5}
    other = LLM(llm.engine.tokenizer.folder, speculative_config={"method": "ngram"})
    together = [output.outputs[0] for output in other.chat([HI] * 4, params, False, **options)]
    assert together == [answer(llm, each, **options) for each in params]
    assert any("reasoning" in each.message for each in together)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tools": [{"type": "web_search"}]}, "must be a function"),
        ({"tools": [tool('a"b', [])]}, "needs a name"),
        ({"tools": TOOLS + TOOLS[:1]}, "Two of the tools are called add"),
        ({"tools": [{"name": "f", "parameters": {"type": "array"}}]}, "parameters of f must be"),
        ({"tools": [*TOOLS, tool("f", ["a"], a={"not": {"const": 1}})]}, "of f cannot be enforced"),
        ({"tools": [tool(f"f{i}", []) for i in range(513)]}, "at most 512"),
        ({"tools": [], "tool_choice": "required"}, "there are no tools"),
        ({"tool_choice": "any"}, "auto, none, required"),
        ({"tool_choice": {"type": "function", "function": {"name": "sub"}}}, "names sub"),
        ({"parallel_tool_calls": "no"}, "parallel_tool_calls"),
        ({"thinking_token_budget": -1}, "thinking_token_budget"),
    ],
)
def test_what_is_wrong_is_named(llm, options, message):
    with pytest.raises(ValueError, match=message):
        answer(llm, None, **{"tool_choice": "auto"} | options)


def test_with_no_tool_choice_what_cannot_be_enforced_comes_back_as_text(llm, caplog):
    strange = template(each_call("call:NAME"))
    for options in {"tools": [{"type": "web_search"}]}, {"chat_template": strange}:
        caplog.clear()
        assert answer(llm, saying(llm, CALL), **options).message["content"] == CALL
        assert "come back as plain text" in caplog.text
    assert functions(answer(llm, saying(llm, CALL), chat_template=strange, tool_choice="auto"))

    params = saying(llm, "<think>")
    params.structured_outputs = StructuredOutputsParams(choice=["yes"])
    assert answer(llm, params).text == "yes"


def test_conversations_share_a_grammar_unless_their_answer_schemas_differ(llm, monkeypatch):
    tool_grammar = Mock(wraps=chat_setup.tool_grammar)
    monkeypatch.setattr(chat_setup, "tool_grammar", tool_grammar)
    no_call = {ord("1"): 100, ord("2"): 100}
    shapes = [StructuredOutputsParams(json={"const": number}) for number in (1, 2, 1, 2)]
    params = [SamplingParams(structured_outputs=shape, logit_bias=no_call) for shape in shapes]
    outputs = llm.chat([HI] * 4, params, False, tools=TOOLS, tool_choice="auto")
    assert [output.outputs[0].text for output in outputs] == ["1", "2", "1", "2"]
    assert tool_grammar.call_count == 2
