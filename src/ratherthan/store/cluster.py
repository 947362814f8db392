"""Indexing on Ray Data. Workers write fragments; only the driver commits, so a retried batch counts once."""

import json
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from lance.fragment import FragmentMetadata

from ratherthan.errors import RatherthanError
from ratherthan.images.batches import chunks
from ratherthan.images.sources import ImageSet
from ratherthan.models.classifier import Classifier, read_classifier
from ratherthan.models.devices import pick_device
from ratherthan.store.gallery import attribution_for
from ratherthan.store.indexing import Worker
from ratherthan.store.manifest import MODEL, read_manifest
from ratherthan.store.records import Entry, Recorder
from ratherthan.store.writing import Written, write_rows

_BATCHES_PER_TASK = 4
_LOOPBACK_ONLY = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


class _Indexer:
    """One worker. It reads the model from the gallery, which every machine must see at the same path."""

    def __init__(self, folder: Path, images: Any, batch_size: int, device: str) -> None:
        import ray

        manifest = read_manifest(folder)
        attribution = attribution_for(
            read_classifier(folder / MODEL), manifest.layer, manifest.relevance, pick_device(device)
        )
        self.folder, self.images = folder, ray.get(images)[0]
        self.recorder = Recorder(attribution, manifest.preprocessing, batch_size)

    def __call__(self, task: dict[str, Any]) -> dict[str, Any]:
        entries = [Entry(*fields) for text in task["entries"] for fields in json.loads(text)]
        parts = list(write_rows(self.folder, self.recorder, self.images, entries))
        fragments = [fragment.to_json() for part in parts for fragment in part.fragments]
        problems = [problem for part in parts for problem in part.problems]
        return {"written": np.array([json.dumps([len(entries), fragments, problems])])}


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Join the cluster at that address; "local" starts one that talks to 127.0.0.1 and nothing else."""
    with mock.patch.dict(os.environ, _LOOPBACK_ONLY if address == "local" else {}):
        import ray
        from ray._private import node, ray_constants

        if ray.is_initialized():
            yield
            return
        try:
            if address == "local":
                # Even with the dashboard and usage statistics off, Ray's API server asks the clouds' metadata
                # addresses which of them it runs in. No option turns that off, so that server is not started.
                with (
                    mock.patch.object(node.Node, "start_api_server", lambda self, **_: setattr(self, "_webui_url", "")),
                    mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
                ):
                    ray.init(
                        "local", include_dashboard=False, _node_ip_address="127.0.0.1", logging_level=logging.ERROR
                    )
            else:
                ray.init(address, logging_level=logging.ERROR)
        except (ConnectionError, ValueError) as error:
            raise RatherthanError(
                f"No Ray cluster answers at {address!r}. Check the address, or use --ray local."
            ) from error
        try:
            yield
        finally:
            ray.shutdown()


def check_cluster(classifier: Classifier) -> None:
    if find_spec("ray") is None:
        raise RatherthanError('--ray needs Ray. Install it in the checkout with: pip install ".[ray]"')
    if not classifier.is_storable:
        raise RatherthanError("This model cannot be stored, so a cluster's workers cannot load it. Leave out --ray.")


def on_cluster(address: str, folder: Path, images: ImageSet, batch_size: int, device: str) -> Worker:
    """One worker for each GPU, or without GPUs two for each machine, which share its cores."""

    def work(entries: Sequence[Entry]) -> Iterator[Written]:
        with connected(address):
            import ray

            nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
            gpus = 0 if device == "cpu" else int(ray.cluster_resources().get("GPU", 0))
            cores = min(int(resources["CPU"]) for resources in nodes)
            tasks = [
                {"entries": json.dumps([[entry.index, entry.label, entry.key] for entry in part])}
                for part in chunks(entries, batch_size * _BATCHES_PER_TASK)
            ]
            workers = min(len(tasks), gpus or len(nodes) * min(2, cores))
            ray.data.DataContext.get_current().enable_progress_bars = False
            logging.getLogger("ray.data").setLevel(logging.ERROR)
            results = ray.data.from_items(tasks, override_num_blocks=len(tasks)).map_batches(
                _Indexer,
                fn_constructor_args=(folder.resolve(), [ray.put(images)], batch_size, device),
                batch_size=1,
                compute=ray.data.ActorPoolStrategy(size=workers),
                num_gpus=min(1, gpus),
                num_cpus=1 if gpus else max(1, cores // 2),
            )
            try:
                for row in results.iter_rows():
                    count, fragments, problems = json.loads(row["written"])
                    yield Written(count, [FragmentMetadata.from_json(json.dumps(one)) for one in fragments], problems)
            except ray.exceptions.RayError as error:
                raise RatherthanError(
                    f"A worker failed ({str(error).strip().splitlines()[-1][:200]}). Check that every machine has "
                    "ratherthan and sees the images and the gallery at the same paths, then run it again to resume."
                ) from error

    return work
