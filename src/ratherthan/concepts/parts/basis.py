"""Parts as a basis of concepts."""

from collections.abc import Iterable, Sequence
from functools import cache, cached_property, lru_cache, partial
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ratherthan.concepts.basis import Basis, Channels
from ratherthan.concepts.parts.candidates import Donor, Proposer
from ratherthan.concepts.parts.editor import Editor
from ratherthan.concepts.parts.scene import Layout, Map, Mask, Scene
from ratherthan.graph.split import State
from ratherthan.models.decision import Decision
from ratherthan.relevance.attribution import Attribution
from ratherthan.store.cells import SIZE, Cells, FittedParts, observe, resized
from ratherthan.store.gallery import Store
from ratherthan.store.pairs import Pair
from ratherthan.store.queries import NotFinite, Query
from ratherthan.store.table import Indices

_DONORS = 16
# So many images of each class tell which cells are typical of it.
_PROBED = 32


class Parts(Basis):
    """Their ids start at `first`, after those of the groups. Within the package's `parts`, they count from 0."""

    def __init__(self, store: Store, fitted: FittedParts, first: int) -> None:
        super().__init__(store, "parts", first)
        self.fitted, self.grid = fitted, fitted.grid
        self._of_queries = WeakKeyDictionary[Query, Scene]()
        self._typical = lru_cache(maxsize=8)(self._sample_of)

    def __len__(self) -> int:
        return len(self.fitted.centres)

    def key(self, id: int) -> str:
        return f"part {self.fitted.tag} {id - self.first}"

    def channels(self, id: int) -> Channels:
        return tuple(self.fitted.channels[id - self.first].nonzero()[:, 0].tolist())

    def cells(self, indices: Indices) -> Cells:
        return self.fitted.unpack(self.store.table.read("cells", indices), self.store.folder)

    def layouts(self, indices: Indices) -> list[Layout]:
        cells = self.cells(indices)
        return [Layout(cells[place], self.fitted) for place in range(len(indices))]

    def _scene(self, layout: Layout, pixels: Tensor) -> Scene:
        preprocessing = self.store.preprocessing
        return Scene(layout, np.asarray(preprocessing.picture(pixels)), preprocessing.inputs([pixels])[0].contiguous())

    def stored_scene(self, index: int, layout: Layout | None = None) -> Scene:
        return self._scene(layout or self.layouts([index])[0], self.store.table.pixels([index])[0])

    def scene(self, query: Query) -> Scene:
        if query not in self._of_queries:
            if query.copies:
                (layout,) = self.layouts(query.copies[:1])
            else:
                relevance = self.store.attribution.read(query.state.take([0])).relevance
                seen = observe(self.store.split, self.store.preprocessing, [query.pixels], query.features, relevance)
                layout = Layout(self.fitted.cells(seen)[0], self.fitted)
            self._of_queries[query] = self._scene(layout, query.pixels)
        return self._of_queries[query]

    def presence(self, indices: Indices, ids: Iterable[int] | None = None) -> Tensor:
        members = self.fitted.members(self.cells(indices))[..., [id - self.first for id in self.ids(ids)]]
        return torch.unflatten(members.transpose(1, 2), 2, self.grid)

    def amounts_in(self, image: Query, ids: Sequence[int]) -> Tensor:
        return torch.from_numpy(self.scene(image).layout.sizes[[id - self.first for id in ids]]).float()

    def relevance(self, indices: Indices, *, positive: bool = False) -> Tensor:
        cells = self.cells(indices)
        return torch.mean(cells.importance[..., None] * self.fitted.members(cells), 1)

    def prominence(self, indices: Indices) -> Tensor:
        """A good example has a few cells that are close to the part's centre, and matter."""
        cells = self.cells(indices)
        closeness = (-2 * torch.cdist(cells.descriptors, self.fitted.centres[None]).square()).exp()
        each = closeness * self.fitted.members(cells) * (cells.importance[..., None] + 1).sqrt()
        best: Tensor = each.topk(min(6, each.shape[1]), dim=1).values
        return best.sum(1)

    def main_cells(self, layout: Layout, id: int) -> Mask | None:
        """The cells of the part's most important piece, if the image shows it."""
        if not layout.sizes[id - self.first]:
            return None
        return layout.region(id - self.first, layout.subject + 0.1, slack=0.05, most=0.5)

    def mask(self, index: int, id: int) -> Mask | None:
        scene = self.stored_scene(index)
        cells = self.main_cells(scene.layout, id)
        return None if cells is None else scene.mask(cells)

    def _pooled(self, cells: Cells, relevance: Tensor) -> Tensor:
        grid = self.store.split.layer.grid(self.store.preprocessing.size)
        by_cell = resized(relevance.sum(2, keepdim=True), grid, self.grid).cpu()
        return (by_cell * self.fitted.members(cells)).sum(1)

    def pooled(self, indices: Indices, relevance: Tensor) -> Tensor:
        return self._pooled(self.cells(indices), relevance)

    def evidence(self, query: Query, decision: Decision) -> Tensor:
        reading = self.store.attribution.read(query.state.take([0]), decision.fact, decision.foil)
        return self._pooled(self.scene(query).layout.cells[None], reading.relevance)[0]

    @cached_property
    def _attribution(self) -> Attribution:
        return Attribution(self.store.split.at_part_layer(), self.store.attribution.kind)

    def heatmaps(self, image: Query, ids: Sequence[int], target: int, rather_than: int | None) -> Tensor:
        scene, layer = self.scene(image), self._attribution.split.layer
        members = self.fitted.members(scene.layout.cells)[None, :, [id - self.first for id in ids]]
        on_layer = resized(members, self.grid, layer.grid(scene.size))[0] if ids else members[0]
        masks = functional.pad(on_layer.T, (layer.positions - len(on_layer), 0))[..., None]
        return self._attribution.masked_heatmaps(scene.inputs, masks, target, rather_than)

    def _sample_of(self, prediction: int) -> Cells | None:
        table = self.store.table
        indices = table.indices[table.predictions == prediction]
        return self.cells(indices[:: -(-len(indices) // _PROBED)]) if len(indices) else None

    def _probe(self, query: Cells, near_miss: Cells, decision: Decision) -> Tensor:
        """Weights for a descriptor and a 1, which tell the fact's important cells from the foil's.

        Times the importance and summed over an image, they differ by 1 between the two classes.
        """
        sides = [self._typical(decision.fact) or query[None], self._typical(decision.foil) or near_miss[None]]
        gram, means = torch.zeros(SIZE, SIZE), []
        for side in sides:
            rows, weights = side.descriptors.flatten(0, 1), side.importance.flatten() / side.importance.sum()
            means.append(weights @ rows)
            gram += (rows * weights[:, None]).T @ rows / 2
        middle, difference = (means[0] + means[1]) / 2, means[0] - means[1]
        gram -= torch.outer(middle, middle)
        direction = torch.linalg.solve(gram + (gram.diag().mean() + 1e-6) * torch.eye(SIZE), difference)
        direction /= len(query.importance) * (direction @ difference).clamp(min=1e-9)
        return torch.cat([direction, -(direction @ middle)[None]])

    def _gradient(self, query: Query, decision: Decision) -> tuple[Tensor, Tensor]:
        """The part layer's features less their mean, and the lag's gradient by them: each `(cells, features)`."""
        split = self._attribution.split
        inputs = self.scene(query).inputs[None]
        state = split.trunk(inputs) if query.features is None or split.has_bypass else State(query.features)
        grid = split.layer.grid(self.store.preprocessing.size)
        features, gradient = (
            resized(values, grid, self.grid)[0].cpu()
            for values in (state.activation, split.gradient(state, decision.smooth_lag))
        )
        return features - self.fitted.mean, gradient * (grid[0] * grid[1] / len(features))

    def intervention(self, pair: Pair) -> Editor:
        near_miss, decision, store = pair.needed_donor(self.store), pair.decision, self.store
        query, closest = self.scene(pair.query), self.scene(near_miss)
        probe = self._probe(query.layout.cells, closest.layout.cells, decision)

        def typicality(layout: Layout) -> Map:
            return (
                ((layout.cells.descriptors @ probe[:-1] + probe[-1]) * layout.cells.importance).view(self.grid).numpy()
            )

        first = near_miss.copies[0] if near_miss.copies else None
        donors, logits = (
            [Donor(0, first, closest.layout, typicality(closest.layout), lambda: closest)],
            near_miss.logits[:1],
        )
        excluded = (*pair.query.copies, *near_miss.copies)
        found = (
            []
            if pair.is_given
            else store.search.closest(pair.query.embedding, pair.foil, count=_DONORS - 1, excluding=excluded)
        )
        if others := [index for index, _ in found]:
            logits = torch.cat([logits, store.table.logits(others)])
            for index, layout in zip(others, self.layouts(others), strict=True):
                scene = cache(partial(self.stored_scene, index, layout))
                donors.append(Donor(len(donors), index, layout, typicality(layout), scene))
        lead = max(float(-decision.lag(logits).median()), 1e-6)
        gap = float(decision.lag(pair.query.logits[0])) + lead
        features, gradient = self._gradient(pair.query, decision)
        if not (gradient * features).sum().isfinite() or not query.layout.cells.descriptors.isfinite().all():
            raise NotFinite("The model gives NaN or infinity on this image. Check its preprocessing.")
        # Each alone forecasts an edit poorly: what is typical may not matter, and a gradient holds only nearby.
        evidence = (typicality(query.layout) + ((gradient * features).sum(1) / gap).view(self.grid).numpy()) / 2
        proposer = Proposer(query, evidence, gradient @ self.fitted.decoder.T / gap, donors)
        return Editor(store.split, proposer, pair.query.logits[0], lead, self.first)
