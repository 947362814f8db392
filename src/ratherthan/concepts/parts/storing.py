"""Giving a gallery its parts: before its first row, or later from the pixels that it stores."""

from pathlib import Path

import numpy as np

from ratherthan.concepts.parts.basis import Parts
from ratherthan.concepts.parts.fitting import borrow_parts, fit_parts, sample_size
from ratherthan.data.batches import balanced_sample, chunks
from ratherthan.data.preprocessing import Preprocessing
from ratherthan.graph.layers import default_part_layer
from ratherthan.graph.split import Split
from ratherthan.relevance.attribution import Attribution
from ratherthan.store import writing
from ratherthan.store.cells import PARTS, FittedParts, observe, write_parts
from ratherthan.store.gallery import Store
from ratherthan.store.listing import Listing, readable_pixels
from ratherthan.store.manifest import Manifest
from ratherthan.store.passes import Passes
from ratherthan.terminal import progress

_ROWS_A_COMMIT = 512


def choose_part_layer(split: Split, preprocessing: Preprocessing) -> bool:
    """False if the model has no positions."""
    layer = default_part_layer(split.graph, preprocessing.size)
    split.also_give(layer.name if layer else None)
    return layer is not None


def fit_on_listing(
    folder: Path,
    manifest: Manifest,
    attribution: Attribution,
    listing: Listing,
    seed: int,
    source: Parts | None,
    passes: Passes,
) -> None:
    """For a gallery without rows, so that each row gets its cells from the one pass that indexes it."""
    (folder / PARTS).unlink(missing_ok=True)
    if source:
        choose_part_layer(attribution.split, manifest.preprocessing)
        write_parts(folder, manifest, borrow_parts(attribution, manifest.preprocessing, source, seed))
    elif choose_part_layer(attribution.split, manifest.preprocessing):
        labels = np.array([entry.label for entry in listing.entries])
        classes = len(np.unique(labels))
        sample = [listing.entries[place] for place in balanced_sample(labels, sample_size(classes), seed)]
        if pixels := [*readable_pixels(listing, sample, manifest.preprocessing)]:
            write_parts(folder, manifest, fit_parts(attribution, manifest.preprocessing, pixels, classes, seed, passes))


def parts_of_rows(store: Store, seed: int) -> FittedParts:
    """They are not stored. The split needs a part layer."""
    table, classes = store.table, len(np.unique(store.table.labels))
    sample = table.indices[balanced_sample(table.labels, sample_size(classes), seed)]
    return fit_parts(store.attribution, store.preprocessing, table.pixels(sample), classes, seed)


def fit_on_rows(store: Store, seed: int, source: Parts | None = None) -> bool:
    """For the sole writer of a migrated gallery. False if the model has no positions, and so no parts."""
    table, preprocessing, attribution = store.table, store.preprocessing, store.attribution
    if not choose_part_layer(store.split, preprocessing):
        return False
    parts = borrow_parts(attribution, preprocessing, source, seed) if source else parts_of_rows(store, seed)
    # Without this file a gallery has no parts, so an interruption leaves no mix of old cells and new.
    (store.folder / PARTS).unlink(missing_ok=True)
    with progress("Marking parts", len(table)) as advance:
        for indices in chunks(table.indices.tolist(), _ROWS_A_COMMIT):
            blobs = []
            for batch in chunks(indices, 16):
                pixels = table.pixels(batch)
                state = store.split.trunk(preprocessing.inputs(pixels, store.device))
                seen = observe(store.split, preprocessing, pixels, state.features, attribution.read(state).relevance)
                blobs += parts.pack(parts.cells(seen))
                advance(len(batch))
            writing.fill_column(store.folder, "cells", dict(zip(table.read("key", indices), blobs, strict=True)))
    write_parts(store.folder, store.manifest, parts)
    writing.purge(store.folder)
    return True
