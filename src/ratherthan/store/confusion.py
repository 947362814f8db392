"""Which pairs of classes a gallery's model confuses."""

import numpy as np
import torch

from ratherthan.store.table import Table


def confused_pairs(table: Table, count: int | None = None) -> list[tuple[int, int]]:
    """(fact, foil) of the pairs with the most mistakes, which mostly go to the fact. Close calls break ties."""
    held = torch.from_numpy(np.unique(table.labels)).long()
    labels, predictions = (torch.from_numpy(column).long() for column in (table.labels, table.predictions))
    # pull[true][other] counts mistakes, and adds less than one for the probability that goes to the other class.
    pull = torch.zeros(len(held), len(held), dtype=torch.float64)
    for batch in torch.arange(len(table)).split(1024):
        chances = table.logits(table.indices[batch.numpy()]).double().softmax(1)[:, held]
        pull.index_add_(0, torch.searchsorted(held, labels[batch]), chances / (len(table) + 1))
        pull.index_add_(0, torch.searchsorted(held, labels[batch]), (predictions[batch, None] == held).double())
    first, second = torch.triu_indices(len(held), len(held), 1)
    order = (pull + pull.T)[first, second].argsort(descending=True, stable=True)[:count]
    first, second = first[order], second[order]
    pairs = held[torch.stack([first, second], 1)]
    in_order = torch.where((pull[second, first] >= pull[first, second])[:, None], pairs, pairs.flip(1))
    return [(fact, foil) for fact, foil in in_order.tolist()]
