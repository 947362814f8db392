"""A classifier as ratherthan holds it, and as a model folder holds it: safetensors and JSON, no code."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from ratherthan.data.labels import MAP_HINT, ClassIndex, LabelSet, names_in
from ratherthan.data.preprocessing import Preprocessing
from ratherthan.errors import RatherthanError
from ratherthan.files import read_json, read_versioned, replacing_folder, write_json
from ratherthan.graph.graph import CONSTANT, Batch, Device, Graph, Ref, map_leaves
from ratherthan.graph.operators import TWO_CLASSES, find_operator, make_node
from ratherthan.models import libraries
from ratherthan.terminal import working

FORMAT = 2
MANIFEST, WEIGHTS = "ratherthan.json", "model.safetensors"


@dataclass(frozen=True)
class Classifier:
    """`aliases` holds each class's other names. `config` is the `config.json` of timm or transformers.

    `assumes_imagenet` says that the classes come from nothing but the number of outputs.
    """

    name: str
    graph: Graph
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    aliases: tuple[tuple[str, ...], ...] = ()
    config: Mapping[str, Any] = field(default_factory=dict)
    assumes_imagenet: bool = False

    @property
    def is_storable(self) -> bool:
        return all(find_operator(node.op) for node in self.graph.nodes)

    @property
    def state_dict(self) -> dict[str, Tensor]:
        return {name: weight for name, weight in self.graph.weights.items() if not name.startswith(CONSTANT)}

    @cached_property
    def digest(self) -> str:
        """A hash of the weights' content."""
        content = hashlib.sha256()
        for _, weight in sorted(self.state_dict.items()):
            content.update(weight.contiguous().numpy().data if weight.numel() else b"")
        return content.hexdigest()

    def targets(
        self, labels: Sequence[str | int], mapping: Mapping[str, str] | None = None, hint: str | None = None
    ) -> Tensor:
        """Each image's output `(N,)`, or for a multi-label model 0 or 1 for each output, `(N, outputs)`."""
        index, found = self.class_index(mapping), {}
        for label in dict.fromkeys(labels):
            found[label] = [index.find(name, hint=hint) for name in names_in(label)]
        if not self.graph.multi_label:
            return torch.tensor([found[label][0] for label in labels])
        targets = torch.zeros(len(labels), len(self.classes), dtype=torch.long)
        for row, label in zip(targets, labels, strict=True):
            row[found[label]] = 1
        return targets

    def for_labels(self, labels: Sequence[str | int]) -> Self:
        """As a multi-label model, if the images have several labels each."""
        is_multi_label = self.graph.multi_label or any(isinstance(label, LabelSet) for label in labels)
        if is_multi_label and TWO_CLASSES in self.graph.by_name:
            raise RatherthanError(
                "The model has one output, and the images have several labels. Give --labels one column."
            )
        return (
            replace(self, graph=replace(self.graph, multi_label=True))
            if is_multi_label != self.graph.multi_label
            else self
        )

    def class_index(self, mapping: Mapping[str, str] | None = None) -> ClassIndex:
        assumed = f"Its {len(self.classes):,} nameless outputs were taken for ImageNet's: --classes names your own. "
        return ClassIndex(self.classes, self.aliases, mapping or {}, hint=assumed * self.assumes_imagenet + MAP_HINT)


@working("Saving the model")
def save_classifier(classifier: Classifier, folder: Path) -> None:
    """Write the model folder whole or not at all. `model.safetensors` is the model's own state dict."""
    graph = classifier.graph
    constants = {name: weight for name, weight in graph.weights.items() if name.startswith(CONSTANT)}
    nodes = [
        [node.name, node.op, {key: map_leaves(value, _encode) for key, value in node.args.items()}, shape]
        for node in graph.nodes
        for shape in [None if node.shape is None else [*map(_encode, node.shape)]]
    ]
    with replacing_folder(folder) as scratch:
        _save_tensors(classifier.state_dict, scratch / WEIGHTS)
        _save_tensors(constants, scratch / "constants.safetensors")
        description = {"nodes": nodes, "output": graph.outputs[0], "layers": graph.layers}
        write_json(scratch / "graph.json", description, indent=None)
        files = libraries.folder_files(
            classifier.config, classifier.classes, classifier.preprocessing, multi_label=graph.multi_label
        )
        for name, content in files.items():
            write_json(scratch / name, content)
        manifest = {
            "format": FORMAT,
            "name": classifier.name,
            "classes": classifier.classes,
            "aliases": classifier.aliases,
            "multi_label": graph.multi_label,
            "preprocessing": asdict(classifier.preprocessing),
        }
        write_json(scratch / MANIFEST, manifest)


def _save_tensors(tensors: Mapping[str, Tensor], path: Path) -> None:
    owners = {tensor.untyped_storage().data_ptr(): name for name, tensor in tensors.items()}
    # safetensors refuses tied weights, so each gets a copy.
    separate = {
        name: (tensor if owners[tensor.untyped_storage().data_ptr()] == name else tensor.clone()).contiguous()
        for name, tensor in tensors.items()
    }
    try:
        save_file(separate, path, metadata={"format": "pt"})
    except SafetensorError as error:
        raise OSError(str(error)) from error
    # safetensors leaves a file that only its owner can read.
    path.chmod(path.parent.stat().st_mode & 0o666)


def read_classifier(folder: Path) -> Classifier:
    manifest = read_versioned(folder / MANIFEST, FORMAT)
    description = read_json(folder / "graph.json")
    try:
        weights = load_file(folder / WEIGHTS) | load_file(folder / "constants.safetensors")
    except (SafetensorError, OSError) as error:
        raise RatherthanError(f"Cannot read the weights in {folder} ({error}). Restore them from a copy.") from error
    nodes = tuple(
        make_node(
            name,
            op,
            {key: map_leaves(value, _decode) for key, value in args.items()},
            None if shape is None else tuple(map(_decode, shape)),
        )
        for name, op, args, shape in description["nodes"]
    )
    return Classifier(
        name=manifest["name"],
        graph=Graph(
            nodes,
            weights,
            (description["output"],),
            layers=description["layers"],
            multi_label=manifest.get("multi_label", False),
        ),
        classes=tuple(manifest["classes"]),
        preprocessing=Preprocessing.from_json(manifest["preprocessing"]),
        aliases=tuple(map(tuple, manifest["aliases"])),
        config=read_json(folder / "config.json") if (folder / "config.json").exists() else {},
    )


_TORCH_CONSTANTS = {
    str(value): value
    for value in vars(torch).values()
    if type(value) in (torch.dtype, torch.layout, torch.memory_format)
}


def _encode(value: Any) -> Any:
    match value:
        case Ref(name):
            return {"ref": name}
        case Batch(times):
            return {"batch": times}
        case Device():
            return {"device": None}
        case torch.dtype() | torch.layout() | torch.memory_format():
            return {"torch": str(value)}
        case float() if not math.isfinite(value):
            return {"float": str(value)}
    return value


def _decode(value: Any) -> Any:
    match value:
        case {"ref": name}:
            return Ref(name)
        case {"batch": times}:
            return Batch(times)
        case {"device": _}:
            return Device()
        case {"torch": name}:
            return _TORCH_CONSTANTS[name]
        case {"float": text}:
            return float(text)
    return value
