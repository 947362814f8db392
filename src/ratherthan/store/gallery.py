"""An open gallery: its images, and its model when first needed."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import torch

from ratherthan.errors import RatherthanError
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

    def _attribution_of(self, classifier: Classifier) -> Attribution:
        manifest = self.manifest
        return attribution_for(classifier, manifest.layer, manifest.relevance, self.device, self.fitted_parts)

    def use_model(self, classifier: Classifier) -> None:
        """Run this model in place of the stored one, if it is the same by content."""
        classifier = replace(classifier, classes=self.manifest.classes)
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
        return self._attribution_of(self.classifier)

    @property
    def split(self) -> Split:
        return self.attribution.split

    def state(self, indices: Sequence[int]) -> State:
        """What the head needs of gallery images. The trunk runs only for a layer that does not cut the model."""
        if self.split.has_bypass:
            return self.split.trunk(self.preprocessing.inputs(self.table.pixels(indices), self.device))
        return State(self.table.activations(indices).to(self.device))
