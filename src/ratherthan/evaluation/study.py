"""Running the study on a gallery."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from ratherthan.concepts.open_gallery import OpenGallery
from ratherthan.contrast.paper import contrast_ranges
from ratherthan.contrast.result import Difference, Method
from ratherthan.data.alterations import Alteration
from ratherthan.evaluation.changes import Change, concept_titles, paper_changes, verified_changes
from ratherthan.evaluation.comparison import Comparison, compare
from ratherthan.evaluation.conditions import distinct
from ratherthan.evaluation.counterfactuals import Edited, edit_query
from ratherthan.evaluation.lengths import CONTROLS, ORIGINAL, Lengths
from ratherthan.evaluation.population import Population
from ratherthan.evaluation.trials import Trial, run_trials
from ratherthan.models import decision
from ratherthan.report.paths import shareable
from ratherthan.store.gallery import Store
from ratherthan.terminal import progress


@dataclass(frozen=True)
class Plan:
    """`alterations` get every test and measure; those of the `sweep` get what one forward pass gives."""

    population: Population
    alterations: tuple[Alteration, ...]
    sweep: tuple[Alteration, ...]
    paper_only: bool
    views: int
    seed: int

    @property
    def conditions(self) -> tuple[Alteration, ...]:
        return distinct(self.alterations + self.sweep)


@dataclass(frozen=True)
class Observed:
    """One query. `lengths` and `predictions` are by condition."""

    image: int
    path: str | None
    near_miss: int
    near_miss_path: str | None
    similarity: float
    lengths: Mapping[str, tuple[int, ...]]
    predictions: Mapping[str, str]


@dataclass(frozen=True)
class Study:
    """With `paper_only` there are just the `images`, and without parts no `edits`.

    `titles` names each method's concepts, by id.
    """

    plan: Plan
    fact: str
    images: list[Observed] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    edits: list[Edited] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    titles: dict[Method, list[str]] = field(default_factory=dict)

    @property
    def lengths(self) -> Lengths:
        names = (ORIGINAL, *(alteration.name for alteration in self.plan.alterations), *CONTROLS)
        return {name: {str(one.image): one.lengths[name] for one in self.images} for name in names}


def run_study(store: OpenGallery, plan: Plan, batch_size: int) -> Study:
    population = plan.population
    classes, names = store.manifest.classes, [alteration.name for alteration in plan.conditions]
    study = Study(plan, classes[population.fact], titles={} if plan.paper_only else concept_titles(store))
    with progress("Evaluating", len(population.queries)) as advance:
        for trial in run_trials(store, population, plan.conditions, seed=plan.seed, batch_size=batch_size):
            random = np.random.default_rng([plan.seed, int(trial.key, 16)])
            queries = {ORIGINAL: trial.relevance, **dict(zip(names, trial.copies.relevance, strict=True))}
            ranges = {name: contrast_ranges(query, trial.near_miss_relevance) for name, query in queries.items()}
            for name, stand_in in zip(CONTROLS, _stand_ins(store, population, trial, random), strict=True):
                ranges[name] = contrast_ranges(trial.relevance, stand_in)
            study.images.append(_observed(store, trial, names, ranges))
            if not plan.paper_only:
                anew = len(plan.alterations)
                comparison = compare(
                    store, population, trial, names, explained_anew=anew, views=plan.views, random=random
                )
                study.comparisons.append(comparison)
                for name in names[:anew]:
                    study.changes.extend(_changes(comparison, name, ranges))
                if store.fitted_parts:
                    question = decision.TopClass(population.fact, population.foil)
                    edited = edit_query(
                        store, question, trial, plan.alterations, views=plan.views, seed=plan.seed, random=random
                    )
                    study.edits.append(edited)
            advance(1)
    return study


def _stand_ins(store: Store, population: Population, trial: Trial, random: np.random.Generator) -> tuple[Tensor, ...]:
    """The relevance that takes the place of the near miss's in each control."""
    any_foil = int(random.choice(store.table.correct(population.foil)))
    order = random.permutation(len(trial.near_miss_relevance)).tolist()
    return store.table.relevance([any_foil])[0], trial.near_miss_relevance[order]


def _observed(store: Store, trial: Trial, names: list[str], ranges: Mapping[str, Mapping[str, Difference]]) -> Observed:
    path, near_miss_path = (one and shareable(one) for one in store.table.paths([trial.index, trial.near_miss]))
    predictions = [store.manifest.classes[number] for number in decision.predictions(trial.copies.logits).tolist()]
    lengths = {name: tuple(map(len, found.values())) for name, found in ranges.items()}
    by_condition = dict(zip(names, predictions, strict=True))
    return Observed(trial.index, path, trial.near_miss, near_miss_path, trial.similarity, lengths, by_condition)


def _changes(comparison: Comparison, name: str, ranges: Mapping[str, Mapping[str, Difference]]) -> list[Change]:
    """Only for a copy that is still the fact, so that both methods count the same images."""
    copy = comparison.outcomes["verified"].copies[name]
    if copy.concepts is None:
        return []
    return [
        *paper_changes(comparison.image, name, ranges[ORIGINAL], ranges[name]),
        *verified_changes(comparison.image, name, copy.clean.concepts, copy.concepts),
    ]
