"""The pictures of chapter 16: an automaton, its masks, and a beam search."""

import torch

from nanoinfer.learn.plots.steering import automaton_diagram, beam_tree, mask_steps
from nanoinfer.plugins.beams.search import Beam
from nanoinfer.plugins.structured.automaton import make_automaton


def test_an_edge_from_a_state_to_itself_is_labelled_under_that_state():
    number = make_automaton([(0, "123456789", 1), (1, "0123456789", 1)], accepting={1})
    [axes] = automaton_diagram(number, {0: (0, 0), 1: (3, 0)}, "A number").axes
    places = {text.get_text(): text.get_position() for text in axes.texts}
    assert places["0"][0] < places["1-9"][0] < places["1"][0] == places["0-9"][0]
    assert places["0-9"][1] > places["1"][1], "y grows downwards"


def test_a_beams_dollar_sign_is_drawn_with_no_backslash():
    [axes] = beam_tree([[Beam((0,), -1.0)]], lambda ids: " $", "Prices").axes
    assert [text.get_text() for text in axes.texts] == ["·$\n-1.00"]


def test_dollar_signs_in_a_masks_tokens_are_not_taken_for_a_formula():
    step = [0], torch.full((8,), 1 / 8), torch.ones(8, dtype=torch.bool)
    assert mask_steps([step], lambda ids: "$^$")._repr_png_()
