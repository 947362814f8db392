"""What a gallery keeps of the naming model, so that any region of any photo can be named without it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from ratherthan.concepts.naming.looks import COLOURS, Shares
from ratherthan.concepts.naming.nouns import beliefs, priors, wider
from ratherthan.concepts.naming.vocabulary import Term

_RIDGE, _GAIN = 8.0, 1.5
# Logits that vary less than this over the subjects are not raised to the full gain.
_FAINTEST, _LOUDER = 0.2, 0.75
# Taking off the mean costs most the nouns that fill most of a subject. Of those, the general word gets less back.
_LARGE = (0.45, 0.1)
# A class's colours of a noun are kept if it has that many cells of it, and a colour if it has that share.
_FEWEST_CELLS, _LEAST_SHARE = 6, 0.01


@dataclass(frozen=True)
class SampleCells:
    """The cells of the surveyed sample, each field `(images, cells, ...)`. `classes` are the predicted ones."""

    places: Tensor
    subject: Tensor
    heights: Tensor
    textures: Tensor
    roughness: Tensor
    colours: Tensor | None
    classes: Tensor | None

    @property
    def weights(self) -> Tensor:
        return self.subject + 0.01


def fit_readout(places: Tensor, weights: Tensor, products: Tensor) -> Tensor:
    """The ridge regression `(place, embedding)` of the patches' embeddings on their cells' places.

    `products` sums weight × (place, 1) × embedding over the cells. A strong penalty leaves what all images agree on.
    """
    rows = functional.pad(places, (0, 1), value=1.0).flatten(0, -2)
    gram = (rows * weights.reshape(-1, 1)).T @ rows
    solution: Tensor = torch.linalg.solve(
        gram + (_RIDGE * gram.diag()[:-1].mean() + 1e-9) * torch.eye(len(gram)), products
    )
    return solution[:-1]


@dataclass(frozen=True)
class Legend:
    """For one family: `weights (place + 1, terms)` give a cell's logit for each noun.

    `colours[class][noun]` are the shares of the colours that the class has on that noun, with all that is within it.
    """

    terms: tuple[Term, ...]
    weights: Tensor
    colours: Mapping[str, Mapping[str, Shares]]

    @classmethod
    def fit(cls, terms: Sequence[Term], texts: Tensor, readout: Tensor, cells: SampleCells) -> Self:
        """`texts` are the terms' rows of the naming model."""
        slopes, weights = readout @ (texts - texts.mean(0)).T, cells.weights.flatten() / cells.weights.sum()
        logits = cells.places.flatten(0, 1) @ slopes
        mean = weights @ logits
        spread = (weights @ (logits - mean) ** 2).sqrt().clamp(min=1e-6)
        # A word that the model responds to faintly, such as "breast", is made louder.
        gains = _GAIN / spread**_LOUDER / spread.mean().clamp(min=_FAINTEST) ** (1 - _LOUDER)
        large = torch.tensor([_LARGE["general" in term.tags] * ("large" in term.tags) for term in terms])
        plain = cls(tuple(terms), torch.cat([gains * slopes, (large - gains * mean)[None]]).round(decimals=3), {})
        return cls(plain.terms, plain.weights, plain._colours_by_class(cells))

    def _colours_by_class(self, cells: SampleCells) -> dict[str, dict[str, Shares]]:
        if cells.colours is None or cells.classes is None:
            return {}
        members, found = self.members(cells.places, cells.heights, cells.roughness), dict[str, dict[str, Shares]]()
        # The general word is said of any part of the subject.
        members[..., 0] = 1
        for one in cells.classes.unique().tolist():
            own = cells.classes == one
            totals = torch.einsum("nc,nct,nck->tk", cells.subject[own] ** 2, members[own], cells.colours[own])
            found[str(one)] = {
                term.text: {
                    colour: round(share, 3)
                    for colour, share in zip(COLOURS, (total / total.sum()).tolist(), strict=True)
                    if share >= _LEAST_SHARE
                }
                for term, total in zip(self.terms, totals, strict=True)
                if total.sum() >= _FEWEST_CELLS
            }
        return found

    def logits(self, places: Tensor) -> Tensor:
        return places @ self.weights[:-1] + self.weights[-1]

    def members(self, places: Tensor, heights: Tensor, roughness: Tensor) -> Tensor:
        """`(..., terms)`: the belief that each cell by itself is on each noun, or on one within it."""
        exact = beliefs(self.logits(places) + priors(self.terms, heights, roughness))
        return torch.zeros_like(exact).index_add(-1, wider(self.terms), exact)

    def colours_of(self, prediction: int, noun: Term) -> Shares | None:
        return self.colours.get(str(prediction), {}).get(noun.whole)

    def to_json(self) -> dict[str, Any]:
        weights = [[round(value, 3) for value in row] for row in self.weights.tolist()]
        return {"terms": [*map(asdict, self.terms)], "weights": weights, "colours": self.colours}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        return cls(tuple(map(Term.from_json, content["terms"])), torch.tensor(content["weights"]), content["colours"])
