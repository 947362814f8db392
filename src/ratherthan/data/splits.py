"""Telling the folders that are splits from those that are classes."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ratherthan.errors import RatherthanError

Parts = tuple[str, ...]

_SPLIT_WORDS = {
    "train": "train training trainval trn entrainement apprentissage entrenamiento treino treinamento 训练 训练集",
    "val": "val valid validate validation dev eval evaluation validierung validacion validacao 验证 验证集",
    "test": "test testing tst holdout heldout prueba teste 测试 测试集",
}
_SPLIT_OF = {word: split for split, words in _SPLIT_WORDS.items() for word in words.split()}
# Words that say nothing of what an image shows.
_FILLER = "(?:set|data|dataset|daten|image|img|photo|pic|picture|file|split|dir|folder)s?"
_UNLABELLED = re.compile(r"\b(?:pred|predict|predictions?|inference|unlabell?ed)\b")


class Placed(NamedTuple):
    parts: Parts
    label: str
    split: str | None


def _words(name: str) -> list[str]:
    """Without case, accents, numbers and fillers: "TrainingSet_2" is ["training"]."""
    bare = "".join(char for char in unicodedata.normalize("NFKD", name) if not unicodedata.combining(char))
    words = re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", bare).casefold())
    return [stem for word in words if (stem := re.sub(f"{_FILLER}$", "", word) if word != "dataset" else "")]


def split_named(name: str) -> str | None:
    """The split that a name mentions: train, val or test."""
    return next((_SPLIT_OF[word] for word in _words(name) if word in _SPLIT_OF), None)


def _affix(name: str) -> tuple[str, ...]:
    """What a name says besides its split: "seg" in "seg_train", and "tube" in "test_tube"."""
    return tuple(word for word in _words(name) if word not in _SPLIT_OF)


def is_split(name: str) -> bool:
    """Whether the name says a split and nothing else."""
    return split_named(name) is not None and not _affix(name)


def _is_filler(name: str) -> bool:
    return any(map(str.isalpha, name)) and not _words(name)


def _folders(images: Sequence[Parts], depth: int) -> dict[str, list[Parts]]:
    folders = defaultdict(list)
    for parts in images:
        if len(parts) > depth + 1:
            folders[parts[depth]].append(parts)
    return dict(folders)


def _splits_among(folders: Mapping[str, Sequence[Parts]], depth: int) -> dict[str, str]:
    """The folders that are splits. A "train" among cars is the vehicle, and a "test tube" is no test."""
    named = {name: split for name in folders if (split := split_named(name))}
    inside = {name: set(_folders(folders[name], depth + 1)) for name in named}
    others = {name for name in folders if name not in named and not _UNLABELLED.search(" ".join(_words(name)))}
    are_splits = (not others and all(inside[name] or is_split(name) for name in named)) or any(
        named[one] != named[other]
        and (_affix(one) == _affix(other) or (len(inside[one] & inside[other]) > 1 and len(named) >= len(others)))
        for one in named
        for other in named
    )
    if not are_splits:
        return {}
    # Beside "train", "train_masks" is something else.
    plainest = {
        split: min(len(_affix(name)) for name in named if named[name] == split) for split in set(named.values())
    }
    return {name: split for name, split in named.items() if len(_affix(name)) == plainest[split]}


def place(images: Sequence[Parts], depth: int = 0, split: str | None = None) -> Iterator[Placed]:
    """The class and split of those images that have a class, from their folders at `depth` and below."""
    folders = _folders(images, depth)
    splits = _splits_among(folders, depth)
    if splits and (split is None or split in splits.values() or len(splits) > 1):
        for name, inner in splits.items():
            yield from place(folders[name], depth + 1, "test" if split == "test" else inner)
    elif len(folders) == 1 and _is_filler(*folders):
        yield from place(images, depth + 1, split)
    elif split is None and (wrapper := _wrapper(folders, depth)):
        yield from place(folders[wrapper], depth + 1)
    elif split is None:
        yield from _without_splits_above(folders, depth)
    else:
        yield from (Placed(parts, name, split) for name, members in folders.items() for parts in members)


def _wrapper(folders: Mapping[str, Sequence[Parts]], depth: int) -> str | None:
    """The folder that holds the splits further down, as an unpacked archive does."""
    holders: dict[str, set[str]] = {}
    for name, members in folders.items():
        if any(len(parts) > depth + 3 for parts in members):
            placed = list(place(members, depth + 1))
            if len({one.split for one in placed} - {None}) >= min(2, len(folders)):
                holders[name] = {one.label for one in placed}
    if len(holders) > 1 and set.intersection(*holders.values()):
        first, second, *_ = holders
        raise RatherthanError(
            f"{first!r} and {second!r} each hold splits with the same folders in them, so the classes are not clear. "
            "Give one of them, or a table of paths, labels and splits."
        )
    return next(iter(holders)) if len(holders) == 1 else None


def _without_splits_above(folders: Mapping[str, Sequence[Parts]], depth: int) -> Iterator[Placed]:
    """Class folders, perhaps with their splits inside them, or with one split beside them."""
    inside = {name: _folders(members, depth + 1) for name, members in folders.items()}
    for name in filter(split_named, folders):
        if len(inside[name].keys() & folders.keys()) > 1:
            yield from place(folders[name], depth + 1, split_named(name))
            rest = [parts for other, members in folders.items() if other != name for parts in members]
            yield from place(rest, depth, "test" if split_named(name) == "train" else "train")
            return
        twins = [other for other in folders if other != name and len(inside[name].keys() & inside[other].keys()) > 1]
        if twins and is_split(name) and not any(map(is_split, inside[name])):
            raise RatherthanError(
                f"{name!r} and {twins[0]!r} hold the same folders, so they may be splits or classes. "
                "Name splits train, val and test, or give a table of paths, labels and splits."
            )
    is_divided = all(
        all(len(parts) > depth + 2 for parts in folders[name]) and all(map(is_split, inside[name])) for name in folders
    )
    for name, members in folders.items():
        yield from (Placed(parts, name, split_named(parts[depth + 1]) if is_divided else None) for parts in members)
