import numpy as np
import pytest
import timm
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from small import CLASSES, OPTIONS, SmallNet, drawings

import ratherthan
from ratherthan.data.preprocessing import Preprocessing
from ratherthan.models.classifier import read_classifier
from ratherthan.report.surround import Surround


def with_red_ends(size):
    def marked(image):
        values = np.array(image.resize(size))
        values[:, :3] = values[:, -3:] = 255, 0, 0
        return Image.fromarray(values)

    return [(marked(image), label) for image, label in drawings(6)]


@pytest.mark.parametrize(
    ("model", "options", "size", "is_whole"),
    [
        ("test_resnet", {}, (128, 256), True),
        ("test_resnet", {"size": 64}, (64, 64), True),
        ("test_vit2", {}, (160, 160), True),
        ("test_resnet", {"crop": True}, (160, 160), False),
        ("test_resnet", {"size": 64, "resize": 72}, (64, 64), False),
    ],
)
def test_a_trained_model_sees_the_whole_photo_unless_told_otherwise(model, options, size, is_whole, tmp_path):
    pairs = with_red_ends((200, 100))
    ratherthan.finetune(timm.create_model(model), pairs, out=tmp_path / "m", epochs=0, **options)
    steps = read_classifier(tmp_path / "m").preprocessing
    pixels = steps.pixels(pairs[0][0]).int()
    assert steps.size == size
    assert bool((pixels[0] - pixels[1])[:, [0, -1]].min() > 100) == is_whole
    if not is_whole:
        ratherthan.finetune(tmp_path / "m", pairs, out=tmp_path / "again", epochs=0)
        assert read_classifier(tmp_path / "again").preprocessing == steps


@given(st.integers(60, 300), st.integers(60, 300), st.integers(48, 64), st.booleans())
def test_the_view_lies_where_it_was_cut_from(width, height, resize, stretch):
    steps, ramp = Preprocessing((48, 48), resize, stretch), Image.linear_gradient("L")
    photo = Image.merge("RGB", [one.resize((width, height)) for one in (ramp, ramp.rotate(90), ramp)])
    pixels, original = steps.read(photo)
    assert original.size == (width, height)
    if (surround := Surround.of(original, steps)) is None:
        assert np.ptp(pixels.numpy(), (1, 2)).min() > 240
        return
    whole, inside = np.asarray(surround.around(steps.picture(pixels))), surround.padded(np.ones((48, 48), bool))
    assert np.array_equal(whole[inside].reshape(48, 48, 3), pixels.permute(1, 2, 0))
    if max(width, height) * resize < 4 * 48 * min(width, height):
        assert np.abs(np.asarray(photo.resize(inside.shape[::-1]), int)[inside] - whole[inside]).max() < 12


def test_a_model_that_crops_is_shown_with_the_rest_of_the_photo():
    pairs = with_red_ends((96, 48))
    gallery = ratherthan.index(SmallNet().eval(), pairs, classes=CLASSES, names=False, **OPTIONS)
    for image in (0, pairs[0][0]):
        photo = gallery.explain(image, concepts="groups").outline().photos[0]
        edge = np.asarray(photo.picture, int)[:, 1]
        assert photo.picture.width == 2 * photo.picture.height
        assert (edge[:, 0] - edge[:, 1]).mean() > 80
        assert "the model sees the outlined part" in photo.detail
