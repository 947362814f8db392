import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from ratherthan.drawn import PARTS, draw, write_drawn_set
from ratherthan.errors import RatherthanError

OWN_PARTS = {"teapot": {"spout", "handle", "lid"}, "vase": {"neck"}}
labels = st.sampled_from(["teapot", "vase"])
seeds = st.integers(0, 2**64 - 1)
seeded = settings(derandomize=True, deadline=None, max_examples=12, database=None)


def pixels(drawing):
    return np.asarray(drawing.image).astype(int)


def files(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*.png")}


@seeded
@given(labels, seeds)
def test_a_seed_fixes_the_drawing(label, seed):
    first, again = draw(label, seed), draw(label, seed)
    assert (first.label, first.image.mode, first.image.size) == (label, "RGB", (256, 256))
    assert np.array_equal(pixels(first), pixels(again))
    assert all(np.array_equal(first.masks[name], again.masks[name]) for name in first.masks)
    assert not np.array_equal(pixels(first), pixels(draw(label, seed + 1)))


@seeded
@given(labels, seeds)
def test_each_class_has_its_own_parts_and_they_tile_one_object(label, seed):
    masks = draw(label, seed).masks
    assert set(masks) == {*PARTS, "object"}
    assert all(mask.dtype == bool and mask.shape == (256, 256) for mask in masks.values())
    assert {part for part in PARTS if masks[part].any()} - {"pattern"} == OWN_PARTS[label]
    assert all(masks[part].sum() > 400 for part in OWN_PARTS[label])
    assert np.all(sum(masks[part].astype(int) for part in PARTS) <= masks["object"])
    assert ndimage.label(masks["object"], np.ones((3, 3)))[1] == 1


@seeded
@given(labels, seeds)
def test_a_centre_crop_keeps_the_whole_object(label, seed):
    centres = (np.argwhere(draw(label, seed).masks["object"]) + 0.5) / 256
    assert np.abs(centres - 0.5).max() <= 0.42


@seeded
@given(seeds)
def test_a_teapot_has_spout_and_looped_handle_either_side_of_its_lid(seed):
    masks = draw("teapot", seed).masks
    spout, handle, lid = (np.argwhere(masks[part]).mean(axis=0) for part in ("spout", "handle", "lid"))
    assert (spout[1] - lid[1]) * (handle[1] - lid[1]) < 0
    assert lid[0] < min(spout[0], handle[0])
    assert (ndimage.binary_fill_holes(masks["object"]) & ~masks["object"]).sum() > 200


@seeded
@given(seeds)
def test_the_classes_differ_where_the_part_masks_say_and_nowhere_else(seed):
    teapot, vase = draw("teapot", seed), draw("vase", seed)
    difference = np.abs(pixels(teapot) - pixels(vase)).max(axis=2)
    parts = [teapot.masks[part] for part in OWN_PARTS["teapot"]] + [vase.masks["neck"]]
    assert all((difference[part] > 2).mean() > 0.8 for part in parts)
    elsewhere = ~ndimage.binary_dilation(np.any(parts, axis=0), np.ones((7, 7)))
    # The table mirrors the parts: faintly beside the foot, and plainly below it.
    foot = np.argwhere(vase.masks["object"])[:, 0].max()
    assert (difference * elsewhere)[:foot].max() <= 2


def test_the_pattern_mask_marks_the_ink():
    patterned = [d for d in (draw("vase", seed) for seed in range(16)) if d.masks["pattern"].any()]
    assert 4 < len(patterned) < 16
    for drawing in patterned:
        ink = drawing.masks["pattern"]
        beside = ndimage.binary_dilation(ink, iterations=2) & drawing.masks["object"] & ~ink
        colours = pixels(drawing)
        assert np.abs(colours[ink].mean(axis=0) - colours[beside].mean(axis=0)).max() > 40


def test_an_unknown_label_names_the_choices():
    with pytest.raises(RatherthanError, match="'teapot' or 'vase'"):
        draw("jug", 0)


def test_the_folder_has_distinct_images_and_masks_of_present_parts(tmp_path):
    write_drawn_set(tmp_path, train=2, test=1)
    images = files(tmp_path / "images")
    assert set(images) == {
        f"{split}/{label}/{label}_{number:03d}.png"
        for split, number in [("train", 0), ("train", 1), ("test", 0)]
        for label in OWN_PARTS
    }
    assert len(set(images.values())) == len(images)
    masks = files(tmp_path / "masks")
    assert {name for name in masks if not name.endswith("_pattern.png")} == {
        name.replace(".png", f"_{part}.png") for name in images for part in OWN_PARTS[name.split("/")[1]]
    }
    assert all(0 < np.asarray(Image.open(tmp_path / "masks" / name)).mean() < 0.2 for name in masks)
    assert "drawn" in (tmp_path / "README.txt").read_text()


def test_a_larger_set_extends_a_smaller_one_and_another_seed_shares_nothing(tmp_path):
    write_drawn_set(tmp_path / "small", train=1, test=1)
    write_drawn_set(tmp_path / "large", train=2, test=1)
    write_drawn_set(tmp_path / "other", train=1, test=1, seed=1)
    assert files(tmp_path / "small").items() < files(tmp_path / "large").items()
    assert not set(files(tmp_path / "other").values()) & set(files(tmp_path / "large").values())
