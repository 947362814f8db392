"""One answer to "why this class rather than that?"."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ratherthan.concepts.catalogue import Catalogue, Kind
from ratherthan.contrast.heatmaps import Picture, pair_heatmaps
from ratherthan.contrast.pairs import Pair
from ratherthan.contrast.result import Contrast, NearMiss, Reason
from ratherthan.report.text import explanation_text


@dataclass(frozen=True)
class WhatIf:
    """What the model says once some concepts are swapped."""

    margin: float
    prediction: str


class Explanation:
    """Prints as text, and draws itself in a notebook. `contrast` holds all of its data."""

    def __init__(self, catalogue: Catalogue, pair: Pair, contrast: Contrast, kind: Kind) -> None:
        self.catalogue, self.pair, self.contrast, self.kind = catalogue, pair, contrast, kind
        self.fact: str = contrast.fact
        self.foil: str = contrast.foil
        self.sentence: str = contrast.sentence
        self.margin: float = contrast.margin
        self.margin_after_swap: float | None = contrast.margin_after_swap
        self.prediction_after_swap: str | None = contrast.prediction_after_swap
        self.near_miss: NearMiss | None = contrast.near_miss
        self.contains: list[Reason] = contrast.contains
        self.lacks: list[Reason] = contrast.lacks

    def __str__(self) -> str:
        return explanation_text(self.contrast, self.catalogue.store.manifest.channels)

    def __repr__(self) -> str:
        return f"<Explanation: {self.sentence}>"

    def to_dict(self) -> dict[str, Any]:
        return self.contrast.to_dict()

    def what_if(self, concepts: Iterable[int]) -> WhatIf:
        """Swap the concepts with these ids, whether or not the explanation lists them."""
        store = self.catalogue.store
        channels = [channel for concept in self.catalogue.concepts(concepts, self.kind) for channel in concept.channels]
        logits = self.pair.swaps(store).logits([channels])[0, 0]
        margin = float(logits[self.pair.fact] - logits[self.pair.foil])
        return WhatIf(margin, store.manifest.classes[int(logits.argmax())])

    def heatmaps(self, on: Picture = "query", concepts: Iterable[int] | None = None) -> Tensor:
        """`(concepts, H, W)` on the query or the near miss: of these ids, or of every reason in order."""
        ids = [reason.concept.id for reason in self.contrast.reasons] if concepts is None else concepts
        channels = [concept.channels for concept in self.catalogue.concepts(ids, self.kind)]
        return pair_heatmaps(self.catalogue.store, self.pair, self.contrast.method, channels, on)
