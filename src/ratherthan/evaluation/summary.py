"""What a study's records add up to, beyond the tests on lengths."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from ratherthan.contrast.paper import RANGES
from ratherthan.contrast.result import Method
from ratherthan.evaluation import inference, measures
from ratherthan.evaluation.changes import LISTED
from ratherthan.evaluation.comparison import METHODS, RANDOM_ORDERS, MethodResult, Swapped
from ratherthan.evaluation.counterfactuals import edit_statistics
from ratherthan.evaluation.inference import Json, Values
from ratherthan.evaluation.lengths import ORIGINAL
from ratherthan.evaluation.study import Plan, Study
from ratherthan.report.paths import shareable
from ratherthan.store.gallery import Store

_MOST_CHANGED = 5


def setup(store: Store, plan: Plan) -> Json:
    manifest, population = store.manifest, plan.population
    return {
        "model": shareable(manifest.model),
        "layer": manifest.layer,
        "channels": manifest.channels,
        "relevance": manifest.relevance,
        "fact": manifest.classes[population.fact],
        "foil": manifest.classes[population.foil],
        "queries": len(population.queries),
        "fact_images": population.available,
        "foil_images": len(store.table.correct(population.foil)),
        "paper_only": plan.paper_only,
    } | ({} if plan.paper_only else {"views": plan.views, "random_orders": RANDOM_ORDERS})


def study_notes(store: Store, study: Study) -> list[str]:
    notes = []
    if empty := sum(one.lengths[ORIGINAL][0] == 0 for one in study.images):
        notes.append(
            f"The very strong explanation is empty for {empty} of {len(study.images)} images. That happens when one "
            "channel holds over a quarter of the relevance, or both images have the same channels there."
        )
    if not store.preprocessing.known:
        notes.append(
            "The gallery was given ready tensors, so alterations assume their scale. "
            "Index with mean= and std= to make it certain."
        )
    return notes


def study_statistics(study: Study) -> Json:
    plan = study.plan
    found: Json = {"conditions": {one.name: _condition(study, one.name) for one in plan.conditions}}
    if plan.paper_only:
        return found
    if study.edits:
        found["parts"] = edit_statistics(study.edits, plan.alterations)
    sweep: dict[str, list[Json]] = {}
    for step in plan.sweep:
        sweep.setdefault(step.kind, []).append({"strength": step.strength, "condition": step.name})
    return found | {
        "methods": {method: _method(_outcomes(study, method)) for method in METHODS},
        "range_swaps": {
            name: _swaps(_outcomes(study, "paper"), [one.ranges[name] for one in study.comparisons]) for name in RANGES
        },
        "sweep": sweep,
        "changes": {one.name: {m: _changes(study, one.name, m) for m in METHODS} for one in plan.alterations},
    }


def _outcomes(study: Study, method: Method) -> list[MethodResult]:
    return [comparison.outcomes[method] for comparison in study.comparisons]


def _condition(study: Study, name: str) -> Json:
    changed = [one.predictions[name] != study.fact for one in study.images]
    shifts = np.array([np.subtract(one.lengths[name], one.lengths[ORIGINAL]) for one in study.images])
    found: Json = {
        "prediction_changes": inference.share(fmean(changed), len(changed)),
        "mean_length_change": dict(zip(RANGES, shifts.mean(0).tolist(), strict=True)),
    }
    for method in () if study.plan.paper_only else METHODS:
        copies = [outcome.copies[name] for outcome in _outcomes(study, method)]
        overlaps = np.array([value for copy in copies if (value := measures.overlap([copy])) is not None])
        found[method] = {
            "holds": inference.share(measures.holds(copies), changed.count(False)),
            "overlap": measures.overlap(copies),
            "overlap_ci": inference.mean_interval(overlaps),
        }
    return found


def _curves(outcomes: Sequence[MethodResult], swaps: Sequence[Swapped]) -> Values:
    """`(images, 1 + steps)`: the share of the gap closed. A list that has ended stays where it is."""
    steps = max(len(one.margins) for one in swaps)
    rows = ([outcome.covered(margin) for margin in one.margins] for outcome, one in zip(outcomes, swaps, strict=True))
    return np.array([np.pad(row, (0, steps - len(row)), mode="edge") for row in rows])


def _swaps(outcomes: Sequence[MethodResult], swaps: Sequence[Swapped]) -> Json:
    curves = _curves(outcomes, swaps)
    return {
        "flips": fmean(one.flips for one in swaps),
        "mean_channels": fmean(one.channels for one in swaps),
        "completeness": float(curves[:, -1].mean()),
        "completeness_ci": inference.mean_interval(curves[:, -1]),
        "curve": curves.mean(0).tolist(),
    }


def _method(outcomes: Sequence[MethodResult]) -> Json:
    explanations = [outcome.explained for outcome in outcomes]
    ordered, random = [one.ordered for one in outcomes], [one.random for one in outcomes]
    return {
        "flips": inference.share(measures.flips(explanations), len(explanations)),
        "length": dict(zip(("concepts", "channels"), measures.length(explanations) or (), strict=True)),
        "overlap_floor": measures.overlap_floor(explanations),
        "in_order": _swaps(outcomes, ordered),
        "at_random": _swaps(outcomes, random),
        "random_channels": _swaps(outcomes, [one.random_channels for one in outcomes]),
        "in_order_minus_random": inference.paired(_curves(outcomes, ordered)[:, -1], _curves(outcomes, random)[:, -1]),
    }


def _changes(study: Study, condition: str, method: Method) -> Json:
    """The changes to the list that the sentence is made from. changes.csv has those of the other ranges too."""
    spoken = (LISTED, RANGES[0])
    counts = {kind: Counter[int]() for kind in ("added", "removed", "moved")}
    for change in study.changes:
        if (change.condition, change.method) == (condition, method) and {change.before, change.after} & {*spoken}:
            counts[change.kind][change.concept] += 1
    images = sum(one.predictions[condition] == study.fact for one in study.images)
    return {"n": images} | {
        kind: {
            "per_image": counted.total() / images if images else None,
            "most_often": [
                {"id": id, "name": study.titles[method][id], "images": count}
                for id, count in sorted(counted.items(), key=lambda item: (-item[1], item[0]))[:_MOST_CHANGED]
            ],
        }
        for kind, counted in counts.items()
    }
