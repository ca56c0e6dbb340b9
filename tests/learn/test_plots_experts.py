"""The drawings of chapter 22 show the routing that they are given."""

import torch

from nanoinfer.learn.plots.experts import (
    expert_loads,
    grouping_diagram,
    mixture_diagram,
    routing_map,
)


def test_only_the_chosen_experts_are_read_and_have_a_share():
    picture = mixture_diagram(3, {2: 0.75, 0: 0.25})
    assert picture._repr_png_()[0].startswith(b"\x89PNG")
    rows = {text.get_text(): text.get_position()[1] for text in picture.axes[0].texts}
    assert [text for text in rows if "not read" in text] == ["expert 1: not read"]
    assert (rows["times 0.25"], rows["times 0.75"]) == (0.5, 2.5)


def test_each_expert_is_drawn_with_the_tokens_that_chose_it():
    _, right = grouping_diagram([[2, 0], [2, 3], [0, 2]], 4).axes
    rows = [[t.get_text() for t in right.texts if int(t.get_position()[1]) == e] for e in range(4)]
    assert rows == [
        ["expert 0", "token 0", "token 2"],
        ["expert 1", "no tokens, so it is not read"],
        ["expert 2", "token 0", "token 1", "token 2"],
        ["expert 3", "token 1"],
    ]


def test_a_share_is_drawn_in_its_tokens_row_and_its_experts_column():
    experts, shares = torch.tensor([[2, 0], [1, 2]]), torch.tensor([[0.75, 0.25], [0.5, 0.5]])
    axes = routing_map(["a", " b"], experts, shares, count=4, title="A layer").axes[0]
    assert axes.images[0].get_array().tolist() == [[0.25, 0, 0.75, 0], [0, 0.5, 0.5, 0]]


def test_dollar_signs_in_a_token_are_not_taken_for_a_formula():
    picture = routing_map(["$^$"], torch.tensor([[0]]), torch.ones(1, 1), count=2, title="A layer")
    assert picture._repr_png_()


def test_a_load_is_a_percentage_of_the_tokens_beside_the_even_load():
    (axes,) = expert_loads({"layer 0": torch.tensor([[2, 0], [1, 2]])}, 5).axes
    assert [bar.get_height() for bar in axes.patches] == [50, 50, 100, 0, 0]
    assert list(axes.lines[0].get_ydata()) == [40, 40]
