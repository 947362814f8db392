"""Putting a noun and a look together, for a concept as a whole and for its region in one image."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ratherthan.concepts.names import Description, Name
from ratherthan.concepts.naming.looks import (
    COLOURS,
    PATTERNED,
    VIVID,
    Shares,
    colour_names,
    colour_shares,
    core_of,
    is_grey,
    stripiness,
    texture_map,
    weight_of,
)
from ratherthan.concepts.naming.vocabulary import PARTS, Term

PATCH = Term("patch", "a", PARTS)
BACKGROUND = Term("background", "a", "backgrounds")
# Weights of a colour: to be a whole concept's, to be said of a region, and to be no accident of that one photo.
_TYPICAL, _VISIBLE, _USUAL = 0.45, 0.3, 0.15
# A colour tells two regions apart if the other has less than this share of it.
_TELLING = 0.6
_BOTH, _UNIFORM = 0.25, 0.75
# A dull colour is a region's only if it has this much of the share of the commonest.
_LEADING = 0.75
_SHADE = 0.04
# Added to two classes' weights of a colour, so that traces make no contrast. Then two levels of contrast.
_TRACE, _CLEAR, _STARK = 0.08, 0.3, 0.5
# The stripiness from which a pattern is stripes, and the texture at which any region has one.
_STRIPED, _BOLD = 0.55, 0.1


def _commonest(shares: Shares) -> str:
    return max(shares, key=shares.__getitem__, default="")


@dataclass(frozen=True)
class Look:
    """What is measured of some pixels. `shade` is their mean lightness less the image's, and None in a colour photo.

    `ground` is the commonest colour round them. `pattern` is what their texture is, if it is one.
    """

    colours: Shares
    texture: float
    shade: float | None
    ground: str
    pattern: str | None

    @classmethod
    def of(cls, rgb: NDArray[np.uint8], mask: NDArray[np.bool_]) -> Self:
        inside = core_of(mask)
        shade = float(rgb[inside].mean() - np.median(rgb)) / 255 if is_grey(rgb) else None
        names = colour_names(rgb)
        ground = _commonest(colour_shares(names, ndimage.maximum_filter(mask, max(3, min(mask.shape) // 8)) & ~mask))
        # One strong edge raises the mean, but not the median.
        texture = float(np.median(texture_map(rgb)[inside]))
        pattern = ("striped" if stripiness(rgb, inside) > _STRIPED else "spotted") if texture > PATTERNED else None
        return cls(colour_shares(names, inside), texture, shade, ground, pattern)


@dataclass(frozen=True)
class Classes:
    """The colours of a noun in the class whose photo has the region, and in the other, where they are known."""

    own: Shares | None = None
    other: Shares | None = None

    def contrast(self, colour: str) -> float:
        """From −1 for a colour that only the other class has there, to 1 for one that only its own has."""
        if self.own is None or self.other is None:
            return 0.0
        own, other = weight_of(colour, self.own), weight_of(colour, self.other)
        return (own - other) / (own + other + _TRACE)


def named(noun: Term, look: str | None, confidence: float) -> Name:
    if not look:
        return Name(noun.text, noun.article, confidence)
    return Name(f"{look} {noun.text}", noun.article and ("an" if look[0] in "aeiou" else "a"), confidence)


def _takes_a_look(noun: Term) -> bool:
    """Not "white snow", nor a look before one that the word has already, as in "brown pointed ears"."""
    return noun == BACKGROUND or (noun.kind == PARTS and (noun.is_common or " " not in noun.text))


def _colour(shares: Shares, allowed: Mapping[str, float]) -> str | None:
    """The allowed colour with the highest merit. Black and white go together."""
    best = max(allowed, key=allowed.__getitem__, default=None)
    return "black and white" if best in ("black", "white") and min(shares["black"], shares["white"]) >= _BOTH else best


def _may_have(noun: Term, colour: str, shares: Shares, ground: str, contrast: float = 0.0) -> bool:
    """The region of a mark or of a small part holds much else, whose colour is not the part's."""
    if "mark" in noun.tags:
        return colour != ground
    is_half_of_pair = colour in ("black", "white") and min(shares["black"], shares["white"]) >= _BOTH
    leads = is_half_of_pair or shares[colour] >= _LEADING * (1 - max(contrast, 0)) * max(shares.values())
    return colour in VIVID or (leads and "small" not in noun.tags)


def _most_striking(colour: str | None, pattern: str | None, classes: Classes | None = None) -> str | None:
    """A vivid colour, or one that sets the class apart, before a pattern. Any warm colour is brown in the shade."""
    is_telling = classes is not None and colour is not None and colour != "brown" and classes.contrast(colour) >= _STARK
    return colour if colour in VIVID or is_telling else pattern or colour


def overall_name(description: Description) -> Name:
    """With a look that most of the concept's regions have."""
    noun, shares = description.noun or PATCH, description.colours
    typical = {
        one: weight
        for one in shares
        if (weight := weight_of(one, shares)) >= _TYPICAL and _may_have(noun, one, shares, _commonest(shares))
    }
    look = _most_striking(_colour(shares, typical), description.pattern)
    return named(noun, look if _takes_a_look(noun) else None, description.confidence)


def _pattern(description: Description, noun: Term, here: Look) -> str | None:
    """Stripes and spots are told apart in the pixels. A face has contrasts of its own, which are no pattern."""
    if here.pattern is None or noun.whole == "head":
        return None
    if description.pattern not in (None, "striped", "spotted"):
        return description.pattern
    is_surface = not {"large", "smooth"}.isdisjoint(noun.tags)
    return here.pattern if description.pattern or (is_surface and here.texture > _BOLD) else None


def _merits(description: Description, noun: Term, here: Look, classes: Classes) -> dict[str, float]:
    """Of the colours that the region has, and not by an accident of this one photo. Those of its class come first."""
    merits = {}
    for colour in COLOURS:
        weight, contrast = weight_of(colour, here.colours), classes.contrast(colour)
        usually = [weight_of(colour, shares) for shares in (description.colours, classes.own) if shares]
        is_usual = max(usually, default=1) >= _USUAL or (colour in VIVID and contrast >= _CLEAR)
        is_visible = weight * (1 + max(contrast, 0) * (colour in VIVID)) >= _VISIBLE
        if is_visible and is_usual and _may_have(noun, colour, here.colours, here.ground, contrast):
            merits[colour] = weight**0.5 * (1 + contrast) ** 2
    return merits


def look_here(
    description: Description, noun: Term, here: Look, other: Look | None, classes: Classes | None = None
) -> tuple[str | None, bool]:
    """A look that this region has, and whether it tells it from the `other` region, which has its place in a pair."""
    if not _takes_a_look(noun):
        return None, False
    pattern, classes = _pattern(description, noun, here), classes or Classes()
    if here.shade is not None:
        shade = ("light" if here.shade > 0 else "dark") if abs(here.shade) > _SHADE else None
        return pattern or (shade if noun in (PATCH, BACKGROUND) else None), bool(pattern)
    merits = _merits(description, noun, here, classes)
    colour = _colour(here.colours, merits)
    if other is None:
        return _most_striking(colour, pattern, classes), False
    telling = {one: merit for one, merit in merits.items() if other.colours[one] < _TELLING * here.colours[one]}
    # A colour that the other class has more of is true, and misleads.
    telling = {one: merit for one, merit in telling.items() if classes.contrast(one) > -_CLEAR}
    if telling or (pattern and here.pattern != other.pattern):
        return _most_striking(_colour(here.colours, telling), pattern, classes), True
    mine, theirs = (sum(weight_of(one, look.colours) for one in VIVID if one != colour) for look in (here, other))
    is_marked = other.texture > max(PATTERNED, 2 * here.texture) or theirs >= _USUAL
    if is_marked and "mark" not in noun.tags and mine < _USUAL / 2 and here.texture < max(PATTERNED, other.texture):
        return f"plain {colour}" if colour and here.colours.get(colour, 0) >= _UNIFORM else "plain", True
    return _most_striking(colour, pattern, classes), False
