"""Parts are fitted once, with or without a teacher, and then stay."""

import shutil
import subprocess
import sys

import pytest
import torch
import transformers
from small import drawings

import ratherthan
from ratherthan import RatherthanError
from ratherthan.concepts.parts import teacher
from ratherthan.store.cells import PARTS


def cells_by_path(gallery):
    table = gallery.store.table
    return dict(zip(table.paths(table.indices), table.read("cells", table.indices), strict=True))


def parts_of(gallery):
    return (gallery.path / PARTS).read_bytes()


def test_ids_of_parts_follow_those_of_groups(gallery):
    groups, parts = (gallery.concepts.all(kind=kind) for kind in ("groups", "parts"))
    assert min(len(groups), len(parts)) > 2
    assert list(gallery.concepts) == groups + parts
    assert [concept.id for concept in gallery.concepts] == list(range(len(gallery.concepts)))


def test_an_image_has_the_same_cells_as_a_query_and_in_the_gallery(gallery):
    store = gallery.store
    for index in (0, 7, 20, 32):
        # A tensor is not known for the gallery's own image, so its cells come from a pass.
        query = gallery.explain(
            store.preprocessing.inputs(store.table.pixels([index]))[0], concepts="groups"
        ).pair.query
        assert not query.copies
        fresh, stored = store.parts.scene(query).layout.cells, store.parts.cells([index])[0]
        assert (fresh.descriptors == stored.descriptors).float().mean() > 0.999
        torch.testing.assert_close(fresh.importance, stored.importance, atol=1e-3, rtol=2e-3)


def test_parts_are_frozen_until_regroup(own_gallery, model_folder, image_folder, tmp_path):
    images = shutil.copytree(image_folder, tmp_path / "images")
    part = own_gallery.concepts.all(kind="parts")[0].id
    own_gallery.concepts.rename(part, "spout")
    parts, cells = parts_of(own_gallery), cells_by_path(own_gallery)
    (images / "teapot" / "teapot_000.png").rename(images / "teapot" / "moved.png")
    cells["teapot/moved.png"] = cells.pop("teapot/teapot_000.png")
    drawings(1, 77)[1][0].save(images / "vase" / "added.png")

    for options in ({}, {"overwrite": True}):
        updated = ratherthan.index(model_folder, images, out=own_gallery.path, names=False, seed=1, **options)
        assert (parts_of(updated), updated.concepts[part].title) == (parts, "spout")
        now, before = (
            updated.store.fitted_parts.unpack([of[path] for path in cells], images)
            for of in (cells_by_path(updated), cells)
        )
        torch.testing.assert_close(now.descriptors, before.descriptors, atol=0.011, rtol=0)
        assert updated.explain(images / "vase" / "added.png").proof

    refitted = ratherthan.index(model_folder, images, out=own_gallery.path, names=False, seed=1, regroup=True)
    assert parts_of(refitted) != parts
    assert "spout" not in [concept.title for concept in refitted.concepts]
    assert len(refitted.store.parts.layouts(refitted.store.table.indices)) == 34
    with pytest.raises(RatherthanError, match="Reopen"):
        updated.concepts.rename(part, "lid")


def test_the_same_seed_gives_the_same_parts(gallery, model_folder, image_folder):
    assert parts_of(ratherthan.index(model_folder, image_folder, names=False, batch_size=5)) == parts_of(gallery)


def test_a_damaged_file_says_how_to_mend_it(own_gallery):
    (own_gallery.path / PARTS).write_bytes(parts_of(own_gallery)[:100])
    with pytest.raises(RatherthanError, match="delete it and run `ratherthan upgrade`"):
        ratherthan.load(own_gallery.path)
    (own_gallery.path / PARTS).unlink()
    assert ratherthan.load(own_gallery.path).explain(0).proof == "activation"
    assert "photo" in {why.proof for why in ratherthan.upgrade(own_gallery.path, names=False).explain_many(range(4))}


@pytest.fixture
def teacher_folder(tmp_path, monkeypatch):
    """Empty so far."""
    (folder := tmp_path / "teacher").mkdir()
    monkeypatch.setattr(teacher, "TEACHER", str(folder))
    monkeypatch.setattr(teacher, "SMALLEST_SIDE", 0)
    return folder


def test_parts_are_found_with_the_teacher_unavailable(teacher_folder, gallery, model_folder, image_folder, capsys):
    found = ratherthan.index(model_folder, image_folder, names=False)
    assert "Cannot load the teacher" in capsys.readouterr().err
    assert parts_of(found) == parts_of(gallery)


def test_a_teacher_shapes_the_parts_and_explain_does_without_it(teacher_folder, gallery, model_folder, image_folder):
    torch.manual_seed(0)
    config = transformers.Dinov2Config(hidden_size=24, num_hidden_layers=1, num_attention_heads=2, patch_size=4)
    transformers.Dinov2Model(config).save_pretrained(teacher_folder)
    taught = ratherthan.index(model_folder, image_folder, names=False)
    assert taught.store.fitted_parts.teacher == str(teacher_folder)
    assert taught.store.fitted_parts.tag != gallery.store.fitted_parts.tag
    shutil.rmtree(teacher_folder)
    script = (
        "import sys, ratherthan; explanations = ratherthan.load(sys.argv[1]).explain_many(range(4));"
        "print('photo' in [why.proof for why in explanations if why.to_html()],"
        "      {'transformers', 'ratherthan.concepts.parts.teacher'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", script, taught.path], text=True) == "True set()\n"
