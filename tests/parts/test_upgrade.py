"""A gallery of format 1 gets its parts from the pixels that it stores."""

import shutil
import signal
import sys
from itertools import count
from pathlib import Path

import crashing
import pytest

import ratherthan
from ratherthan import RatherthanError
from ratherthan.cli import run_command
from ratherthan.store import writing
from ratherthan.store.cells import PARTS

STORED = Path(__file__).parents[1] / "formats" / "1"


@pytest.fixture
def old(tmp_path):
    """Without its images."""
    return shutil.copytree(STORED / "gallery", tmp_path / "gallery")


def kept(folder):
    gallery = ratherthan.load(folder)
    table, why = gallery.store.table, gallery.explain(STORED / "query.png", concepts="groups")
    rows = [table.read(column, table.indices) for column in ("key", "path", "label", "pixels", "activation")]
    return rows, gallery.concepts.all(kind="groups"), gallery.concepts.all(kind="channels"), why.sentence


def parts_and_cells(folder):
    table = ratherthan.load(folder).store.table
    return (folder / PARTS).read_bytes(), table.read("cells", table.indices)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_until_then_it_explains_with_groups(old):
    gallery = ratherthan.load(old)
    assert gallery.explain(0).proof == "activation"
    with pytest.raises(RatherthanError, match="ratherthan upgrade"):
        gallery.explain(0, concepts="parts")
    study = ratherthan.evaluate(gallery, queries=2, sweep=False)
    assert "parts" not in study.statistics
    assert "edits" not in study.tables
    assert "parts" not in str(study)


@pytest.mark.parametrize(
    "upgrade",
    [
        lambda folder: ratherthan.upgrade(folder, names=False),
        lambda folder: run_command(["upgrade", "--gallery", str(folder), "--no-names"]),
    ],
    ids=["Python", "command"],
)
def test_it_keeps_every_name_and_mark_and_happens_once(old, upgrade):
    before = kept(old)
    assert any(concept.spurious for concept in before[1])
    assert any(concept.name for concept in before[1])
    upgrade(old)
    assert kept(old) == before
    gallery = ratherthan.load(old)
    assert not any(part.name or part.spurious for part in gallery.concepts.all(kind="parts"))
    assert "photo" in {why.proof for why in gallery.explain_many(range(8))}
    upgraded = contents(old)
    upgrade(old)
    assert contents(old) == upgraded


def test_an_earlier_export_still_imports(old, tmp_path):
    opened, table = ratherthan.load(old), tmp_path / "names.csv"
    opened.concepts.export_names(table)
    table.write_text(table.read_text(encoding="utf-8").replace("\n5,,", "\n5,lid,"), encoding="utf-8")
    concepts = ratherthan.upgrade(old, names=False).concepts
    assert [*concepts.import_names(table).values()] == ["lid"]
    assert concepts[5].title == "lid"


def test_later_images_get_cells_of_the_same_parts(old, tmp_path):
    images = shutil.copytree(STORED / "images", tmp_path / "images")
    shutil.copy(STORED / "query.png", images / "vase" / "added.png")
    parts, _ = parts_and_cells(ratherthan.upgrade(old, names=False).path)
    gallery = ratherthan.index(old / "model", images, out=old, names=False)
    assert parts_and_cells(old)[0] == parts
    assert len(gallery.store.parts.layouts(gallery.store.table.indices)) == 9


def test_it_waits_its_turn(old):
    with writing.sole_writer(old), pytest.raises(RatherthanError, match="Another process"):
        ratherthan.upgrade(old, names=False)


@pytest.mark.skipif(sys.platform != "linux", reason="forks and kills processes")
def test_a_kill_before_and_after_each_write(old, tmp_path):
    before, seen = kept(old), set()
    expected = parts_and_cells(ratherthan.upgrade(shutil.copytree(old, tmp_path / "unbroken"), names=False).path)
    for step in count():
        folder = shutil.copytree(old, tmp_path / str(step))
        process = crashing.start(crashing.upgrade_until, step, folder)
        process.join()
        gallery = ratherthan.load(folder)
        seen.add((any(gallery.store.table.read("cells", [0])), (folder / PARTS).exists()))
        assert kept(folder) == before
        assert gallery.explain(0).proof
        assert parts_and_cells(ratherthan.upgrade(folder, names=False).path) == expected
        if process.exitcode != -signal.SIGKILL:
            break
    assert process.exitcode == 0
    assert seen == {(False, False), (True, False), (True, True)}
