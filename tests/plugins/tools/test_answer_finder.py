from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from nanoinfer.plugins.tools.reasoning import AnswerFinder, ReasoningTags

TOKENIZER = SimpleNamespace(tokens=[b"<think>", b"so", b"</th", b"ink>", b"</think>", b"\n"])
TAGS = ReasoningTags("<think>", "</think>")


def test_an_end_tag_may_be_spelled_out_across_two_calls():
    finder, ids = AnswerFinder(TAGS, TOKENIZER), [0, 1, 2, 3, 1, 4]
    starts = [finder.start_of_answer(ids[:length]) for length in range(7)]
    assert starts == [0, None, None, None, 4, 4, 4]


def test_one_finder_serves_samples_that_take_turns():
    finder, outputs = AnswerFinder(TAGS, TOKENIZER), [[0, 4], [0, 1, 1], [0, 1, 4, 1], [1, 4], [0]]
    assert [finder.start_of_answer(ids) for ids in outputs] == [2, None, 3, 0, None]


def test_samples_that_take_turns_have_each_token_decoded_once():
    decoded = []

    class Tokens:
        def __getitem__(self, token_id):
            decoded.append(token_id)
            return TOKENIZER.tokens[token_id]

    finder = AnswerFinder(TAGS, SimpleNamespace(tokens=Tokens()))
    outputs = [0, *[1] * 99], [0, 5, *[1] * 98]
    for length in range(101):
        assert [finder.count_reasoning(ids[:length]) for ids in outputs] == [length, length]
    assert len(decoded) == 200


@given(st.lists(st.tuples(st.integers(0, 8), st.lists(st.integers(0, 5), max_size=4))))
def test_earlier_calls_never_change_the_result(edits):
    """Each call keeps some of the last one's tokens, and adds others."""
    finder, ids = AnswerFinder(TAGS, TOKENIZER), []
    for kept, added in edits:
        ids = [*(ids[:kept] or [0]), *added] if kept else added
        texts = [b"".join(TOKENIZER.tokens[i] for i in ids[:n]) for n in range(len(ids) + 1)]
        end = next((n for n, text in enumerate(texts) if b"</think>" in text), None)
        reasons = texts[-1].lstrip().startswith(b"<think>")
        assert finder.start_of_answer(ids) == (end if reasons else 0)
