"""What was decided on old names or old concepts never lands on new ones."""

import csv
import shutil

import pytest
from small import drawings

import ratherthan
from ratherthan.cli import run_command
from ratherthan.concepts import spreadsheet
from ratherthan.concepts.names import Name
from ratherthan.errors import RatherthanError

FIRST_RELEASE = ["id", "name", "automatic_name", "confidence", "kind", "model", "channels"]


@pytest.fixture
def concepts(own_gallery):
    """0 has an automatic name, 1 a manual one, and the rest none."""
    own_gallery.store.names.set_automatic({own_gallery.concepts[0].channels: Name("spout", "a", 0.8)})
    own_gallery.concepts.rename(1, "handle")
    return own_gallery.concepts


def export(concepts, path, edits=None, columns=None):
    """An export in which some names were edited, and perhaps only some columns kept."""
    concepts.export_names(path)
    rows = list(csv.DictReader(path.read_text().splitlines()))
    for id, name in (edits or {}).items():
        rows[id]["name"] = name
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, columns or list(rows[0]), extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    return path


def titles(concepts):
    return [concepts[id].title for id in range(4)]


@pytest.mark.parametrize("columns", [None, FIRST_RELEASE, ["name", "automatic_name", "channels"]])
def test_rows_that_were_not_edited_leave_newer_names(concepts, tmp_path, capsys, columns):
    table = export(concepts, tmp_path / "names.csv", {3: "lid"}, columns)
    concepts.rename(0, "beak"), concepts.rename(2, "foot")
    assert concepts.import_names(table) == {concepts[3].channels: "lid"}
    assert titles(concepts) == ["beak", "handle", "foot", "lid"]
    assert "Line 4: kept 'foot'" in capsys.readouterr().err


def test_an_export_changes_the_names_that_it_saw_and_no_others(concepts, tmp_path):
    concepts.rename(2, "foot"), concepts.rename(3, "lid")
    table = export(concepts, tmp_path / "names.csv", {1: "grip", 2: ""})
    concepts.rename(3, "knob")
    concepts.import_names(table)
    assert titles(concepts) == ["spout", "grip", "concept 2", "knob"]
    assert concepts.import_names(table) == {}


@pytest.mark.parametrize(("edit", "columns"), [("grip", None), ("", None), ("handle", FIRST_RELEASE)])
def test_a_name_that_changed_on_both_sides_needs_overwrite(concepts, own_gallery, tmp_path, capsys, edit, columns):
    table = export(concepts, tmp_path / "names.csv", {0: "beak", 1: edit}, columns)
    concepts.rename(1, "ear")
    command = ["concepts", "import", str(table), "--gallery", str(own_gallery.path)]
    assert run_command(command) == 2
    assert "line 3: The concept is now named 'ear'" in capsys.readouterr().err
    assert titles(concepts)[:2] == ["spout", "ear"]
    assert run_command([*command, "--overwrite"]) == 0
    assert titles(concepts)[:2] == ["beak", edit or "concept 1"]


def test_a_plain_table_says_what_it_replaces(concepts, tmp_path, capsys):
    (table := tmp_path / "names.csv").write_text("id,name\n1,grip\n")
    concepts.import_names(table)
    assert concepts[1].title == "grip"
    assert "'grip' replaced 'handle'" in capsys.readouterr().err


def test_a_name_that_is_given_during_an_import_is_kept(concepts, tmp_path, monkeypatch):
    table, read_table = export(concepts, tmp_path / "names.csv", {2: "foot", 3: "lid"}), spreadsheet.read_table

    def reading_slowly(*arguments, **keywords):
        concepts.rename(3, "knob")
        return read_table(*arguments, **keywords)

    monkeypatch.setattr(spreadsheet, "read_table", reading_slowly)
    with pytest.raises(RatherthanError, match="'knob' in the meantime"):
        concepts.import_names(table)
    assert titles(concepts)[2:] == ["concept 2", "knob"]


@pytest.mark.parametrize("how", ["regroup", "overwrite"])
def test_new_concepts_take_nothing_meant_for_the_old(own_gallery, model_folder, image_folder, tmp_path, how):
    old, untouched, path = own_gallery.concepts, ratherthan.load(own_gallery.path), own_gallery.path
    chosen, by_id = old[0], export(old, tmp_path / "ids.csv", {0: "lid"}, ["id", "name", "fingerprint"])
    (plain := tmp_path / "plain.csv").write_text("id,name\n0,lid\n")
    images = drawings(8, first_seed=900) if how == "overwrite" else image_folder
    new = ratherthan.index(model_folder, images, out=path, names=False, seed=1, **{how: True})
    assert [concept.channels for concept in new.concepts] != [concept.channels for concept in old]

    for attempt in (
        lambda: old.rename(0, "lid"),
        lambda: untouched.concepts.rename(0, "lid"),
        lambda: old.rename(0, "lid", kind="channels"),
        lambda: old.mark_spurious(0),
        lambda: old.import_names(plain),
        lambda: old.name_automatically([0]),
        lambda: ratherthan.audit(own_gallery),
        lambda: ratherthan.suppress(own_gallery, drawings(8), [0], out=tmp_path / "model"),
    ):
        with pytest.raises(RatherthanError, match="Reopen the gallery"):
            attempt()
    for attempt in (
        lambda: new.concepts.import_names(by_id),
        lambda: ratherthan.suppress(path, drawings(8), [chosen], out=tmp_path / "model"),
        lambda: ratherthan.suppress(path, drawings(8), [0], fingerprint=old.fingerprint, out=tmp_path / "model"),
    ):
        with pytest.raises(RatherthanError, match="of other concepts"):
            attempt()
    assert not any(concept.name or concept.spurious for concept in [*new.concepts, *old])


def test_indexing_more_images_leaves_an_open_gallery_its_concepts(model_folder, image_folder, tmp_path):
    more = shutil.copytree(image_folder, tmp_path / "images")
    drawings(1, first_seed=800)[0][0].save(more / "teapot" / "new.png")
    opened = ratherthan.index(model_folder, more, out=tmp_path / "g", names=False)
    drawings(1, first_seed=801)[0][0].save(more / "teapot" / "newer.png")
    again = ratherthan.index(model_folder, more, out=opened.path, names=False)
    opened.concepts.rename(0, "lid")
    assert again.concepts[0].title == "lid"


def test_a_channel_is_not_suppressed_as_the_group_of_its_number(gallery, tmp_path):
    with pytest.raises(RatherthanError, match="single channel"):
        ratherthan.suppress(gallery, drawings(8), [gallery.concepts.get(1, kind="channels")], out=tmp_path / "model")
