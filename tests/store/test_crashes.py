"""Killed, interrupted or out of disk: what was committed opens, and a rerun ends as an unbroken run does."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time

import crashing
import pytest
from small import drawings

import ratherthan
from ratherthan import RatherthanError
from ratherthan.cli import run_command
from ratherthan.store import indexing, writing

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks and kills processes")

# Each of the four tests below kills this often.
KILLS = int(os.environ.get("RATHERTHAN_KILLS", "13"))


def moments(seconds):
    chance = random.Random(0)
    return [chance.uniform(0, seconds) for _ in range(KILLS)]


def answers(folder):
    gallery = ratherthan.load(folder)
    explanations = [*gallery.explain_many(gallery.store.table.indices[::5], concepts="groups"), gallery.explain(0)]
    assert len(gallery.store.parts.layouts(gallery.store.table.indices)) == len(gallery)
    return gallery.store.table.indices.tolist(), [(why.sentence, why.near_miss.path) for why in explanations]


def assert_readable(folder):
    table = ratherthan.load(folder).store.table
    assert len(set(table.indices.tolist())) == len(table) == len(table.pixels(table.indices))
    return len(table)


def test_killing_a_first_index(model_folder, image_folder, gallery, tmp_path):
    seconds = crashing.run(crashing.index, model_folder, image_folder, tmp_path / "unbroken")
    for number, moment in enumerate(moments(seconds)):
        out = tmp_path / str(number)
        crashing.run(crashing.index, model_folder, image_folder, out, kill_after=moment)
        if any(out.glob("images.lance/_versions/*.manifest")):
            assert_readable(out)
        ratherthan.index(model_folder, image_folder, out=out, names=False)
        assert answers(out) == answers(gallery.path)


def test_killing_an_update(model_folder, image_folder, own_gallery, tmp_path):
    own_gallery.concepts.rename(2, "kept")
    images = shutil.copytree(image_folder, tmp_path / "images")
    for file in sorted(images.glob("*/*"))[::5]:
        file.unlink()
    for number, (image, label) in enumerate(drawings(8, 400)):
        image.save(images / label / f"new_{number}.png")
    unbroken = shutil.copytree(own_gallery.path, tmp_path / "unbroken")
    for number, moment in enumerate(moments(crashing.run(crashing.index, model_folder, images, unbroken))):
        out = shutil.copytree(own_gallery.path, tmp_path / str(number))
        crashing.run(crashing.index, model_folder, images, out, kill_after=moment)
        assert assert_readable(out) >= 26
        assert ratherthan.index(model_folder, images, out=out, names=False).concepts[2].title == "kept"
        assert answers(out) == answers(unbroken)


def test_killing_finetune(model_folder, image_folder, tmp_path):
    seconds = crashing.run(crashing.finetune, model_folder, image_folder, tmp_path / "unbroken")
    expected = {path.name: path.read_bytes() for path in (tmp_path / "unbroken").iterdir()}
    for number, moment in enumerate(moments(seconds)):
        out = tmp_path / str(number) / "model"
        crashing.run(crashing.finetune, model_folder, image_folder, out, kill_after=moment)
        if not out.exists():
            crashing.run(crashing.finetune, model_folder, image_folder, out)
        assert {path.name: path.read_bytes() for path in out.iterdir()} == expected
        assert list(out.parent.iterdir()) == [out]


def test_killing_a_rename(own_gallery, tmp_path):
    own_gallery.concepts.rename(0, "kept")
    log = tmp_path / "log"
    for moment in moments(crashing.run(crashing.rename, own_gallery.path, 1, log)):
        log.write_text("")
        own_gallery.concepts.rename(1, "-1")
        crashing.run(crashing.rename, own_gallery.path, 1, log, kill_after=moment)
        confirmed = len(log.read_text().split())
        assert own_gallery.concepts[0].title == "kept"
        assert int(own_gallery.concepts[1].title) in (confirmed - 1, confirmed)


def test_writers_at_once_lose_no_name(own_gallery, tmp_path):
    writers = [crashing.start(crashing.rename, own_gallery.path, id, tmp_path / str(id)) for id in range(4)]
    for writer in writers:
        writer.join()
    assert [own_gallery.concepts[id].title for id in range(4)] == ["39"] * 4


def test_two_indexers_and_a_reader_at_once(model_folder, image_folder, gallery, tmp_path):
    out = tmp_path / "g"
    writers = [crashing.start(crashing.index, model_folder, image_folder, out) for _ in range(2)]
    while any(writer.is_alive() for writer in writers):
        if any(out.glob("images.lance/_versions/*.manifest")):
            assert assert_readable(out) in (*range(0, 33, 4), 33)
    assert answers(out) == answers(gallery.path)


def test_ctrl_c(model_folder, image_folder, tmp_path):
    rows = "".join(f"{file},{file.parent.name}\n" for file in image_folder.glob("*/*"))
    (tmp_path / "list.csv").write_text("path,label\n" + rows * 400)
    arguments = ["index", tmp_path / "list.csv", "--model", model_folder, "--out", tmp_path / "g", "--no-names"]
    with subprocess.Popen(
        [sys.executable, "-m", "ratherthan", *arguments],
        stderr=subprocess.PIPE,
        text=True,
        # A job in the background inherits an ignored Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not any(tmp_path.glob("g/images.lance/data/*.lance")):
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        errors = process.stderr.read()
    assert (process.returncode, "Traceback" in errors, "Interrupted" in errors) == (130, False, True)
    assert assert_readable(tmp_path / "g") < 33 * 400
    with pytest.raises(RatherthanError, match="resumes"):
        list(ratherthan.load(tmp_path / "g").concepts)


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("needs the right to mount a small disk")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk(model_folder, image_folder, small_disk, tmp_path, monkeypatch, capsys):
    out = small_disk / "g"
    images = shutil.copytree(image_folder, tmp_path / "images", ignore=shutil.ignore_patterns("*_00?.png"))
    ratherthan.index(model_folder, images, out=out, names=False).concepts.rename(0, "kept")
    unbroken = shutil.copytree(out, tmp_path / "unbroken")
    ratherthan.index(model_folder, image_folder, out=unbroken, names=False)
    filler = small_disk / "filler"
    monkeypatch.setattr(writing, "_FRAGMENT_BYTES", 1)
    # Something else fills the disk just after the check.
    monkeypatch.setattr(
        indexing, "_check_space", lambda *_: filler.write_bytes(bytes(shutil.disk_usage(out).free - 200_000))
    )
    arguments = [
        "index",
        str(image_folder),
        "--model",
        str(model_folder),
        "--out",
        str(out),
        "--no-names",
        "--batch-size",
        "4",
    ]
    assert run_command(arguments) == 2
    assert "disk space" in capsys.readouterr().err
    (small_disk / "rest").write_bytes(bytes(shutil.disk_usage(out).free))
    assert run_command(["concepts", "name", "0", "lost", "--gallery", str(out)]) == 2
    assert 13 < assert_readable(out) < 33
    monkeypatch.undo()
    filler.unlink()
    assert run_command(arguments) == 0
    assert ratherthan.load(out).concepts[0].title == "kept"
    assert answers(out) == answers(unbroken)
