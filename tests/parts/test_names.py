"""The names of parts, in the gallery and in a spreadsheet."""

import csv

import pytest

import ratherthan
from ratherthan import RatherthanError


@pytest.fixture
def part(own_gallery):
    return own_gallery.concepts.all(kind="parts")[3].id


def test_a_name_and_a_mark_belong_to_one_part_alone(own_gallery, part):
    own_gallery.concepts.rename(part, "spout")
    own_gallery.concepts.mark_spurious(part)
    concepts = ratherthan.load(own_gallery.path).concepts
    changed = [one for one in (*concepts, *concepts.all(kind="channels")) if one.name or one.spurious]
    assert [(one.kind, one.id, one.title, one.spurious) for one in changed] == [("parts", part, "spout", True)]


def test_names_come_back_from_an_export(own_gallery, part, tmp_path):
    concepts, table = own_gallery.concepts, tmp_path / "names.csv"
    names = {0: "glaze", part: "=1+1", part + 1: "théière, lid"}
    for id, name in names.items():
        concepts.rename(id, name)
    concepts.export_names(table)
    rows = csv.DictReader(table.read_text(encoding="utf-8-sig").splitlines())
    assert [(int(row["id"]), row["kind"] + "s") for row in rows] == [(one.id, one.kind) for one in concepts]
    assert concepts.import_names(table) == {}
    for id in names:
        concepts.rename(id, None)
    concepts.import_names(table)
    assert {concept.id: concept.title for concept in concepts if concept.name} == names


@pytest.mark.parametrize("kind", ["", "part", "Parts"])
def test_a_typed_table_names_a_part_by_its_id(own_gallery, part, tmp_path, kind):
    (tmp_path / "names.csv").write_text(f"id,name,kind\n{part},spout,{kind}\n")
    own_gallery.concepts.import_names(tmp_path / "names.csv")
    assert own_gallery.concepts[part].title == "spout"


def test_an_export_does_not_name_the_parts_of_another_fit(own_gallery, part, model_folder, image_folder, tmp_path):
    own_gallery.concepts.rename(part, "spout")
    own_gallery.concepts.export_names(tmp_path / "names.csv")
    refitted = ratherthan.index(model_folder, image_folder, out=own_gallery.path, names=False, regroup=True, seed=1)
    with pytest.raises(RatherthanError, match="--regroup"):
        refitted.concepts.import_names(tmp_path / "names.csv")
    assert not any(concept.name for concept in refitted.concepts)
