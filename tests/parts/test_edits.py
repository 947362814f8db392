"""The counterfactual, judged by the unmodified model and by its pixels."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from small import CLASSES, OPTIONS, SIZE, as_input, drawings
from torch import nn

import ratherthan
from ratherthan import RatherthanError

QUERIES = [image for image, _ in drawings(6, first_seed=200)]


@pytest.fixture(scope="module")
def proved(gallery):
    """Of images that the gallery does not hold, as (input, explanation)."""
    found = zip(map(as_input, QUERIES), gallery.explain_many(QUERIES), strict=True)
    found = [(image, why) for image, why in found if why.proof == "photo"]
    assert {why.fact for _, why in found} == {*CLASSES}
    return found


@torch.no_grad()
def verdict(model, why, image):
    logits = model(image[None])[0]
    margin = logits[CLASSES.index(why.fact)] - logits[CLASSES.index(why.foil)]
    return pytest.approx(float(margin), abs=1e-3), CLASSES[logits.argmax()]


def listed(why):
    return [reason.concept.id for reason in why.contrast.reasons]


def box_of(mask):
    rows, columns = np.nonzero(mask)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


def test_most_photos_flip_with_a_few_parts(proved):
    assert len(proved) >= 0.75 * len(QUERIES)
    assert {reason.concept.kind for _, why in proved for reason in why.contrast.reasons} == {"parts"}
    assert np.median([len(listed(why)) for _, why in proved]) <= 3


def test_the_unmodified_model_calls_the_counterfactual_the_foil(proved, small_model):
    for image, why in proved:
        assert (why.margin, why.fact) == verdict(small_model, why, image)
        assert (why.margin_after_swap, why.foil) == verdict(small_model, why, why.counterfactual())
        assert why.prediction_after_swap == why.foil
        for count, reason in enumerate(why.contrast.reasons, 1):
            assert reason.margin_after == verdict(small_model, why, why.counterfactual(listed(why)[:count]))[0]


def test_without_edits_it_is_the_input(proved):
    for image, why in proved:
        why.counterfactual([]).zero_()
        torch.testing.assert_close(why.counterfactual([]), image, atol=1e-6, rtol=0)


def test_only_the_edits_pixels_change_and_areas_and_boxes_are_theirs(proved):
    for _, why in proved:
        content, masks = why.to_dict(), [edit.mask for edit in why.edits()]
        reasons = {reason["id"]: reason for reason in content["contains"] + content["lacks"]}
        for id, mask in zip(listed(why), masks, strict=True):
            changed = (why.counterfactual([id]) != why.counterfactual([])).any(0).numpy()
            assert not changed[~mask].any()
            # On a plain backdrop, a pixel may be given the value that it had.
            assert changed[mask].mean() > 0.5
            assert (reasons[id]["area"], reasons[id]["box"]) == (pytest.approx(mask.mean()), box_of(mask))
        together = np.any(masks, axis=0)
        assert torch.equal(why.counterfactual()[:, ~together], why.counterfactual([])[:, ~together])
        assert content["edited_area"] == why.edited_area == pytest.approx(together.mean())


def test_a_paste_has_the_colours_of_its_box_in_an_image_of_the_foil(proved, gallery, image_folder):
    pastes = [(why, reason) for _, why in proved for reason in why.to_dict()["lacks"]]
    assert pastes
    assert not any("source" in reason for _, why in proved for reason in why.to_dict()["contains"])
    for why, reason in pastes:
        source, (edit,) = reason["source"], why.edits([reason["id"]])
        assert source["path"].startswith(f"{why.foil}/")
        assert gallery.store.table.paths([source["index"]]) == [source["path"]]
        taken = as_input(Image.open(image_folder / source["path"]).crop(source["box"])).flatten(1)
        values = edit.values[:, edit.mask]
        torch.testing.assert_close(values.clamp(taken.amin(1, True), taken.amax(1, True)), values, atol=1e-3, rtol=0)


def test_each_edit_alone_lowers_the_margin_by_its_share(proved):
    for _, why in proved:
        falls = np.array([why.margin - why.what_if([id]).margin for id in listed(why)])
        assert (falls > 0).all()
        assert [reason.relevance for reason in why.contrast.reasons] == pytest.approx(falls / falls.sum(), abs=1e-3)


@given(st.data())
def test_what_if_is_the_model_on_the_counterfactual_in_any_order(proved, gallery, small_model, data):
    _, why = proved[data.draw(st.integers(0, len(proved) - 1))]
    ids = data.draw(st.lists(st.sampled_from([*listed(why), *gallery.store.parts.all_ids]), max_size=6))
    shuffled = data.draw(st.permutations(ids))
    assert torch.equal(why.counterfactual(ids), why.counterfactual(shuffled))
    found = why.what_if(shuffled)
    assert (found.margin, found.prediction) == verdict(small_model, why, why.counterfactual(ids))


def test_a_chosen_near_miss_is_the_only_source(gallery):
    vase = int(gallery.store.table.correct(1)[0])
    explanations = gallery.explain_many(gallery.store.table.correct(0)[:8], near_miss=vase)
    assert {reason.region.source.index for why in explanations for reason in why.lacks if reason.region} == {vase}


def test_groups_have_no_photo_and_do_not_mix_with_parts(proved):
    _, why = proved[0]
    with pytest.raises(RatherthanError, match="Give one kind"):
        why.what_if([0, *listed(why)])
    with pytest.raises(RatherthanError, match="ids of parts"):
        why.counterfactual([0])


@pytest.mark.parametrize("on", ["query", "near_miss"])
def test_the_parts_heatmaps_sum_to_that_of_all_positions(proved, gallery, on):
    _, why = proved[0]
    parts, groups = ([concept.id for concept in gallery.concepts.all(kind=kind)] for kind in ("parts", "groups"))
    maps, whole = why.heatmaps(on, parts), why.heatmaps(on, groups).sum(0)
    assert maps.shape == (len(parts), SIZE, SIZE)
    assert maps.flatten(1).any(1).sum() > 2
    torch.testing.assert_close(maps.sum(0), whole, atol=1e-3 * float(whole.abs().max()), rtol=1e-3)


class Cast(nn.Module):
    """Says "warm" if any pixel is redder than it is blue."""

    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 8, 2, 2), nn.ReLU())
        self.pool, self.fc = nn.AdaptiveMaxPool2d(1), nn.Linear(8, 2)
        with torch.no_grad():
            self.features[0].weight.copy_(torch.tensor([1.0, 0, -1])[:, None, None] / 4)
            self.features[0].bias.zero_()
            self.fc.weight.copy_(torch.tensor([[0.0], [1]]))
            self.fc.bias.copy_(torch.tensor([1.0, 0]))

    def forward(self, images):
        return self.fc(self.pool(self.features(images)).flatten(1))


def test_a_colour_cast_falls_back_to_groups():
    cast = torch.tensor([0.4, 0, -0.4])[:, None, None]
    greys = [as_input(image.convert("L")) for image, _ in drawings(4)]
    images = [(grey + sign * cast, label) for grey in greys for sign, label in ((1, "warm"), (-1, "cool"))]
    gallery = ratherthan.index(Cast().eval(), images, classes=["cool", "warm"], names=False, **OPTIONS)
    assert gallery.concepts.all(kind="parts")
    why = gallery.explain(0)
    assert (why.fact, why.prediction_after_swap, why.proof, why.edited_area) == ("warm", "cool", "activation", None)
    assert "No short list of edits" in why.contrast.notes[0]
    assert why.contrast.reasons == gallery.explain(0, concepts="groups").contrast.reasons
    with pytest.raises(RatherthanError, match="no photo"):
        why.counterfactual()
