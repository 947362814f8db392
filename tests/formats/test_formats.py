"""What a release stored opens in every later one. The folders beside this file must never be changed.

Each holds a gallery of drawn images with its model, and the answers that its release gave.
"""

import hashlib
import json
import os
import random
import shutil
import signal
import sys
from itertools import count
from pathlib import Path

import crashing
import pytest
from small import drawings

import ratherthan
from ratherthan import RatherthanError
from ratherthan.store import writing
from ratherthan.store.columns import SCHEMA
from ratherthan.store.manifest import FORMAT
from ratherthan.store.migrations import migrate
from ratherthan.store.records import Recorder

VERSIONED = ("gallery.json", "concepts.json", "names.json")


def approximately(value):
    if isinstance(value, dict):
        return {key: approximately(item) for key, item in value.items()}
    if isinstance(value, list):
        return [approximately(item) for item in value]
    return pytest.approx(value, abs=1e-3) if isinstance(value, float) else value


@pytest.fixture(params=["1"])
def stored(request, tmp_path):
    return shutil.copytree(Path(__file__).with_name(request.param), tmp_path / "stored")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def versions(folder):
    return [json.loads((folder / name).read_text()).get("format") for name in VERSIONED]


def whole(folder):
    """All that a migration must keep."""
    gallery = ratherthan.load(folder)
    table = gallery.store.table
    rows = {column: table.read(column, table.indices) for column in SCHEMA.names if column != "id"}
    return rows, list(gallery.concepts), gallery.concepts.fingerprint, gallery.store.classifier.digest


def assert_ids_are_the_files_hashes(folder, images):
    table = ratherthan.load(folder).store.table
    files = [images / path for path in table.paths(table.indices)]
    assert table.ids(table.indices) == [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]


@pytest.mark.parametrize("migrated", [False, True])
def test_it_gives_the_same_answers(stored, migrated):
    if migrated:
        migrate(stored / "gallery")
    before = contents(stored / "gallery")
    gallery, expected = ratherthan.load(stored / "gallery"), json.loads((stored / "answers.json").read_text())
    assert [[concept.title, list(concept.channels), concept.spurious] for concept in gallery.concepts] == expected[
        "concepts"
    ]
    found = gallery.explain(stored / "query.png", method="paper").to_dict()
    assert {key: found[key] for key in expected["paper"]} == approximately(expected["paper"])
    why = gallery.explain(stored / "query.png")
    assert why.prediction_after_swap == why.foil
    assert why.what_if([0, 1]).margin == pytest.approx(expected["margin_after_0_and_1"], abs=1e-3)
    assert why.save(stored / "why.html").read_text().count("data:image/") > 2
    assert gallery.store.table.ids([0, 7]) == gallery.store.table.read("cells", [0, 7]) == [None, None]
    assert contents(stored / "gallery") == before


def test_format_2_keeps_its_parts_names_and_edits(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("2"), tmp_path / "stored")
    gallery, expected = ratherthan.load(folder / "gallery"), json.loads((folder / "answers.json").read_text())
    assert [[one.id, one.kind, one.title, one.spurious] for one in gallery.concepts] == expected["concepts"]
    table, parts = gallery.store.table, gallery.store.parts
    assert table.ids(table.indices) == expected["ids"]
    assert table.read("subset", table.indices) == expected["subsets"]
    assert parts.layouts([0])[0].parts.tolist() == expected["parts_of_0"]
    why = gallery.explain(0)
    assert why.margin == pytest.approx(expected["margin"], abs=1e-3)
    assert why.prediction_after_swap == why.foil


def test_it_can_be_updated_with_its_own_model(stored, capsys):
    before = list(ratherthan.load(stored / "gallery").concepts)
    image, label = drawings(1, 50)[0]
    image.save(stored / "images" / label / "added.png")
    gallery = ratherthan.index(stored / "gallery" / "model", stored / "images", out=stored / "gallery", names=False)
    assert "Keeping 8 images, dropping 0 and adding 1" in capsys.readouterr().err
    assert list(gallery.concepts) == before
    assert_ids_are_the_files_hashes(stored / "gallery", stored / "images")


def test_a_migration_keeps_everything_and_happens_once(stored):
    folder = stored / "gallery"
    before, opened = whole(folder), ratherthan.load(folder)
    fingerprint = f"fit-{hashlib.sha256((folder / 'concepts.json').read_bytes()).hexdigest()[:10]}"
    assert migrate(folder)
    assert (versions(folder), whole(folder)) == ([FORMAT] * 3, before)
    assert ratherthan.load(folder).concepts.fingerprint == fingerprint
    assert ratherthan.load(folder).store.table.dataset.schema == SCHEMA
    migrated = contents(folder)
    assert not migrate(folder)
    assert contents(folder) == migrated
    opened.concepts.rename(5, "still open")
    assert opened.explain(0).sentence == ratherthan.load(folder).explain(0).sentence


def test_it_can_be_renamed_before_a_migration(stored):
    folder = stored / "gallery"
    ratherthan.load(folder).concepts.rename(5, "lid")
    renamed = whole(folder)
    assert [renamed[1][id].title for id in (0, 1, 5)] == ["Tülle =1+1", "handle", "lid"]
    assert migrate(folder)
    assert whole(folder) == renamed


def test_ids_are_filled_in_without_the_model_once_a_file_is_seen(stored, monkeypatch):
    folder, images = stored / "gallery", stored / "images"
    before, file = whole(folder), images / "vase" / "7.png"
    monkeypatch.delattr(Recorder, "record")
    file.rename(stored / "away.png")
    file.symlink_to(stored / "unplugged")
    table = ratherthan.index(folder / "model", images, out=folder, names=False).store.table
    assert [id is None for id in table.ids(range(8))] == [False] * 7 + [True]
    (stored / "away.png").replace(file)
    ratherthan.index(folder / "model", images, out=folder, names=False)
    assert_ids_are_the_files_hashes(folder, images)
    assert (versions(folder), whole(folder)) == ([FORMAT] * 3, before)


def test_damage_that_index_replaces_does_not_stop_the_migration(stored):
    folder = stored / "gallery"
    model = shutil.copytree(folder / "model", stored / "model")
    for file in (folder / "concepts.json", *folder.glob("images.lance/_versions/*.manifest")):
        file.write_text("{")
    ratherthan.index(model, stored / "images", out=folder, names=False, overwrite=True, regroup=True)
    assert versions(folder) == [FORMAT] * 3
    assert_ids_are_the_files_hashes(folder, stored / "images")


@pytest.mark.parametrize("name", VERSIONED)
def test_a_later_release_s_file_is_refused_and_left_alone(stored, name):
    folder = stored / "gallery"
    (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | {"format": FORMAT + 1}))
    before = contents(folder)
    for attempt in (
        lambda: list(ratherthan.load(folder).concepts),
        lambda: ratherthan.load(folder).concepts.rename(0, "lost"),
        lambda: migrate(folder),
        lambda: ratherthan.index(folder / "model", stored / "images", out=folder, names=False, overwrite=True),
    ):
        with pytest.raises(RatherthanError, match="Upgrade ratherthan"):
            attempt()
    assert {path: content for path, content in contents(folder).items() if path.suffix != ".lock"} == before


def test_a_migration_waits_its_turn(stored):
    with writing.sole_writer(stored / "gallery"), pytest.raises(RatherthanError, match="Another process"):
        migrate(stored / "gallery")


def assert_whole_and_resumed(folder, stored, expected):
    assert whole(folder) == expected
    if versions(folder)[0] == FORMAT:
        assert versions(folder) == [FORMAT] * 3
        assert ratherthan.load(folder).store.table.dataset.schema == SCHEMA
    ratherthan.index(folder / "model", stored / "images", out=folder, names=False)
    assert (versions(folder), whole(folder)) == ([FORMAT] * 3, expected)
    assert_ids_are_the_files_hashes(folder, stored / "images")


@pytest.mark.skipif(sys.platform != "linux", reason="forks and kills processes")
def test_a_kill_before_and_after_each_write_of_a_migration(stored):
    expected, seen = whole(stored / "gallery"), set()
    for step in count():
        folder = shutil.copytree(stored / "gallery", stored / str(step))
        process = crashing.start(crashing.index_until, step, folder / "model", stored / "images", folder)
        process.join()
        table = ratherthan.load(folder).store.table
        seen.add(("id" in table.dataset.schema.names, versions(folder).count(FORMAT), any(table.ids([0]))))
        assert_whole_and_resumed(folder, stored, expected)
        if process.exitcode != -signal.SIGKILL:
            break
    assert process.exitcode == 0
    assert seen == {(False, 0, False), *((True, stamped, False) for stamped in range(4)), (True, 3, True)}


@pytest.mark.skipif(sys.platform != "linux", reason="forks and kills processes")
def test_a_kill_at_any_moment_of_a_migration(stored):
    expected, chance = whole(stored / "gallery"), random.Random(0)
    seconds = crashing.run(migrate, shutil.copytree(stored / "gallery", stored / "unbroken"))
    for number in range(int(os.environ.get("RATHERTHAN_KILLS", "6"))):
        folder = shutil.copytree(stored / "gallery", stored / str(number))
        crashing.run(migrate, folder, kill_after=chance.uniform(0, seconds))
        assert_whole_and_resumed(folder, stored, expected)
