"""What a gallery says about itself. docs/gallery.md describes the folder."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from ratherthan.data.preprocessing import Preprocessing
from ratherthan.errors import RatherthanError
from ratherthan.files import read_versioned, write_json
from ratherthan.graph.split import Split
from ratherthan.models.classifier import Classifier
from ratherthan.relevance.attribution import Relevance

FORMAT = 2
MANIFEST = "gallery.json"
MODEL = "model"
IMAGES = "images.lance"

_PROBED_LOGITS = 16


@dataclass(frozen=True)
class Manifest:
    """The model is known by `digest`, a hash of its weights, and `probe`, its logits on a fixed input."""

    model: str
    digest: str
    probe: tuple[float, ...]
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    layer: str
    positions: int
    channels: int
    relevance: Relevance
    complete: bool = False
    skipped: tuple[str, ...] = ()
    multi_label: bool = False

    def difference(self, other: "Manifest") -> str | None:
        """Why images indexed as `other` says cannot join these, if they cannot."""
        if self.digest != other.digest:
            return "a model with other weights"
        # Without a depth, deep images were read as 16-bit.
        if len({replace(one.preprocessing, bits=one.preprocessing.bits or 16) for one in (self, other)}) > 1:
            return f"other preprocessing ({self.preprocessing})"
        mine, theirs = torch.tensor(self.probe), torch.tensor(other.probe)
        if mine.shape != theirs.shape or (mine - theirs).abs().max() > 1e-3 * mine.abs().max() + 1e-5:
            return "a model that has the same weights but computes something else"
        if self.layer != other.layer:
            return f"the layer {self.layer!r}, not {other.layer!r}"
        if self.relevance != other.relevance:
            return f"{self.relevance} relevance, not {other.relevance}"
        if self.multi_label != other.multi_label:
            return "several labels an image" if self.multi_label else "one class an image"
        return "other class names" if self.classes != other.classes else None


def _probe(shape: tuple[int, int, int]) -> Tensor:
    """An input from a formula, since random generators may change between releases."""
    steps = torch.arange(shape[0] * shape[1] * shape[2], dtype=torch.float64)
    return (steps * 0.37 + (steps * 0.011).sin() * 9).sin().float().reshape(1, *shape)


def describe(classifier: Classifier, split: Split, relevance: Relevance) -> Manifest:
    logits, _ = split.finish(split.trunk(_probe(classifier.preprocessing.shape)))
    return Manifest(
        model=classifier.name,
        digest=classifier.digest,
        probe=tuple(logits[0, :_PROBED_LOGITS].nan_to_num().tolist()),
        classes=classifier.classes,
        preprocessing=classifier.preprocessing,
        layer=split.layer.name,
        positions=split.layer.positions,
        channels=split.layer.channels,
        relevance=relevance,
        multi_label=classifier.graph.multi_label,
    )


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_json(folder / MANIFEST, {"format": FORMAT, **asdict(manifest)})


def read_manifest(folder: Path) -> Manifest:
    if not (folder / MANIFEST).is_file():
        inside = folder / "gallery"
        remedy = f"Did you mean {inside}?" if (inside / MANIFEST).is_file() else "Make one with `ratherthan index`."
        raise RatherthanError(f"There is no gallery at {folder}. {remedy}")
    content = read_versioned(folder / MANIFEST, FORMAT)
    del content["format"]
    fields = {key: tuple(value) if isinstance(value, list) else value for key, value in content.items()}
    try:
        return Manifest(**fields | {"preprocessing": Preprocessing.from_json(content["preprocessing"])})  # type: ignore[arg-type]
    except (TypeError, KeyError) as error:
        raise RatherthanError(f"{folder / MANIFEST} is damaged ({error}). Restore it from a copy.") from error
