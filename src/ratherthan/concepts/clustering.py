"""Spherical k-means in which no cluster can grow into a catch-all."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ratherthan.graph.fast.dense import dense

_ROUNDS = 30
_RESTARTS = 4


def _assign(similarity: NDArray[np.float32], capacity: int) -> NDArray[np.intp]:
    """Each point's most similar cluster that has room; a full cluster keeps its most similar points."""
    similarity = similarity.copy()
    while True:
        choice: NDArray[np.intp] = similarity.argmax(1)
        crowded = np.flatnonzero(np.bincount(choice) > capacity)
        if not len(crowded):
            return choice
        for cluster in crowded:
            members = np.flatnonzero(choice == cluster)
            similarity[members[np.argsort(-similarity[members, cluster], kind="stable")[capacity:]], cluster] = -np.inf


def _seeds(gram: Tensor, count: int, random: torch.Generator) -> list[int]:
    """k-means++: each seed is drawn by its distance from the seeds before."""
    seeds, distance = list[int](), torch.ones(len(gram))
    for _ in range(count):
        chance = (distance.clamp(min=0) + 1e-12).index_fill(0, torch.tensor(seeds, dtype=torch.long), 0)
        seeds.append(int(torch.multinomial(chance, 1, generator=random)))
        distance = torch.minimum(distance, 1 - gram[seeds[-1]])
    return seeds


def bounded_clusters(gram: Tensor, count: int, capacity: int, seed: int) -> list[list[int]]:
    """At most `count` clusters of at most `capacity` points, from their cosines `gram (n, n)`."""
    random, best = torch.Generator().manual_seed(seed), (-np.inf, torch.empty(0))
    for _ in range(_RESTARTS):
        similarity, choice = gram[:, _seeds(gram, count, random)], torch.empty(0)
        for _ in range(_ROUNDS):
            previous, choice = choice, torch.from_numpy(_assign(similarity.numpy(), capacity))
            if torch.equal(choice, previous):
                break
            members = functional.one_hot(choice, count).float()
            products = dense(members.T, gram).T
            similarity = products / (members * products).sum(0).clamp(min=1e-30).sqrt()
        fit = float(similarity.gather(1, choice[:, None]).sum())
        best = max(best, (fit, choice), key=lambda result: result[0])
    return [(best[1] == cluster).nonzero()[:, 0].tolist() for cluster in best[1].unique()]
