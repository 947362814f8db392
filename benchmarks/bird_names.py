"""Whether a name is right of a bird, by what the annotators of CUB-200-2011 saw on its species."""

import csv
import re
from functools import cache

from common import DATA
from edit_truth import keypoints_in
from scipy import ndimage

_HEAD = ("crown", "forehead", "nape", "throat", "head")
# For each noun: the parts of bird_attributes.csv that it may stand for, and its keypoints.
_PARTS = {
    "head": (_HEAD, {*_HEAD, "eye", "beak"}),
    "face": (("forehead", "throat", "head"), {"forehead", "throat", "eye", "beak"}),
    "crown": (("crown",), {"crown", "forehead"}),
    "beak": (("bill",), {"beak"}),
    "bill": (("bill",), {"beak"}),
    "shoulder": (("wing",), {"wing"}),
    "tail": (("upper tail", "under tail", "tail"), {"tail"}),
    "legs": (("leg",), {"leg"}),
    **{part: ((part,), {part}) for part in ("eye", "throat", "nape", "breast", "belly", "back", "wing")},
}
_LOOKS = {"beige": ("buff",), "brown": ("brown", "rufous"), "green": ("green", "olive"), "plain": ("solid", "plain")}
_SEEN_BY, _SETS_APART = 25, 20
# A keypoint is one point of a large part, so it may lie a cell outside the region.
_NEAR = 16


@cache
def _attributes():
    with (DATA / "truth" / "bird_attributes.csv").open() as file:
        return {(row["part"], row["look"]): row for row in csv.DictReader(file)}


def _shares(parts, look, species):
    rows = (_attributes().get((part, word)) for part in parts for word in _LOOKS.get(look, (look,)))
    return [float(row[species]) for row in rows if row]


def judge(name, species, other, store, index, mask):
    """None for a name without both a look and a part, else whether it is right and whether it is a field mark."""
    *looks, noun = [word for word in re.split(r" (?:at the|in the|further) | \(", name)[0].split() if word != "and"]
    if not looks or noun not in _PARTS:
        return None
    parts, keypoints = _PARTS[noun]
    near = keypoints_in(store, index, ndimage.distance_transform_edt(~mask) <= _NEAR)
    pairs = [[*zip(_shares(parts, look, species), _shares(parts, look, other), strict=True)] for look in looks]
    right = (near is None or bool(near & keypoints)) and all(any(its >= _SEEN_BY for its, _ in some) for some in pairs)
    return right, right and any(its >= max(_SEEN_BY, theirs + _SETS_APART) for some in pairs for its, theirs in some)
