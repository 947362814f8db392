"""Labelled images from wherever the user keeps them, behind one lazy sequence."""

from __future__ import annotations

import operator
import os
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import permutations
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from PIL import Image

from ratherthan.data.decode import IMAGE_SUFFIXES, UnreadableImage
from ratherthan.data.folders import LabelledFile, find_images
from ratherthan.data.image_tables import IMAGE_COLUMNS, TableOptions, display_path, listed_files
from ratherthan.data.labels import LabelSet, loosen, names_in
from ratherthan.data.splits import is_split, split_named
from ratherthan.errors import RatherthanError
from ratherthan.terminal import note

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Sample:
    """An int label is an output of the model. `path` is for display: POSIX, relative to the root."""

    image: Path | bytes | Image.Image | torch.Tensor
    label: str | int
    path: str | None


@dataclass(frozen=True, eq=False, repr=False)
class ImageSet:
    """Labelled images, fetched one at a time.

    `splits` holds positions in this set. `classes` is the order in which the source numbers its labels, if it does.
    """

    _fetch: Callable[[int], Sample]
    _positions: Sequence[int]
    _labels: Sequence[str | int] | None = None  # By position in the source; None if only fetching tells.
    root: Path | None = None
    splits: dict[str, list[int]] = field(default_factory=dict)
    classes: tuple[str, ...] = ()
    _folders: Sequence[str] | None = None  # By position in the source, if it is several.

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, index: int) -> Sample:
        return self._fetch(self._positions[index])

    def __iter__(self) -> Iterator[Sample]:
        return map(self._fetch, self._positions)

    def labels(self) -> list[str | int]:
        """Every label, in order. Only a plain Dataset has to be read through for them."""
        if self._labels is None:
            return [sample.label for sample in self]
        return [self._labels[position] for position in self._positions]

    def subsets(self) -> list[str | None]:
        """Each image's folder, if there are several, and its split: "test", or "wild/test"."""
        split_of = {index: split for split, members in self.splits.items() for index in members}
        return [
            "/".join(filter(None, (self._folders[position] if self._folders else None, split_of.get(index)))) or None
            for index, position in enumerate(self._positions)
        ]

    def subset(self, indices: Iterable[int]) -> ImageSet:
        """These images, in this order, each still in its split."""
        chosen = [range(len(self))[index] for index in indices]
        split_of = {index: split for split, members in self.splits.items() for index in members}
        return replace(
            self,
            _positions=[self._positions[index] for index in chosen],
            splits=_group_splits(split_of.get(index) for index in chosen),
        )


def read_images(source: Any, **table: Unpack[TableOptions]) -> ImageSet:
    """A folder, a table, a list of those, an ImageFolder, a Hugging Face dataset, or a sequence of (image, label)."""
    images = _recognise(source, table)
    if len(images) == 0:
        raise RatherthanError("There are no images. Give at least one labelled image.")
    return images


def _recognise(source: Any, table: TableOptions) -> ImageSet:
    if _is_a(source, "pandas", "DataFrame"):
        return _of_files(Path.cwd(), listed_files(source, Path.cwd(), table))
    if isinstance(source, str | os.PathLike):
        try:
            return _from_path(Path(source).expanduser(), table)
        except OSError as error:
            raise RatherthanError(
                f"{source} cannot be read ({error.strerror}). Check its path and permissions."
            ) from error
    if isinstance(source, list | tuple) and source and all(isinstance(one, str | os.PathLike) for one in source):
        return _from_several(source, table) if len(source) > 1 else _recognise(source[0], table)
    _check_no_options(table)
    if isinstance(source, ImageSet):
        return source
    if _is_a(source, "torch.utils.data", "Subset") and _is_plain_subset(source):
        return _recognise(source.dataset, {}).subset(source.indices)
    if _is_a(source, "torchvision.datasets", "DatasetFolder"):
        return _from_image_folder(source)
    if _is_a(source, "datasets", "Dataset"):
        return _from_hugging_face(source)
    if _is_a(source, "datasets", "DatasetDict"):
        return _from_hugging_face_splits(source)
    if isinstance(source, Mapping) or not (hasattr(source, "__len__") and hasattr(source, "__getitem__")):
        raise RatherthanError(
            f"Images cannot be read from a {type(source).__name__}. "
            "Give a folder, a table, or a list or Dataset of (image, label)."
        )
    return ImageSet(partial(_pair_sample, source), range(len(source)))


def _check_no_options(table: TableOptions) -> None:
    if table:
        raise RatherthanError(
            f"--{min(table).replace('_', '-')} is for tables, and these images are in none. Leave it out."
        )


def _is_a(value: object, module: str, name: str) -> bool:
    """isinstance without the import: whoever made such a value has imported its module."""
    kind = getattr(sys.modules.get(module), name, None)
    return isinstance(kind, type) and isinstance(value, kind)


def _is_plain_subset(subset: Any) -> bool:
    return str(type(subset).__getitem__.__module__).startswith("torch.")


def _group_splits(splits: Iterable[str | None]) -> dict[str, list[int]]:
    groups: dict[str | None, list[int]] = {}
    for index, split in enumerate(splits):
        groups.setdefault(split, []).append(index)
    return {split: groups[split] for split in ("train", "val", "test") if split in groups}


def _from_path(path: Path, table: TableOptions) -> ImageSet:
    if path.is_dir():
        _check_no_options(table)
        root, files = path.resolve(), find_images(path)
    elif not path.exists():
        raise RatherthanError(f"{path} does not exist. Give a folder of images, or a table that lists them.")
    elif path.suffix.lower() in IMAGE_SUFFIXES:
        raise RatherthanError(f"{path} is a single image. Give a folder with one subfolder for each class.")
    elif path.suffix.lower() in (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"):
        raise RatherthanError(f"{path} is an archive. Unpack it first.")
    else:
        root, files = path.parent.resolve(), listed_files(path, path.parent.resolve(), table)
    return _of_files(root, files)


def _of_files(root: Path, files: Sequence[LabelledFile]) -> ImageSet:
    _note_spellings(str(name) for file in files for name in names_in(file.label))
    return ImageSet(
        partial(_file_sample, root, files),
        range(len(files)),
        [file.label for file in files],
        root,
        _group_splits(file.split for file in files),
    )


def _from_several(sources: Sequence[str | os.PathLike[str]], table: TableOptions) -> ImageSet:
    """Paths start at the folder that holds them all, so each source keeps its own name."""
    places = [Path(source).expanduser().resolve() for source in sources]
    for one, other in permutations(places, 2):
        if one.is_relative_to(other):
            raise RatherthanError(f"{one} is in {other}, so its images would count twice. Give only one of them.")
    parts, root = [read_images(source, **table) for source in sources], Path(os.path.commonpath(places))
    files, folders = list[LabelledFile](), list[str]()
    for place, part in zip(places, parts, strict=True):
        name = (place if place.is_dir() else place.with_suffix("")).relative_to(root).as_posix()
        for sample, split in zip(part, part.subsets(), strict=True):
            assert isinstance(sample.image, Path)
            assert isinstance(sample.label, str)
            files.append(LabelledFile(display_path(sample.image, root), sample.label, split))
        folders += [name] * len(part)
    return replace(_of_files(root, files), _folders=folders)


def _note_spellings(labels: Iterable[str]) -> None:
    """Training on "Vase" and "vase" would make two classes of one."""
    first: dict[str, str] = {}
    for label in dict.fromkeys(labels):
        if (other := first.setdefault(loosen(label), label)) != label:
            note(f"The labels {other!r} and {label!r} look alike. If they are one class, spell them the same.")


def _file_sample(root: Path, files: Sequence[LabelledFile], position: int) -> Sample:
    file = files[position]
    return Sample(root / file.path, file.label, file.path)


def _from_image_folder(dataset: Any) -> ImageSet:
    given_root = Path(dataset.root)
    names = {index: unicodedata.normalize("NFC", name) for name, index in dataset.class_to_idx.items()}
    if len(names) > 1 and all(map(is_split, names.values())):
        raise RatherthanError(
            f"The ImageFolder's classes are splits ({', '.join(names.values())}). Give the path {given_root} instead."
        )
    # A target_transform is the user's own word on what each class means to the model.
    relabel = dataset.target_transform or names.__getitem__
    labels = [_label(relabel(target), position) for position, (_, target) in enumerate(dataset.samples)]
    is_plain = dataset.transform is None and all(
        str(getattr(step, "__module__", "")).startswith("torchvision.")
        for step in (dataset.loader, type(dataset).__getitem__)
    )
    classes = () if dataset.target_transform else tuple(names[index] for index in sorted(names))
    fetch = partial(_image_folder_sample, dataset, labels, Path.cwd() if is_plain else None)
    return ImageSet(fetch, range(len(labels)), labels, given_root.resolve(), classes=classes)


def _image_folder_sample(dataset: Any, labels: Sequence[str | int], files_from: Path | None, position: int) -> Sample:
    file = Path(dataset.samples[position][0])
    path = display_path(file, Path(dataset.root))
    if files_from is not None:
        return Sample(files_from / file, labels[position], path)
    try:
        image = dataset[position][0]
    except OSError as error:
        raise UnreadableImage(f"{path!r} cannot be read ({error}). Copy or export it again.") from error
    return Sample(_image(image, position), labels[position], path)


def _from_hugging_face(dataset: Any) -> ImageSet:
    image = _feature_column(dataset, "Image", ("image", "img"))
    label = _feature_column(dataset, "ClassLabel", ("label", *IMAGE_COLUMNS["label"]))
    dataset = dataset.with_format(None)
    labels = [_label(value, at) for at, value in enumerate(dataset.select_columns(label)[:][label])]
    names = tuple(unicodedata.normalize("NFC", name) for name in getattr(dataset.features[label], "names", ()))
    if names:
        if -1 in labels:
            raise RatherthanError(
                f"Image {labels.index(-1)} of the dataset has no label (-1). Use a split that has labels."
            )
        labels = [names[int(index)] for index in labels]
    images = dataset.select_columns(image)
    if _is_a(images.features[image], "datasets", "Image"):
        images = images.cast_column(image, replace(images.features[image], decode=False))
    return ImageSet(partial(_hugging_face_sample, images, labels), range(len(labels)), labels, classes=names)


def _feature_column(dataset: Any, kind: str, usual_names: Sequence[str]) -> str:
    typed = [name for name, feature in dataset.features.items() if _is_a(feature, "datasets", kind)]
    if len(typed) == 1:
        return str(typed[0])
    for name in usual_names:
        if name in (typed or dataset.features):
            return name
    raise RatherthanError(
        f"The dataset's {usual_names[0]} column is not clear among {list(dataset.features)}. "
        f"Name it with rename_column(..., {usual_names[0]!r})."
    )


def _hugging_face_sample(images: Any, labels: Sequence[str | int], position: int) -> Sample:
    (cell,) = images[position].values()
    if cell is None:
        raise UnreadableImage(f"Row {position} of the dataset has no image. Filter it out.")
    stored = cell if isinstance(cell, dict) else {"bytes": None, "path": cell}
    name = Path(stored["path"]).name if isinstance(stored["path"], str) else None
    image = stored["path"] if stored["bytes"] is None else stored["bytes"]
    return Sample(_image(image, position), labels[position], name)


def _from_hugging_face_splits(splits: Mapping[str, Any]) -> ImageSet:
    parts = {str(name): _from_hugging_face(dataset) for name, dataset in splits.items()}
    places = [(name, index) for name, part in parts.items() for index in range(len(part))]
    return ImageSet(
        partial(_joined_sample, parts, places),
        range(len(places)),
        [label for part in parts.values() for label in part.labels()],
        splits=_group_splits(split_named(name) for name, _ in places),
        classes=next((part.classes for part in parts.values()), ()),
    )


def _joined_sample(parts: Mapping[str, ImageSet], places: Sequence[tuple[str, int]], position: int) -> Sample:
    name, index = places[position]
    return parts[name][index]


def _pair_sample(pairs: Any, position: int) -> Sample:
    pair = pairs[position]
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise RatherthanError(
            f"Item {position} of the images is a {type(pair).__name__}, not a pair. Give (image, label)."
        )
    image = _image(pair[0], position)
    return Sample(image, _label(pair[1], position), image.as_posix() if isinstance(image, Path) else None)


def _image(value: Any, position: int) -> Path | bytes | Image.Image | torch.Tensor:
    if isinstance(value, str | os.PathLike):
        return Path(value)
    if isinstance(value, bytes | Image.Image) or _is_a(value, "torch", "Tensor"):
        image: bytes | Image.Image | torch.Tensor = value
        return image
    raise RatherthanError(
        f"Image {position} is a {type(value).__name__}. Give a path, a PIL image or a float tensor (C, H, W)."
    )


def _label(value: Any, position: int) -> str | int:
    if isinstance(value, list | tuple | set) and all(isinstance(name, str) for name in value):
        return LabelSet(value)
    if isinstance(value, str):
        return unicodedata.normalize("NFC", str(value))
    try:
        return int(value) if isinstance(value, np.bool_) else int(operator.index(value))
    except TypeError:
        shown = " ".join(repr(value).split())[:60]
        raise RatherthanError(
            f"The label of image {position} is {shown}. "
            "Give a class name, a list of them, or an output number as an integer."
        ) from None
