"""Each query with its near miss and its altered copies: one forward pass a copy, and none for the originals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ratherthan.data.alterations import Alteration, alter
from ratherthan.data.batches import chunks
from ratherthan.evaluation.population import Population
from ratherthan.graph.split import State
from ratherthan.store.gallery import Store
from ratherthan.store.passes import pixel_digest

# Sums round differently in batches of another size, and a last digit can move a channel to another range.
# So the head always takes this many copies, whatever the batch size.
BLOCK = 32


@dataclass(frozen=True, eq=False)
class Copies:
    """One query's altered copies: `inputs (A, C, H, W)`, `logits (A, classes)`, `relevance (A, channels)`."""

    inputs: Tensor
    state: State
    logits: Tensor
    relevance: Tensor


@dataclass(frozen=True, eq=False)
class Trial:
    """`key` names the image by its pixels, and seeds what is random for it. Relevances are `(channels,)`."""

    index: int
    key: str
    relevance: Tensor
    near_miss: int
    similarity: float
    near_miss_relevance: Tensor
    copies: Copies


def run_trials(
    store: Store, population: Population, alterations: Sequence[Alteration], *, seed: int, batch_size: int
) -> Iterator[Trial]:
    table, count = store.table, len(alterations)
    for indices in chunks(population.queries, max(1, BLOCK // count)):
        pixels = table.pixels(indices)
        keys = [pixel_digest(one) for one in pixels]
        altered = [
            alter(alteration, store.preprocessing.unit(one), seed=seed, key=key)
            for one, key in zip(pixels, keys, strict=True)
            for alteration in alterations
        ]
        inputs = store.preprocessing.normalise(torch.stack(altered)).contiguous(memory_format=torch.channels_last)
        state = _trunk(store, inputs, batch_size)
        logits, relevance = _head(store, state, population.fact)
        closest = [store.search.closest(embedding, population.foil)[0] for embedding in table.embeddings(indices)]
        own, others = table.relevance(indices), table.relevance([index for index, _ in closest])
        for place, index in enumerate(indices):
            rows = list(range(place * count, (place + 1) * count))
            copies = Copies(inputs[rows], state.take(rows), logits[rows], relevance[rows])
            yield Trial(index, keys[place], own[place], *closest[place], others[place], copies)


def _trunk(store: Store, inputs: Tensor, batch_size: int) -> State:
    parts = [store.split.trunk(batch) for batch in inputs.split(batch_size)]
    bypass = zip(*(part.bypass for part in parts), strict=True)
    return State(torch.cat([part.activation for part in parts]), tuple(map(torch.cat, bypass)))


def _head(store: Store, state: State, fact: int) -> tuple[Tensor, Tensor]:
    """A copy is explained for the fact even if its prediction changes."""
    blocks = chunks(range(len(state.activation)), BLOCK)
    readings = [store.attribution.read(state.take([*rows]), fact) for rows in blocks]
    logits = torch.cat([reading.logits for reading in readings])
    return logits.cpu(), torch.cat([reading.relevance.sum(1) for reading in readings]).cpu()
