"""From how the naming model sees a concept to its noun and its pattern: the most exact words that are sure."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ratherthan.concepts.names import Description
from ratherthan.concepts.naming.encoder import Encoder
from ratherthan.concepts.naming.looks import PATTERNED
from ratherthan.concepts.naming.survey import Sighting
from ratherthan.concepts.naming.vocabulary import (
    ARTEFACTS,
    BACKGROUNDS,
    PATTERNS,
    Family,
    Term,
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
_RARE, _LARGE, _SMOOTH, _WRONG_HEIGHT = 2.5, 0.4, 1.2, 2.0
# The heights at which a part may be, and the textures between which a region ceases to be featureless.
_HEIGHTS = {"high": (0.5, 1.0), "upper": (-0.3, 1.0), "low": (-1.0, -0.3)}
_FEATURELESS = (0.03, 0.06)
_SHARPNESS, _SURE, _SURE_OF_WIDER = 2.0, 0.38, 0.55
# Scenery's lead over the best part: enough for a concept that is off the subject, for naming it, and for any concept.
_NOT_A_PART, _NAMED_SCENERY, _CLEARLY_SCENERY = -3.5, 2.0, 5.5
_OFF_SUBJECT = 0.2
_CLEAR_PATTERN = 2.0


def _rarity(terms: Sequence[Term]) -> Tensor:
    return _RARE * torch.tensor([not term.is_common for term in terms])


def _prior(term: Term, seen: Sighting) -> float:
    """The naming model knows a wing or a spout by sight. A breast or a body it hardly sees, so that takes a prior."""
    lowest, highest = next((span for tag, span in _HEIGHTS.items() if tag in term.tags), (-1, 1))
    misplaced = max(lowest - seen.height, seen.height - highest, 0)
    smooth = float(np.interp(seen.texture, _FEATURELESS, (_SMOOTH, 0))) if "smooth" in term.tags else 0
    return smooth + _LARGE * ("large" in term.tags) - _RARE * (not term.is_common) - _WRONG_HEIGHT * misplaced


class Chooser:
    """`usual` holds the mean embeddings of the subjects and of the whole images.

    The user's `own` terms compete as parts in every family.
    """

    def __init__(self, encoder: Encoder, usual: Tensor, own: Sequence[Term]) -> None:
        self.encoder, self.own, self.families = encoder, own, families()
        self.usual, self.usual_scene = usual
        self.scenery, self.patterns = terms_of(BACKGROUNDS, ARTEFACTS), terms_of(PATTERNS)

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
            columns.append(logits - behind + torch.tensor([_prior(term, seen) for term in parts]))
            terms += parts
        exact, wider = Counter[str](), Counter[str]()
        for term, belief in zip(terms, (_SHARPNESS * torch.cat(columns)).softmax(0).tolist(), strict=True):
            exact[term.text] += belief
            wider[term.within or term.text] += belief
        by_text = {term.text: term for term in reversed(terms)}
        for ((text, belief),), least in ((exact.most_common(1), _SURE), (wider.most_common(1), _SURE_OF_WIDER)):
            if belief >= least:
                return by_text[text], belief, rival
        return terms[0], 1 - exact.most_common(1)[0][1], rival

    def describe(self, seen: Sighting) -> Description:
        found = self._families(seen.scene)
        noun, belief, rival = self._part(seen, found) if found else (None, 0.0, None)
        apart = seen.region - _SUBJECT_IN_SCENERY * self.usual
        logits = self._plain(self.scenery) @ apart - _rarity(self.scenery)
        lead = float(logits.max()) - (float(logits.median()) + _CLEARLY_SCENERY if rival is None else rival)
        if lead > (_NOT_A_PART if seen.on_subject < _OFF_SUBJECT else _CLEARLY_SCENERY):
            belief = float(logits.softmax(0).max())
            is_named = lead > _NAMED_SCENERY and belief >= _SURE
            noun, belief = (self.scenery[int(logits.argmax())], belief) if is_named else (BACKGROUND, 1 - belief)
            return Description(noun, round(belief, 3), seen.colours)
        pattern = None
        # A face has contrasts of its own, which are no pattern.
        if seen.texture > PATTERNED and not (noun and "head" in (noun.text, noun.within)):
            logits = self._plain(self.patterns) @ apart - _rarity(self.patterns) / 2
            best = int(logits.argmax())
            # The first pattern is the lack of one.
            pattern = self.patterns[best].text if logits[best] - logits[0] > _CLEAR_PATTERN else None
        general = next(iter(found)).parts[0] if found else None
        return Description(noun, round(belief, 3), seen.colours, pattern, general)
