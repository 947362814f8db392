"""Automatic names: showing each concept's examples to an image-text model, and asking it which term fits."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from ratherthan.concepts.basis import Key, Kind
from ratherthan.concepts.names import Name, NamingRecipe
from ratherthan.concepts.naming.embeddings import VIEWS, Sight, look_at, usual_sight, whole_class
from ratherthan.concepts.naming.encoder import Encoder
from ratherthan.concepts.naming.scoring import FITTED, Weights, background, best_name, if_confident, without_classes
from ratherthan.concepts.naming.vocabulary import OWN, PARTS, Family, Term, built_in_terms, families
from ratherthan.concepts.open_gallery import OpenGallery
from ratherthan.store.gallery import Store

# A class has the parts of every family that fits it within so many logits of the best, such as people and clothes.
_ABOUT_AS_WELL, _MOST_FAMILIES = 2.0, 3
# So many looks, and so many of the user's terms, are scored again in each family's prompts.
_SHORTLIST, _OWN_SHORTLIST = 8, 4


def candidate_terms(store: Store, own: Sequence[Term] = ()) -> list[Term]:
    """The built-in terms and the user's own, without the names of classes."""
    held = set(store.table.labels.tolist())
    aliases = [alias for label, names in enumerate(store.classifier.aliases) if label in held for alias in names]
    # A user's term may stand beside a built-in one, which keeps its place in a family or among the backgrounds.
    return without_classes([*built_in_terms().values(), *own], [*store.manifest.classes, *aliases])


def _texts(encoder: Encoder, prompts: Sequence[Sequence[str]], doing: str) -> list[Tensor]:
    """For each list of prompts, rows `(prompts, size)` whose product with a picture's embedding is a logit."""
    flat = encoder.scale * encoder.texts([prompt for some in prompts for prompt in some], doing)
    return list(flat.split([len(some) for some in prompts]))


def _families_of(encoder: Encoder, wholes: Tensor) -> list[dict[Family, float]]:
    """For each class's mean image `(classes, size)`, the families that fit it, with the log of their odds.

    Seen alone, a handle is as like a curled tail, and a vase's neck a pedestal. The whole object rules those out.
    """
    known = families()
    prompts = [[f"a photo of {one}" for one in family.subjects] for family in known]
    subjects = _texts(encoder, prompts, "Reading the families of parts")
    fits, places = torch.stack([(wholes @ rows.T).amax(1) for rows in subjects], 1).topk(_MOST_FAMILIES)
    odds = fits.masked_fill(fits < fits[:, :1] - _ABOUT_AS_WELL, -torch.inf).log_softmax(1)
    return [
        {known[place]: value for place, value in zip(row, values, strict=True) if value > -torch.inf}
        for row, values in zip(places.tolist(), odds.tolist(), strict=True)
    ]


def _in_context(encoder: Encoder, family: Family, others: Iterable[Term]) -> dict[Term, Tensor]:
    """The family's parts and those terms, each less the family's mean part.

    A word such as "lip" means little without an owner. The mean over several owners leaves the word itself.
    """
    terms = [*dict.fromkeys([*family.parts, *others])]
    prompts = [[f"close-up of the {term.text} of {one}" for one in family.subjects] for term in terms]
    texts = torch.stack([rows.mean(0) for rows in _texts(encoder, prompts, "Choosing names")])
    return dict(zip(terms, texts - texts[: len(family.parts)].mean(0), strict=True))


class Namer:
    """Reads the terms that may name those sights. A name is a part, or a look: a term of any other kind."""

    def __init__(
        self, store: Store, encoder: Encoder, sights: Sequence[Sight], usual: Tensor, own: Sequence[Term] = ()
    ) -> None:
        self._allowed = dict.fromkeys(candidate_terms(store, own))
        self._looks = [term for term in self._allowed if term.kind != PARTS]
        self._usual_crop, self._usual_spot = usual
        prompts = [f"close-up of {term.phrase}" for term in self._looks]
        (self._alone,) = _texts(encoder, [prompts], "Reading the vocabulary")

        labels = sorted({sight.label for sight in sights})
        wholes = torch.stack([whole_class(store, encoder, label) for label in labels])
        self._families = dict(zip(labels, _families_of(encoder, wholes), strict=True))
        asked = defaultdict[Family, list[Term]](list)
        for sight in sights:
            for family in self._families[sight.label]:
                asked[family] += self._shortlist(sight)
        self._in_context = {family: _in_context(encoder, family, terms) for family, terms in asked.items()}

    def _scores_alone(self, sight: Sight, weights: Weights) -> Tensor:
        return weights.scores_alone(sight.crops @ self._alone.T, self._alone @ self._usual_crop)

    def _shortlist(self, sight: Sight) -> dict[Term, int]:
        """The best looks, with their places among all."""
        order = self._scores_alone(sight, FITTED).mean(0).argsort(descending=True).tolist()
        own = [place for place in order if self._looks[place].kind == OWN]
        return {self._looks[place]: place for place in (*order[:_SHORTLIST], *own[:_OWN_SHORTLIST])}

    def rivals(self, sight: Sight, weights: Weights) -> tuple[list[Term], Tensor]:
        """The terms that compete, whatever the weights, and their scores `(crops, terms)`."""
        terms, columns, looks = list[Term](), list[Tensor](), self._shortlist(sight)
        alone = self._scores_alone(sight, weights)[:, [*looks.values()]]
        for family, odds in self._families[sight.label].items():
            # A user's term may be a part as well as a look.
            parts = [term for term in (*family.parts, *looks) if term in self._allowed and term.kind in (PARTS, OWN)]
            texts = self._in_context[family]
            of_parts, of_looks = (torch.stack([texts[term] for term in some]) for some in (parts, looks))
            terms += [*parts, *looks]
            columns.append(weights.part_scores(sight.crops @ of_parts.T, of_parts @ self._usual_crop) + odds)
            columns.append(weights.look_scores(sight.crops @ of_looks.T, of_looks @ self._usual_crop, alone) + odds)
        return terms, torch.cat(columns, 1)

    def name(self, sight: Sight, weights: Weights = FITTED) -> Name:
        """The best name, however unsure."""
        behind = background(self._looks, self._alone @ sight.spot, self._alone @ self._usual_spot)
        return behind or best_name(*self.rivals(sight, weights), in_two_places=sight.in_two_places)


def name_concepts(store: OpenGallery, kind: Kind, ids: Sequence[int], recipe: NamingRecipe) -> None:
    """Name them, or record that their names are withheld. Naming all groups makes the recipe the gallery's own."""
    basis, groups = store.basis(kind), store.basis("groups")
    encoder, is_whole = Encoder(recipe.model, store.device), basis is groups and len(set(ids)) == len(groups)
    seen_by = f"{encoder.fingerprint} {VIEWS}"
    stored = None if is_whole else store.names.usual_crop(seen_by)
    sights = look_at(basis, encoder, ids)
    names: dict[Key, Name | None] = dict.fromkeys(map(basis.key, ids))
    if sights:
        others = [id for id in groups.ids() if not stored and (basis is not groups or id not in ids)]
        seen = [*sights.values(), *(look_at(groups, encoder, others).values() if others else ())]
        usual = torch.tensor(stored).view(2, -1) if stored else usual_sight(seen)
        namer = Namer(store, encoder, [*sights.values()], usual, recipe.terms)
        names.update({basis.key(id): if_confident(namer.name(sight)) for id, sight in sights.items()})
        store.names.set_usual_crop(seen_by, usual.flatten().tolist())
    store.names.set_automatic(names, recipe if is_whole else None)
