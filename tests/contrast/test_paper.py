"""The paper's method against Algorithm 1, followed line by line with the plain model and zennit-crp."""

import copy
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from peer import Peer
from PIL import Image
from small import CLASSES, as_input, drawings

from ratherthan import RatherthanError
from ratherthan.contrast import paper


def naive_ranges(relevance):
    positive = [max(0.0, value) for value in relevance]
    ranges, total, running = {name: set() for name in paper.RANGES}, sum(sorted(positive, reverse=True)), 0.0
    for channel in sorted(range(len(positive)), key=lambda c: -positive[c]):
        running += positive[channel]
        quarter = 3 if positive[channel] == 0 else sum(running > bound * total for bound in (0.25, 0.5, 0.75))
        ranges[paper.RANGES[quarter]].add(channel)
    return ranges


def algorithm_1(model, examples, query, fact, foil):
    peer = Peer(copy.deepcopy(model), "features")
    max_similarity, best_match = -1, None
    embedding = model.features(query[None]).flatten()
    for index, (image, label) in enumerate(examples):
        if label == foil and model(image[None]).argmax() == label:
            other = model.features(image[None]).flatten()
            similarity = (embedding @ other / math.sqrt((embedding @ embedding).item() * (other @ other).item())).item()
            if similarity > max_similarity:
                max_similarity, best_match = similarity, index
    ours = naive_ranges(peer.relevance(query[None], fact)[0].tolist())
    theirs = naive_ranges(peer.relevance(examples[best_match][0][None], foil)[0].tolist())
    return best_match, max_similarity, {name: (ours[name] - theirs[name], theirs[name] - ours[name]) for name in ours}


def test_algorithm_1(gallery, small_model, image_folder):
    files = sorted(image_folder.glob("*/*.png"))
    examples = [(as_input(Image.open(file)), CLASSES.index(file.parent.name)) for file in files]
    for image in [*map(Image.open, files[::4]), *(image for image, _ in drawings(2, first_seed=700))]:
        found = gallery.explain(image, method="paper").to_dict()
        fact = int(small_model(as_input(image)[None]).argmax())
        near_miss, similarity, ranges = algorithm_1(small_model, examples, as_input(image), fact, 1 - fact)
        assert (found["fact"], found["foil"]) == (CLASSES[fact], CLASSES[1 - fact])
        assert found["near_miss"] == {
            "index": near_miss,
            "path": files[near_miss].relative_to(image_folder).as_posix(),
            "similarity": pytest.approx(similarity, abs=1e-3),
        }
        assert {name: (set(r["contains"]), set(r["lacks"])) for name, r in found["ranges"].items()} == ranges
        assert {concept["id"] for concept in found["contains"]} == ranges["very_strong"][0]


def test_the_range_picks_the_sentences_concepts(gallery):
    found = gallery.explain(0, method="paper", range="very low").to_dict()
    assert sorted(c["id"] for c in found["lacks"]) == sorted(found["ranges"]["very_low"]["lacks"]) != []
    assert all(str(concept["id"]) in found["sentence"] for concept in found["lacks"])
    with pytest.raises(RatherthanError, match="very_strong"):
        gallery.explain(0, method="paper", range="medium")


@given(st.lists(st.integers(-8, 8), min_size=1, max_size=30))
def test_ranges_are_the_quarters_in_which_shares_end(values):
    found = paper.ranking(torch.tensor(values, dtype=torch.float32))
    assert {name: set(channels) for name, channels in found.items()} == naive_ranges(values)


def test_a_share_that_ends_on_a_boundary_belongs_below_it():
    assert list(paper.ranking(torch.tensor([1.0, 1, 1, 1, 0, -5])).values()) == [[0], [1], [2], [3, 4, 5]]
