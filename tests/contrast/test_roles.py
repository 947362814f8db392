"""Roles on linear heads that are small enough to work out by hand."""

import pytest
import torch
from torch import nn

from ratherthan.concepts.groups import Groups
from ratherthan.concepts.names import Concept
from ratherthan.concepts.swaps import Swaps
from ratherthan.contrast import swap_search
from ratherthan.contrast.roles import swap_reasons
from ratherthan.graph.split import Split, State
from ratherthan.models.decision import TopClass
from ratherthan.models.loading import load_classifier


def roles(weight, views, donor, channels=None, *, centres=(), weights=(), limit=16):
    """By concept id. Class 0 is the fact and class 1 the foil; `views` starts with the query."""
    weight, views, donor = (torch.tensor(values, dtype=torch.float32) for values in (weight, views, donor))
    count = len(donor)
    model = nn.Sequential(nn.Flatten(), nn.Linear(3, count), nn.Linear(count, len(weight), bias=False))
    model[2].weight.data = weight
    split = Split(load_classifier(model, {"size": 1}).graph, "1", torch.device("cpu"))
    groups, decision = Groups(channels or tuple((c,) for c in range(count)), centres, weights, far=0), TopClass(0, 1)
    swaps = Swaps(split, groups, State(views[:, None]), views @ weight.T, donor[None])
    choice = swap_search.choose(swaps, decision, -float(decision.lag(weight @ donor)), limit)
    concepts = [Concept(id, groups.channels[id]) for id in choice.ids]
    return {reason.concept.id: reason.role for reason in swap_reasons(swaps, concepts, choice, decision)}


def test_what_only_beats_a_third_class_is_no_reason():
    # The first swap leaves the logits at -0.5, 2 and 5. The second raises the margin, but beats the third class.
    weight = [[8, -0.5, 0], [0, 0, 2], [0, 5, 0]]
    assert roles(weight, [[1, 1, 1]], [0, 0, 1]) == {0: "reason", 1: "third_class"}


def test_what_only_holds_in_a_view_is_no_reason():
    assert roles([[4, 4, 0], [0, 0, 2]], [[1, 0, 1], [1, 1, 1]], [0, 0, 1]) == {0: "reason", 1: "view"}


def test_all_of_a_tiny_fall_is_no_reason():
    weight = [[1] * 200 + [0], [0] * 200 + [1]]
    assert [*roles(weight, [[1] * 201], [0] * 200 + [1], limit=1).values()] == ["minor"]


@pytest.mark.parametrize(
    ("query", "donor", "role"),
    [
        ([3, 1], [0, 1], "reason"),
        ([1, 0], [1, 3], "reason"),
        ([2.1, 1], [0, 3], "differs"),  # As much in both.
    ],
)
def test_more_and_less_are_said_only_of_a_clear_difference(query, donor, role):
    assert roles([[1, 0], [0, 1]], [query], donor, ((0, 1),)) == {0: role}


def test_more_of_what_speaks_for_the_foil_is_not_the_reason():
    # Both channels of the concept speak for the foil. The query has twice as much, but of the weak one.
    assert roles([[0, 0, 3], [1, 8, 0]], [[2, 0, 1]], [0, 1, 1], ((0, 1), (2,))) == {0: "differs"}


def test_in_a_signed_layer_a_concept_counts_from_its_centre():
    # The concept is present below 5, and lower values speak for the fact.
    signed = {"centres": (5.0, 0.0), "weights": (-1.0, 1.0)}
    assert roles([[0, 4], [1, 0]], [[1, 1]], [6, 1], **signed) == {0: "reason"}
