"""What is decided before Ray starts anything."""

from unittest import mock

import pytest

from ratherthan import RatherthanError
from ratherthan.store.cluster import Workers, connected, pack_entries, plan_workers, unpack_entries
from ratherthan.store.records import Entry

HEAD = {"memory": 1e9}
MIXED = [HEAD, {"CPU": 0, "GPU": 1}, {"CPU": 8, "GPU": 2}, {"CPU": 16}]


@pytest.mark.parametrize(
    ("nodes", "device", "expected"),
    [
        (MIXED, "auto", Workers(2, 1, 1, "cuda")),
        (MIXED, "cuda:0", Workers(2, 1, 1, "cuda")),
        (MIXED, "cpu", Workers(4, 4, 0, "cpu")),
        (MIXED, "cpu:0", Workers(4, 4, 0, "cpu")),
        ([HEAD, {"CPU": 1}], "auto", Workers(1, 1, 0, "cpu")),
        ([{"CPU": 2, "GPU": 8}], "cuda", Workers(2, 1, 1, "cuda")),
        ([{"CPU": 8, "GPU": 1}], "mps", Workers(2, 4, 0, "mps")),
    ],
)
def test_only_workers_that_can_be_scheduled_are_asked_for(nodes, device, expected):
    assert plan_workers(nodes, device) == expected


@pytest.mark.parametrize(
    ("nodes", "device", "cause"),
    [
        ([HEAD], "auto", "offers a CPU"),
        ([{"CPU": 4}], "cuda", "offers a GPU"),
        (MIXED, "cuda:1", "Use --device cuda"),
        (MIXED, "gpu", "no device 'gpu'"),
    ],
)
def test_what_no_worker_can_do_is_refused(nodes, device, cause):
    with pytest.raises(RatherthanError, match=cause):
        plan_workers(nodes, device)


def test_entries_reach_a_worker_whole():
    entries = [Entry(0, 1, "a-1", "0f" * 32), Entry(3, 0, "b-1", None)]
    assert unpack_entries(pack_entries(entries)) == entries


@pytest.mark.parametrize("private", ["node.Node.start_api_server", "ray_constants.ENABLE_RAY_CLUSTER"])
def test_a_ray_that_cannot_be_kept_local_is_not_started(private, monkeypatch):
    ray = pytest.importorskip("ray")
    monkeypatch.setattr(ray, "init", init := mock.Mock())
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.delattr(f"ray._private.{private}")
    with pytest.raises(RatherthanError, match="cannot be kept to this machine"), connected("local"):
        pass
    init.assert_not_called()
