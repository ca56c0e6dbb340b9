from types import SimpleNamespace

from nanoinfer.plugins.tools.reasoning import AnswerFinder, ReasoningTags

TOKENIZER = SimpleNamespace(tokens=[b"<think>", b"so", b"</th", b"ink>", b"</think>"])
TAGS = ReasoningTags("<think>", "</think>")


def test_an_end_tag_may_be_spelled_out_across_two_calls():
    finder, ids = AnswerFinder(TAGS, TOKENIZER), [0, 1, 2, 3, 1, 4]
    starts = [finder.start_of_answer(ids[:length]) for length in range(7)]
    assert starts == [0, None, None, None, 4, 4, 4]


def test_one_finder_serves_samples_that_take_turns():
    finder, outputs = AnswerFinder(TAGS, TOKENIZER), [[0, 4], [0, 1, 1], [0, 1, 4, 1], [1, 4], [0]]
    assert [finder.start_of_answer(ids) for ids in outputs] == [2, None, 3, 0, None]
