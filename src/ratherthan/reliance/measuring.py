"""Reliance: how far erasing some concepts moves the margin, less a control, as a share of the mean margin."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ratherthan.concepts.basis import Basis
from ratherthan.concepts.open_gallery import OpenGallery
from ratherthan.data.batches import balanced_sample, chunks
from ratherthan.graph.split import State
from ratherthan.reliance.census import census_of, ground_parts
from ratherthan.reliance.erasing import PartEraser, Photos

_SURVEYED, _AT_ONCE = 48, 8
_WORTH_SAYING = 0.05

_grounds = WeakKeyDictionary[Basis, NDArray[np.bool_]]()


def ground_of(store: OpenGallery) -> NDArray[np.bool_]:
    """Which of the gallery's parts are of the ground."""
    if (parts := store.parts) not in _grounds:
        sample = store.table.indices[balanced_sample(store.table.labels, _SURVEYED, 0)]
        _grounds[parts] = ground_parts(parts.layouts(sample), store.concepts(kind="parts"))
    return _grounds[parts]


def photos_of(store: OpenGallery) -> Photos:
    parts, indices = store.parts, store.table.indices
    return Photos(lambda place: parts.stored_scene(int(indices[place])), census_of(parts), ground_of(store))


class Reliance(NamedTuple):
    """A share of the mean margin, and its standard error."""

    share: float
    error: float

    @property
    def is_clear(self) -> bool:
        return self.share > max(_WORTH_SAYING, 2 * self.error)

    @property
    def is_in_doubt(self) -> bool:
        """Whether more images might well show it to be clear."""
        return self.share > _WORTH_SAYING and not self.is_clear

    def __str__(self) -> str:
        return f"{self.share:z.0%} ± {100 * self.error:.0f}"


@dataclass(frozen=True)
class Trial:
    """Logits `(images, classes)` of the images at `places`: as they are, with the concepts erased, and the control."""

    places: list[int]
    plain: Tensor
    erased: Tensor
    control: Tensor

    def of(self, places: Sequence[int]) -> Self:
        rows = torch.tensor([self.places.index(place) for place in places], dtype=torch.long)
        return type(self)([*places], self.plain[rows], self.erased[rows], self.control[rows])

    def between(self, classes: Sequence[int]) -> Self:
        """As if the model had only those classes."""
        return type(self)(self.places, *(logits[:, classes] for logits in (self.plain, self.erased, self.control)))

    def _effects(self) -> Tensor:
        """`(images, classes)`: the fall of each class's lead over the best of the others, less the control's."""
        best, second = self.plain.topk(2).indices.T
        rivals = torch.where(torch.arange(self.plain.shape[1]) == best[:, None], second[:, None], best[:, None])
        fall = self.control - self.erased
        return fall - fall.gather(1, rivals)

    def favours(self, among: Sequence[int]) -> int:
        return among[int(self._effects().mean(0)[among].argmax())]

    def reliance(self, favoured: int, mean_margin: float) -> Reliance:
        effects = self._effects()[:, favoured] / max(mean_margin, 1e-9)
        error = float(effects.std() / len(effects) ** 0.5) if len(effects) > 1 else abs(float(effects[0]))
        return Reliance(float(effects.mean()), error)


class Removal(ABC):
    """Of some concepts, from a gallery's images. An image is addressed by its place in the table."""

    def __init__(self, store: OpenGallery, ids: Sequence[int], seed: int) -> None:
        self.store, self.ids, self.seed, basis = store, [*ids], seed, store.basis_of(ids[0])
        self.columns, self.census = [id - basis.first for id in ids], census_of(basis)
        self.showing = self.census.showing(self.columns)

    def sample(self, count: int, among: NDArray[np.bool_] | bool = True) -> list[int]:
        """A seeded draw of the images that show them."""
        places = np.flatnonzero(self.showing & among)
        return sorted(np.random.default_rng(self.seed).permutation(places)[:count].tolist())

    @abstractmethod
    def logits(self, places: Sequence[int], *, with_control: bool) -> Tensor:
        """`(images, versions, classes)`: erased, and then the control."""

    def trial(self, places: Sequence[int]) -> Trial:
        changed = torch.cat([self.logits(batch, with_control=True) for batch in chunks(places, _AT_ONCE)])
        return Trial([*places], self.store.table.logits(self.store.table.indices[places]), *changed.unbind(1))

    def erased(self, places: Sequence[int]) -> Tensor:
        return torch.cat([self.logits(batch, with_control=False)[:, 0] for batch in chunks(places, 2 * _AT_ONCE)])


class PartRemoval(Removal):
    """Edits the photos."""

    def __init__(self, store: OpenGallery, ids: Sequence[int], seed: int, photos: Photos) -> None:
        super().__init__(store, ids, seed)
        self.eraser = PartEraser(photos, self.columns, seed)

    def inputs(self, places: Sequence[int]) -> Tensor:
        """`(images, 2, C, H, W)`: erased, and the control."""
        return torch.stack([torch.stack(self.eraser.erased_and_control(place)) for place in places])

    def logits(self, places: Sequence[int], *, with_control: bool) -> Tensor:
        inputs = self.inputs(places)[:, : 1 + with_control]
        return self.store.split.run(inputs.flatten(0, 1)).view(*inputs.shape[:2], -1)


class ChannelRemoval(Removal):
    """Gives the channels their mean in the images with least of the concepts. The control takes as many others."""

    @cached_property
    def _absent(self) -> Tensor:
        least = np.argsort(self.census.amount(self.columns), kind="stable")[: max(1, min(32, len(self.showing) // 4))]
        return self.store.table.activations(self.store.table.indices[least]).mean(0).to(self.store.device)

    def logits(self, places: Sequence[int], *, with_control: bool) -> Tensor:
        store = self.store
        own = np.unique([channel for id in self.ids for channel in store.basis_of(id).channels(id)])
        others = np.random.default_rng(self.seed).permutation(np.setdiff1d(range(store.manifest.channels), own))
        state, found = store.state(store.table.indices[places].tolist()), []
        for channels in (own, others[: len(own)])[: 1 + with_control]:
            activation = state.activation.clone()
            activation[..., channels] = self._absent[:, channels]
            found.append(store.split.logits(State(activation, state.bypass)).cpu())
        return torch.stack(found, 1)


class Remover:
    """Makes the removals of one piece of work, which share the photos that they have prepared."""

    def __init__(self, store: OpenGallery, seed: int) -> None:
        self.store, self.seed = store, seed
        self.mean_margin = float(store.table.margins.mean())
        self.classes: list[int] = np.union1d(store.table.labels, store.table.predictions).tolist()

    @cached_property
    def photos(self) -> Photos:
        return photos_of(self.store)

    def of(self, ids: Sequence[int]) -> Removal:
        if self.store.basis_of(ids[0]).kind == "parts":
            return PartRemoval(self.store, ids, self.seed, self.photos)
        return ChannelRemoval(self.store, ids, self.seed)
