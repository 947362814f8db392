"""A real Ray cluster on 127.0.0.1, with two workers."""

import os
import signal
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import pytest
import torch

import ratherthan
from ratherthan.data.sources import read_images
from ratherthan.store.cluster import connected

pytestmark = pytest.mark.skipif(find_spec("ray") is None or os.cpu_count() < 2, reason="needs Ray and two cores")


@pytest.fixture(scope="module")
def cluster():
    with connected("local"):
        import ray

        assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
        yield


@pytest.mark.parametrize("dies", [False, True])
def test_the_gallery_equals_that_of_one_process(cluster, model_folder, image_folder, gallery, tmp_path, dies):
    driver, log, images = os.getpid(), tmp_path / "workers", read_images(image_folder)
    log.mkdir()

    def fetch(original, position):
        if os.getpid() != driver:
            (log / str(os.getpid())).touch()
            if dies and position == 18 and not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os.kill(os.getpid(), signal.SIGKILL)
        return original(position)

    watched = replace(images, _fetch=partial(fetch, images._fetch))
    found = ratherthan.index(model_folder, watched, out=tmp_path / "g", names=False, batch_size=1, ray="local")
    assert len(list(log.iterdir())) >= 2
    assert (tmp_path / "died").exists() == dies
    ours, theirs, every = found.store.table, gallery.store.table, range(33)
    assert ours.indices.tolist() == list(every)
    for column in ("key", "id", "path", "label", "prediction", "pixels", "thumbnail"):
        assert ours.read(column, every) == theirs.read(column, every)
    torch.testing.assert_close(ours.relevance(every), theirs.relevance(every), atol=1e-5, rtol=1e-4)
    assert found.store.fitted_parts.tag == gallery.store.fitted_parts.tag
    ours, theirs = (one.store.parts.cells(every).descriptors for one in (found, gallery))
    # A value that lies on the edge of a step may be rounded the other way.
    torch.testing.assert_close(ours, theirs, atol=0.011, rtol=0)
    for concepts, indices in (("groups", every), ("parts", every[::8])):
        ours, theirs = (one.explain_many(indices, concepts=concepts) for one in (found, gallery))
        assert [why.sentence for why in ours] == [why.sentence for why in theirs]


def test_a_task_that_always_kills_its_worker_ends_the_run(cluster, model_folder, image_folder, tmp_path, monkeypatch):
    driver, log, images = os.getpid(), tmp_path / "deaths", read_images(image_folder).subset([0, 20])
    log.mkdir()

    def fetch(original, position):
        if os.getpid() != driver:
            (log / str(os.getpid())).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return original(position)

    # Each try starts a worker, which takes seconds.
    monkeypatch.setattr("ratherthan.store.cluster._RETRIES", 1)
    deadly = replace(images, _fetch=partial(fetch, images._fetch))
    with pytest.raises(ratherthan.RatherthanError, match="kept dying"):
        ratherthan.index(model_folder, deadly, out=tmp_path / "g", names=False, device="cpu", ray="local")
    assert len(list(log.iterdir())) == 2
