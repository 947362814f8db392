import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import ratherthan
from ratherthan.concepts import examples
from ratherthan.concepts.examples import crop, find_examples, region
from ratherthan.errors import RatherthanError


def relevance_of(gallery, channels):
    table = gallery.store.table
    return table.relevance(table.indices)[:, list(channels)].sum(1).numpy()


@pytest.mark.parametrize("kind", ["groups", "channels"])
def test_examples_are_among_the_most_relevant_images(gallery, kind):
    basis = gallery.store.basis(kind)
    for id, found in enumerate(find_examples(basis, range(8), 4)):
        relevance = relevance_of(gallery, basis.channels(id))
        assert len({example.index for example in found}) == 4
        assert min(relevance[example.index] for example in found) >= np.sort(relevance)[-8] - 1e-6


def test_a_pass_in_pieces_ranks_as_one_sort_does(gallery, monkeypatch):
    monkeypatch.setattr(examples, "_ROWS_AT_ONCE", 5)
    concepts = gallery.store.groups.channels
    for channels, best in zip(concepts, examples._most_relevant(gallery.store.basis("groups"), 7), strict=True):
        relevance = relevance_of(gallery, channels)
        assert relevance[best] == pytest.approx(np.sort(relevance)[::-1][:7], abs=1e-5)


@given(st.integers(0, 6), st.integers(0, 10), st.sampled_from([(224, 224), (100, 330), (28, 44)]))
def test_a_region_is_a_square_inside_the_image_that_holds_the_peak(row, column, size):
    presence = torch.zeros(7, 11)
    presence[row, column] = 1
    (left, top, right, bottom), _ = region(presence, size)
    assert 0 <= left <= (column + 0.5) * size[1] / 11 <= right <= size[1]
    assert 0 <= top <= (row + 0.5) * size[0] / 7 <= bottom <= size[0]
    assert right - left == bottom - top


def test_a_region_grows_with_its_blob_and_ignores_another():
    small, wide = torch.zeros(2, 14, 14)
    small[2, 2], small[12, 12], wide[3:11, 3:11] = 1, 0.8, 1
    assert region(small, (224, 224))[0] == (0, 0, 90, 90)
    assert region(wide, (224, 224))[0] == pytest.approx((48, 48, 176, 176), abs=3)


@pytest.mark.parametrize("presence", [torch.zeros(1, 1), torch.zeros(6, 6), -torch.ones(6, 6)])
def test_a_blank_map_gives_a_whole_box(presence):
    (left, top, right, bottom), _ = region(presence, (48, 48))
    assert 0 <= left < right <= 48
    assert 0 <= top < bottom <= 48


def test_a_crop_is_that_part_of_what_the_model_saw(gallery):
    ((example,),) = find_examples(gallery.store.basis("groups"), [0], 1)
    left, top, right, bottom = example.box
    pixels = gallery.store.table.pixels([example.index])[0].permute(1, 2, 0).numpy()
    assert np.array_equal(crop(gallery.store, example), pixels[top:bottom, left:right])


def test_copies_show_once_and_reindexing_is_seen(own_gallery, model_folder, image_folder, tmp_path):
    def files(gallery):
        found = find_examples(gallery.store.basis("groups"), [0])[0]
        return ["/".join(path.split("/")[-2:]) for path in gallery.store.table.paths([e.index for e in found])]

    before, images = files(own_gallery), shutil.copytree(image_folder, tmp_path / "images")
    (images / before[1]).unlink()
    best = images / before[0]
    for number in range(40):
        shutil.copy(best, best.with_name(f"copy_{number}.png"))
    Image.open(best).save(best.with_name("copy_lossy.jpg"), quality=98, subsampling=0)
    after = files(ratherthan.index(model_folder, images, out=own_gallery.path, names=False))
    assert len(after) == 6
    assert sum("copy" in name or name == before[0] for name in after) == 1
    assert before[1] not in after


def test_a_second_call_reads_nothing(own_gallery, monkeypatch):
    basis = own_gallery.store.basis("groups")
    first = find_examples(basis, [0, 1])
    monkeypatch.setattr(own_gallery.store.table, "dataset", None)
    assert find_examples(basis, [0, 1]) == first


def test_a_count_beyond_the_gallery_gives_all_and_zero_is_refused(gallery):
    assert len(gallery.concepts.examples(0, count=100)) == len(gallery)
    with pytest.raises(RatherthanError, match="1 example or more"):
        gallery.concepts.examples(0, count=0)
