"""Verified contrasts, checked with a plain forward hook on the unmodified model."""

import copy
import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from small import CLASSES, OPTIONS, SmallNet, as_input, drawings
from torch import nn

import ratherthan
from ratherthan import RatherthanError
from ratherthan.concepts.clustering import bounded_clusters
from ratherthan.concepts.groups import Groups
from ratherthan.concepts.swaps import Swaps
from ratherthan.contrast import swap_search
from ratherthan.data.views import with_views
from ratherthan.graph.split import Split, State
from ratherthan.models.decision import TopClass
from ratherthan.models.loading import load_classifier


def swapped(model, query, near_miss, channels):
    """The logits of a batch of queries."""
    donor = model.features(near_miss[None])

    def swap(module, inputs, output):
        output[:, channels] = donor[:, channels]

    with torch.no_grad(), model.features.register_forward_hook(swap):
        return model(query)


@pytest.fixture(scope="module")
def cases(gallery, image_folder):
    files = sorted(image_folder.glob("*/*.png"))
    return [
        (why, as_input(Image.open(file)), as_input(Image.open(image_folder / why.near_miss.path)))
        for file, why in zip(files, gallery.explain_many(files, concepts="groups", max_concepts=24), strict=True)
    ]


def test_the_swap_flips_the_real_model(cases, small_model):
    for why, query, near_miss in cases:
        fact, foil = CLASSES.index(why.fact), CLASSES.index(why.foil)
        (before,), (after,) = (swapped(small_model, query[None], near_miss, c) for c in ([], why.contrast.channels))
        assert (before.argmax(), after.argmax(), why.prediction_after_swap) == (fact, foil, why.foil)
        assert why.margin == pytest.approx(float(before[fact] - before[foil]), abs=1e-3)
        assert why.margin_after_swap == pytest.approx(float(after[fact] - after[foil]), abs=1e-2)


def test_no_concept_can_be_dropped(cases, small_model):
    for why, query, near_miss in cases:
        fact, foil = CLASSES.index(why.fact), CLASSES.index(why.foil)
        (donor,) = small_model(near_miss[None]).detach()

        def lead_beyond_safety(channels, query=query, near_miss=near_miss, fact=fact, foil=foil, donor=donor):
            logits = swapped(small_model, with_views(query[None], 2), near_miss, channels)
            before = swapped(small_model, with_views(query[None], 2), near_miss, [])
            lead, margins = donor[foil] - donor[fact], (before[:, fact] - before[:, foil]).clamp(min=0)
            needed = torch.maximum(torch.minimum(0.08 * (lead + margins), lead / 2), (lead - margins) / 2)
            return float((logits[:, foil] - logits[:, fact] - needed).min())

        assert lead_beyond_safety(why.contrast.channels) > -0.01
        for reason in why.contrast.reasons[: len(why.contrast.reasons) * (len(why.contrast.reasons) > 1)]:
            assert lead_beyond_safety([c for c in why.contrast.channels if c not in reason.concept.channels]) < 0.02


def test_shares_are_parts_of_the_fall_in_order(cases):
    for why, _, _ in cases:
        shares = [reason.relevance for reason in why.contrast.reasons]
        assert shares == sorted(shares, reverse=True)
        if why.margin - why.margin_after_swap > 0.1:
            # This head is linear, so a concept's share is what it does alone.
            alone = [why.margin - why.what_if([reason.concept.id]).margin for reason in why.contrast.reasons]
            assert shares == pytest.approx([fall / (why.margin - why.margin_after_swap) for fall in alone], abs=1e-3)


def test_the_sentence_is_true(cases, small_model):
    for why, query, near_miss in cases:
        activity = small_model.features(torch.stack([query, near_miss])).detach()
        for reason in why.contrast.reasons:
            here, there = activity[:, list(reason.concept.channels)].mean((1, 2, 3)).tolist()
            assert (reason.side == "contains") == (here > there)
            assert not reason.nearly_absent or min(here, there) < 0.21 * max(here, there)
        said = {(reason.side, reason.nearly_absent) for reason in why.contrast.reasons if reason.role == "reason"}
        assert ("does not contain" in why.sentence) == (("lacks", True) in said)
        assert ("shows more of" in why.sentence) == (("contains", False) in said)


def test_a_batch_explains_as_single_calls_do(cases, gallery):
    for index in (0, 9, 32):
        assert gallery.explain(index, concepts="groups", max_concepts=24).sentence == cases[index][0].sentence


def test_a_list_that_does_not_flip_says_so(cases, gallery):
    longest = max(range(len(cases)), key=lambda index: cases[index][0].margin)
    why = gallery.explain(longest, concepts="channels", max_concepts=1)
    assert (why.contrast.status, why.prediction_after_swap) == ("partial", why.fact)
    assert "No short list" in why.sentence
    assert why.margin_after_swap == pytest.approx(min(why.what_if([c]).margin for c in range(48)), abs=0.5)


def test_choosing_the_near_miss(gallery, image_folder, small_model):
    vase = int(gallery.store.table.correct(1)[-1])
    teapot = int(gallery.store.table.correct(0)[0])
    (path,) = gallery.store.table.paths([vase])
    by_path, by_index = (gallery.explain(teapot, near_miss=chosen) for chosen in (image_folder / path, vase))
    assert by_path.near_miss.index == by_index.near_miss.index == vase
    assert by_path.sentence == by_index.sentence
    with pytest.raises(RatherthanError, match="near miss as 'teapot'"):
        gallery.explain(teapot, near_miss=teapot)


def test_notes_on_a_far_near_miss_and_a_fragile_prediction(cases, gallery, small_model):
    for why, query, _ in cases:
        is_fragile = len(set(small_model(with_views(query[None], 2)).argmax(1).tolist())) > 1
        assert any("fragile" in note for note in why.contrast.notes) == is_fragile
    noise = 3 * torch.randn(3, 48, 48, generator=torch.Generator().manual_seed(0)).sign()
    why = gallery.explain(noise, concepts="groups")
    assert any("far away" in note for note in why.contrast.notes) == (
        why.near_miss.similarity < gallery.store.groups.far
    )


@pytest.fixture(scope="module")
def three_classes(small_model):
    """A third class, "jug", that never wins; and a teapot that is labelled so."""
    model = SmallNet(3).eval()
    model.features = copy.deepcopy(small_model.features)
    model.fc.weight.data = torch.cat([small_model.fc.weight, small_model.fc.weight.mean(0, keepdim=True)]).detach()
    model.fc.bias.data = torch.cat([small_model.fc.bias, small_model.fc.bias.mean()[None] - 1]).detach()
    images = [*drawings(6), (drawings(1, 900)[0][0], "jug")]
    return model, ratherthan.index(model, images, classes=[*CLASSES, "jug"], names=False, **OPTIONS)


def test_without_a_correct_image_of_the_foil_the_shares_are_marked_unverified(three_classes):
    model, gallery = three_classes
    image = drawings(1, 900)[0][0]
    found = gallery.explain(image).to_dict()
    assert (found["foil"], found["status"], found["near_miss"], found["margin_after_swap"]) == (
        "jug",
        "unverified",
        None,
        None,
    )
    assert "unverified" in found["sentence"]
    pull = model.fc.weight[CLASSES.index(found["fact"])] - model.fc.weight[2]
    terms = (model.features(as_input(image)[None]).mean((2, 3))[0] * pull).detach()
    groups = gallery.concepts.all(kind="groups")
    evidence = torch.stack([terms[list(concept.channels)].sum() for concept in groups]).clamp(min=0)
    assert [c["relevance"] for c in found["contains"]] == pytest.approx(
        (evidence / evidence.sum()).topk(5).values.tolist(), abs=1e-3
    )
    with pytest.raises(RatherthanError, match="no correctly classified image of 'jug'"):
        gallery.explain(image, method="paper")


@given(st.integers(0, 10_000))
def test_the_foil_must_beat_every_class(linear_split, seed):
    split, weight = linear_split
    query, donor = torch.randn(2, 1, 1, 12, generator=torch.Generator().manual_seed(seed))
    (before,), (theirs,) = query[0] @ weight.T, donor[0] @ weight.T
    foil = int(theirs.argmax())
    if foil == before.argmax():
        return
    swaps = Swaps(split, Groups(tuple((c,) for c in range(12)), (), (), far=0), State(query), before[None], donor[0])
    choice = swap_search.choose(swaps, TopClass(int(before.argmax()), foil), float(-theirs.topk(2).values.diff()), 12)
    mixed = torch.where(torch.isin(torch.arange(12), torch.tensor(choice.ids)), donor, query)
    assert choice.flips
    assert (mixed[0, 0] @ weight.T).argmax() == foil


@pytest.fixture(scope="module")
def linear_split():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(3, 12), nn.Linear(12, 30, bias=False))
    return Split(load_classifier(model, {"size": 1}).graph, "1", torch.device("cpu")), model[2].weight.detach()


def test_a_negative_logit_and_no_positive_evidence(small_model):
    model = copy.deepcopy(small_model)
    model.fc.weight.data -= model.fc.weight.data.max() + 1
    gallery = ratherthan.index(model, drawings(6), classes=CLASSES, names=False, **OPTIONS)
    by_paper, checked = (gallery.explain(0, method=method) for method in ("paper", "verified"))
    json.dumps([by_paper.to_dict(), checked.to_dict()], allow_nan=False)
    assert by_paper.sentence.endswith("no concept of very strong relevance sets it apart from its near miss.")
    assert checked.prediction_after_swap == checked.foil
    assert checked.heatmaps().abs().sum() > 0


@given(st.integers(0, 1000), st.integers(2, 6), st.integers(0, 4))
def test_clusters_cover_every_point_once_within_their_bound(seed, count, room):
    points = torch.randn(24, 5, generator=torch.Generator().manual_seed(seed)) + 2
    points = nn.functional.normalize(points)
    capacity = -(-24 // count) + room
    clusters = bounded_clusters(points @ points.T, count, capacity, seed)
    assert sorted(point for cluster in clusters for point in cluster) == list(range(24))
    assert max(map(len, clusters)) <= capacity


def test_clusters_find_planted_groups():
    truth = torch.arange(40) % 5
    points = nn.functional.normalize(
        torch.eye(5)[truth] + 0.1 * torch.randn(40, 5, generator=torch.Generator().manual_seed(0))
    )
    assert sorted(bounded_clusters(points @ points.T, 5, 16, 0)) == [list(range(k, 40, 5)) for k in range(5)]


def test_a_swap_builds_no_relevance_rules(own_gallery, monkeypatch):
    monkeypatch.delattr("ratherthan.relevance.attribution.with_rules")
    why = own_gallery.explain(0, concepts="groups")
    assert why.what_if([reason.concept.id for reason in why.contrast.reasons]).prediction == why.foil
