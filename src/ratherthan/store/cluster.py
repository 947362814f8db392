"""Indexing on Ray Data. Workers write fragments; only the driver commits, so a retried batch counts once."""

import json
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import astuple
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from lance.fragment import FragmentMetadata

from ratherthan.data.batches import chunks
from ratherthan.data.sources import ImageSet
from ratherthan.errors import RatherthanError
from ratherthan.graph.devices import device_named, pick_device
from ratherthan.models.classifier import Classifier, read_classifier
from ratherthan.store.cells import read_parts
from ratherthan.store.gallery import attribution_for
from ratherthan.store.indexing import Worker
from ratherthan.store.manifest import MODEL, read_manifest
from ratherthan.store.records import Entry, Recorder
from ratherthan.store.writing import Written, write_rows

_BATCHES_PER_TASK = 4
# A worker's death also costs a try of the tasks that waited for it.
_RETRIES = 3
_LOOPBACK_ONLY = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def pack_entries(entries: Sequence[Entry]) -> str:
    return json.dumps([*map(astuple, entries)])


def unpack_entries(text: str) -> list[Entry]:
    return [Entry(*fields) for fields in json.loads(text)]


class _Indexer:
    """One worker. It reads the model from the gallery, which every machine must see at the same path."""

    def __init__(self, folder: Path, images: Any, batch_size: int, device: str) -> None:
        import ray

        manifest = read_manifest(folder)
        classifier, parts = read_classifier(folder / MODEL), read_parts(folder, manifest)
        attribution = attribution_for(classifier, manifest.layer, manifest.relevance, pick_device(device), parts)
        self.folder, self.images = folder, ray.get(images)[0]
        self.recorder = Recorder(attribution, manifest.preprocessing, batch_size, parts)

    def __call__(self, task: dict[str, Any]) -> dict[str, Any]:
        entries = [entry for text in task["entries"] for entry in unpack_entries(text)]
        parts = list(write_rows(self.folder, self.recorder, self.images, entries))
        fragments = [fragment.to_json() for part in parts for fragment in part.fragments]
        problems = [problem for part in parts for problem in part.problems]
        return {"written": np.array([json.dumps([len(entries), fragments, problems])])}


@contextmanager
def _loopback_only() -> Iterator[None]:
    """Even with the dashboard and usage statistics off, Ray's API server asks the clouds' metadata addresses which
    of them it runs in. No option turns that off, so the private method that starts it is replaced.
    """
    with ExitStack() as patches:
        try:
            patches.enter_context(
                mock.patch("ray._private.node.Node.start_api_server", lambda node, **_: setattr(node, "_webui_url", ""))
            )
            patches.enter_context(mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
        except (AttributeError, ImportError) as error:
            raise RatherthanError(
                "This version of Ray cannot be kept to this machine, so --ray local does not start it. "
                "Leave out --ray, or give the address of your own cluster."
            ) from error
        yield


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Join the cluster at that address; "local" starts one that talks to 127.0.0.1 and nothing else."""
    with mock.patch.dict(os.environ, _LOOPBACK_ONLY if address == "local" else {}):
        import ray

        if ray.is_initialized():
            yield
            return
        try:
            if address == "local":
                with _loopback_only():
                    ray.init(
                        "local", include_dashboard=False, _node_ip_address="127.0.0.1", logging_level=logging.ERROR
                    )
            else:
                ray.init(address, logging_level=logging.ERROR)
        except RatherthanError:
            raise
        except (ConnectionError, ValueError) as error:
            raise RatherthanError(
                f"No Ray cluster answers at {address!r}. Check the address, or use --ray local."
            ) from error
        try:
            yield
        finally:
            ray.shutdown()


class Workers(NamedTuple):
    """How many there are, and what each takes."""

    most: int
    cpus: int
    gpus: int
    device: str


def plan_workers(nodes: Sequence[Mapping[str, float]], device: str) -> Workers:
    """One worker for each GPU, or else two for each machine, which share its cores.

    A node without CPUs, as a head often is, runs nothing.
    """
    kind, number = device_named(device)
    machines = [(int(node["CPU"]), int(node.get("GPU", 0))) for node in nodes if node.get("CPU", 0) >= 1]
    if not machines:
        raise RatherthanError("No machine of the Ray cluster offers a CPU. Start a worker node, then run it again.")
    if number and kind == "cuda":
        raise RatherthanError(f"Ray gives each worker its GPU, so {device!r} cannot be chosen. Use --device cuda.")
    if kind in ("auto", "cuda") and (gpus := sum(min(machine) for machine in machines)):
        return Workers(gpus, 1, 1, "cuda")
    if kind == "cuda":
        raise RatherthanError("No machine of the Ray cluster offers a GPU. Use --device cpu.")
    cores = min(cpus for cpus, _ in machines)
    return Workers(len(machines) * min(2, cores), max(1, cores // 2), 0, "cpu" if kind == "auto" else kind)


def check_cluster(classifier: Classifier) -> None:
    if find_spec("ray") is None:
        raise RatherthanError('--ray needs Ray. Install it in the checkout with: pip install ".[ray]"')
    if not classifier.is_storable:
        raise RatherthanError("This model cannot be stored, so a cluster's workers cannot load it. Leave out --ray.")


def on_cluster(address: str, folder: Path, images: ImageSet, batch_size: int, device: str) -> Worker:
    def work(entries: Sequence[Entry]) -> Iterator[Written]:
        with connected(address):
            import ray

            workers = plan_workers([node["Resources"] for node in ray.nodes() if node["Alive"]], device)
            tasks = [{"entries": pack_entries(part)} for part in chunks(entries, batch_size * _BATCHES_PER_TASK)]
            ray.data.DataContext.get_current().enable_progress_bars = False
            logging.getLogger("ray.data").setLevel(logging.ERROR)
            results = ray.data.from_items(tasks, override_num_blocks=len(tasks)).map_batches(
                _Indexer,
                fn_constructor_args=(folder.resolve(), [ray.put(images)], batch_size, workers.device),
                batch_size=1,
                compute=ray.data.ActorPoolStrategy(size=min(len(tasks), workers.most)),
                num_gpus=workers.gpus,
                num_cpus=workers.cpus,
                max_task_retries=_RETRIES,
            )
            try:
                for row in results.iter_rows():
                    count, fragments, problems = json.loads(row["written"])
                    yield Written(count, [FragmentMetadata.from_json(json.dumps(one)) for one in fragments], problems)
            except ray.exceptions.RayError as error:
                raise RatherthanError(
                    f"A worker failed or kept dying ({str(error).strip().splitlines()[-1][:200]}). "
                    "Check that every machine has enough memory, has ratherthan, and sees the images and the gallery "
                    "at the same paths, then run it again to resume."
                ) from error

    return work
