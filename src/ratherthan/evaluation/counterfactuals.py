"""The edits of parts on a study's queries: what the model says of the edited photo, its control and its copies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, median

import numpy as np
import torch

from ratherthan.concepts.open_gallery import OpenGallery
from ratherthan.concepts.parts.control import control
from ratherthan.concepts.parts.editor import Editor
from ratherthan.contrast.explaining import Settings, explain_pair
from ratherthan.contrast.result import Contrast
from ratherthan.data.alterations import Alteration, alter
from ratherthan.evaluation import inference
from ratherthan.evaluation.inference import Json
from ratherthan.evaluation.trials import Trial
from ratherthan.models.decision import Decision
from ratherthan.store.pairs import Pair
from ratherthan.store.queries import run_queries, stored_image, stored_queries


@dataclass(frozen=True)
class Edited:
    """One query's explanation by parts. Unless its proof is the photo, there is no control, and nothing to hold.

    `holds` is by alteration, for those that leave the query the fact.
    """

    image: int
    contrast: Contrast
    control_flips: bool | None = None
    holds: Mapping[str, bool] = field(default_factory=dict)


def edit_query(
    store: OpenGallery,
    decision: Decision,
    trial: Trial,
    alterations: Sequence[Alteration],
    *,
    views: int,
    seed: int,
    random: np.random.Generator,
) -> Edited:
    """The trial's first copies are those of the `alterations`. The edited photo gets the same noise as they did."""
    (donor,) = stored_queries(store, [trial.near_miss])
    (query,) = run_queries(store, [stored_image(store, trial.index)])
    answer = explain_pair(store, Pair(query, decision, None, donor), Settings(concepts="parts", views=views))
    contrast, editor = answer.contrast, answer.intervention
    if contrast.proof != "photo":
        return Edited(trial.index, contrast)
    assert isinstance(editor, Editor)
    chosen = editor.candidates(reason.concept.id for reason in contrast.reasons)
    photo, predictions = store.preprocessing.unit(editor.photo(chosen)), decision.outcome(trial.copies.logits).tolist()
    copies = {
        alteration.name: store.preprocessing.normalise(alter(alteration, photo, seed=seed, key=trial.key))
        for alteration, prediction in zip(alterations, predictions, strict=False)
        if prediction == decision.fact
    }
    elsewhere = control(store.parts.scene(query), [candidate.edit for candidate in chosen], random)
    logits = store.split.logits(store.split.trunk(torch.stack([elsewhere, *copies.values()]))).cpu()
    control_flips, *holds = (decision.outcome(logits) == decision.foil).tolist()
    return Edited(trial.index, contrast, control_flips, dict(zip(copies, holds, strict=True)))


def _share(cases: Sequence[bool]) -> Json:
    return inference.share(fmean(cases) if cases else None, len(cases))


def edit_statistics(queries: Sequence[Edited], alterations: Sequence[Alteration]) -> Json:
    """The first two shares are of all queries. The rest is of those that have an edited photo."""
    proved = [one for one in queries if one.contrast.proof == "photo"]
    return {
        "photo_flips": _share([one.contrast.proof == "photo" for one in queries]),
        "verified": _share([one.contrast.status == "verified" for one in queries]),
        "length": median(len(one.contrast.reasons) for one in proved) if proved else None,
        "area": median(one.contrast.edited_area or 0 for one in proved) if proved else None,
        "control": _share([bool(one.control_flips) for one in proved]),
        "holds": {
            name: _share([one.holds[name] for one in proved if name in one.holds])
            for name in (alteration.name for alteration in alterations)
        },
    }
