"""From how the naming model sees a concept to its noun and its pattern: the most exact words that are sure."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from ratherthan.concepts.names import Description
from ratherthan.concepts.naming.encoder import Encoder
from ratherthan.concepts.naming.legend import Legend
from ratherthan.concepts.naming.looks import PATTERNED
from ratherthan.concepts.naming.nouns import is_by_legend, vote
from ratherthan.concepts.naming.survey import Sighting, Survey
from ratherthan.concepts.naming.vocabulary import (
    ARTEFACTS,
    BACKGROUNDS,
    PATTERNS,
    Family,
    Term,
    coloured_prompts,
    families,
    plain_prompts,
    terms_of,
)
from ratherthan.concepts.naming.wording import BACKGROUND

# All are in logits. Images are of a family if it is this far ahead of the typical one, and of a second close behind.
_KNOWN_FAMILY, _SECOND_FAMILY = 3.0, 1.5
_GALLERY_FAMILY = 0.7
# Every patch carries the whole image's subject, so this much of the subject's mean is taken off.
_SUBJECT_IN_PARTS, _SUBJECT_IN_SCENERY = 0.9, 0.5
# A word that is not common has to lead the common ones by this much.
_RARE, _SURE = 3.5, 0.38
# Scenery's lead over the best part: enough for a concept that is off the subject, for naming it, and for any concept.
_NOT_A_PART, _NAMED_SCENERY, _CLEARLY_SCENERY = -3.5, 2.0, 5.5
_OFF_SUBJECT = 0.2
_CLEAR_PATTERN = 2.0


def _rarity(terms: Sequence[Term]) -> Tensor:
    return _RARE * torch.tensor([not term.is_common for term in terms])


class Chooser:
    """The user's `own` terms compete as parts in every family. `tag` tells this fit of the parts from others."""

    def __init__(self, encoder: Encoder, survey: Survey, own: Sequence[Term], tag: str = "") -> None:
        self.encoder, self.survey, self.own, self.tag, self.families = encoder, survey, own, tag, families()
        self.usual, self.usual_scene = survey.usual
        self.scenery, self.patterns = terms_of(BACKGROUNDS, ARTEFACTS), terms_of(PATTERNS)
        self.legends: dict[str, Legend] = {}

    def _legend(self, found: Iterable[Family], noun: Term | None) -> str | None:
        """The key of the legend of the first family with that noun, if the gallery has parts."""
        family = max(found, key=lambda one: noun in one.parts, default=None)
        if family is None or self.survey.cells is None or self.survey.readout is None:
            return None
        if (key := f"{self.tag} {family.subjects[0]}") not in self.legends:
            terms = [term for term in family.parts if term.is_common]
            texts = self.encoder.texts([*map(family.prompts, terms)]) + self.encoder.texts(
                [*map(coloured_prompts, terms)]
            )
            self.legends[key] = Legend.fit(terms, texts, self.survey.readout, self.survey.cells)
        return key

    def _plain(self, terms: Sequence[Term]) -> Tensor:
        return self.encoder.texts([*map(plain_prompts, terms)])

    def _families(self, scene: Tensor) -> dict[Family, float]:
        """Those that the concept's images belong to, with how far each is behind the best.

        Seen alone, a handle is as like a curled tail. The whole object rules that out.
        """
        prompts = [family.subject_prompts() for family in self.families]
        logits = self.encoder.texts([one for some in prompts for one in some]) @ torch.stack(
            [scene, self.usual_scene], 1
        )
        fits, usually = torch.stack([some.amax(0) for some in logits.split([*map(len, prompts)])]).T
        if fits.max() - fits.median() < _KNOWN_FAMILY and not self.own:
            return {}
        # A concept of one or two odd photos is more likely of the gallery's family than of the one that it suggests.
        best, places = (fits + _GALLERY_FAMILY * usually).topk(2)
        behind = zip(places.tolist(), (best[0] - best).tolist(), strict=True)
        return {self.families[place]: gap for place, gap in behind if gap <= _SECOND_FAMILY}

    def _part(self, seen: Sighting, found: dict[Family, float]) -> tuple[Term, float, float]:
        """The noun, the belief in it, and the logit that scenery has to beat."""
        terms, columns, rival = list[Term](), [], -torch.inf
        for family, behind in found.items():
            parts = [*family.parts, *self.own]
            texts, common = self.encoder.texts([*map(family.prompts, parts)]), [term.is_common for term in parts]
            rival = max(rival, float((texts[common] @ (seen.region - _SUBJECT_IN_SCENERY * self.usual)).max()))
            logits = (texts - texts[common].mean(0)) @ (seen.region - _SUBJECT_IN_PARTS * self.usual)
            columns.append(logits - behind - _rarity(parts))
            terms += parts
        noun, belief = vote(terms, torch.cat(columns)[None], torch.ones(1), seen.shape)
        if (key := self._legend(found, noun)) and self.survey.cells and is_by_legend(noun):
            legend, where = self.legends[key], seen.weights > 0
            noun, belief = vote(
                legend.terms, legend.logits(self.survey.cells.places[where]), seen.weights[where], seen.shape
            )
        return noun, belief, rival

    def lead(self, seen: Sighting, term: Term, *, on_subject: bool) -> float:
        """By how many logits any word fits the concept better than all that the vocabulary has for it."""
        apart = seen.region - (_SUBJECT_IN_PARTS if on_subject else _SUBJECT_IN_SCENERY) * self.usual
        rivals = [*map(plain_prompts, self.scenery)]
        rivals += [
            family.prompts(part) for family in self._families(seen.scene) for part in family.parts if part.is_common
        ]
        return float((self._plain([term]) @ apart).max() - (self.encoder.texts(rivals) @ apart).max())

    def describe(self, seen: Sighting) -> Description:
        found = self._families(seen.scene)
        noun, belief, rival = self._part(seen, found) if found else (None, 0.0, None)
        legend = self._legend(found, noun)
        apart = seen.region - _SUBJECT_IN_SCENERY * self.usual
        logits = self._plain(self.scenery) @ apart - _rarity(self.scenery)
        lead = float(logits.max()) - (float(logits.median()) + _CLEARLY_SCENERY if rival is None else rival)
        if lead > (_NOT_A_PART if seen.on_subject < _OFF_SUBJECT else _CLEARLY_SCENERY):
            belief = float(logits.softmax(0).max())
            is_named = lead > _NAMED_SCENERY and belief >= _SURE
            noun, belief = (self.scenery[int(logits.argmax())], belief) if is_named else (BACKGROUND, 1 - belief)
            return Description(noun, round(belief, 3), seen.colours, None, legend)
        pattern = None
        # A face has contrasts of its own, which are no pattern.
        if seen.texture > PATTERNED and not (noun and noun.whole == "head"):
            logits = self._plain(self.patterns) @ apart - _rarity(self.patterns) / 2
            best = int(logits.argmax())
            # The first pattern is the lack of one.
            pattern = self.patterns[best].text if logits[best] - logits[0] > _CLEAR_PATTERN else None
        return Description(noun, round(belief, 3), seen.colours, pattern, legend)
