"""An open gallery: its images, and its model when first needed."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

import torch

from ratherthan.data.labels import absence_of
from ratherthan.errors import RatherthanError
from ratherthan.graph.one_label import OneLabel
from ratherthan.graph.split import Split, State
from ratherthan.models.classifier import MANIFEST, Classifier, read_classifier
from ratherthan.relevance.attribution import Attribution, Relevance
from ratherthan.store.cells import FittedParts, read_parts
from ratherthan.store.manifest import MODEL, describe, read_manifest
from ratherthan.store.search import NearMissSearch
from ratherthan.store.table import Table, outdated


def attribution_for(
    classifier: Classifier,
    layer: str | None,
    relevance: Relevance,
    device: torch.device,
    parts: FittedParts | None = None,
) -> Attribution:
    split = Split(classifier.graph, layer, device, raw_layer=relevance == "gradient")
    split.also_give(parts.layer if parts else None)
    return Attribution(split, relevance)


class Store:
    def __init__(self, folder: Path, device: torch.device) -> None:
        self.folder, self.device = folder, device
        self.manifest = read_manifest(folder)
        self.preprocessing = self.manifest.preprocessing
        self.table = Table(folder, self.manifest)
        self.search = NearMissSearch(self.table)
        self.fitted_parts = read_parts(folder, self.manifest)
        # For a view: the store that it is of, which also keeps a temporary folder in being.
        self.whole: Self | None = None

    def _view(self, table: Table) -> Self:
        view = copy(self)
        view.whole, view.table, view.manifest, view.search = self, table, table.manifest, NearMissSearch(table)
        for name in ("classifier", "attribution"):
            vars(view).pop(name, None)
        return view

    def only(self, subsets: Sequence[str]) -> Self:
        """The same model and concepts, with the images of those folders or splits."""
        return self._view(self.table.only(subsets))

    def of_label(self, label: OneLabel) -> Self:
        """A multi-label gallery as one of two classes."""
        name = self.manifest.classes[label.output]
        manifest = replace(self.manifest, classes=(absence_of(name), name), multi_label=False)
        return self._view(self.table.of_label(label, manifest))

    @property
    def _own_label(self) -> OneLabel | None:
        return self.table.label if self.whole and not self.whole.table.label else None

    def _attribution_of(self, classifier: Classifier) -> Attribution:
        manifest = self.manifest
        return attribution_for(classifier, manifest.layer, manifest.relevance, self.device, self.fitted_parts)

    def use_model(self, classifier: Classifier) -> None:
        """Run this model in place of the stored one, if it is the same by content."""
        graph = replace(classifier.graph, multi_label=self.manifest.multi_label)
        classifier = replace(classifier, classes=self.manifest.classes, graph=graph)
        reason: str | None = "a model with other weights"
        if classifier.digest == self.manifest.digest:
            attribution = self._attribution_of(classifier)
            reason = self.manifest.difference(describe(classifier, attribution.split, self.manifest.relevance))
        if reason:
            raise RatherthanError(
                f"The gallery {self.folder} was indexed with {reason}. Give the original model, or index again."
            )
        self.classifier, self.attribution = classifier, attribution

    @cached_property
    def classifier(self) -> Classifier:
        if self.whole and (label := self._own_label):
            graph = label.graph(self.whole.classifier.graph, torch.device("cpu"))
            return replace(self.whole.classifier, graph=graph, classes=self.manifest.classes, aliases=())
        if self.whole:
            return self.whole.classifier
        try:
            classifier = self._stored_classifier()
        except RatherthanError as error:
            if self.table.is_outdated():
                raise outdated(self.folder) from error
            raise
        # A model that took this one's place may have the same weights.
        if read_manifest(self.folder).difference(self.manifest):
            raise outdated(self.folder)
        return classifier

    def _stored_classifier(self) -> Classifier:
        if not (self.folder / MODEL / MANIFEST).is_file():
            raise RatherthanError(
                f"The gallery {self.folder} does not hold its model. "
                "Pass the model that it was indexed with: --model, or load(gallery, model=model)."
            )
        classifier = read_classifier(self.folder / MODEL)
        if classifier.digest != self.manifest.digest:
            raise RatherthanError(
                f"{self.folder / MODEL} has other weights than those that the gallery was indexed with. "
                "Restore it from a copy, or index again with --overwrite."
            )
        return classifier

    @cached_property
    def attribution(self) -> Attribution:
        if self.whole and (label := self._own_label):
            return Attribution(self.whole.split.of_label(label), self.manifest.relevance)
        return self.whole.attribution if self.whole else self._attribution_of(self.classifier)

    @property
    def split(self) -> Split:
        return self.attribution.split

    def state(self, indices: Sequence[int]) -> State:
        """What the head needs of gallery images. The trunk runs only for a layer that does not cut the model."""
        if self.split.has_bypass:
            return self.split.trunk(self.preprocessing.inputs(self.table.pixels(indices), self.device))
        return State(self.table.activations(indices).to(self.device))
