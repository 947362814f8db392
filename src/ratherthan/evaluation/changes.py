"""Which concepts an alteration adds to an explanation, removes from it, or moves to another range."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ratherthan.concepts.open_gallery import OpenGallery
from ratherthan.contrast.result import Difference, Method

LISTED = "listed"


@dataclass(frozen=True)
class Change:
    """`before` and `after` say where the explanation lists the concept, and are None if it does not.

    The verified method has one list, "listed". The paper's has its four ranges on each `side`.
    """

    image: int
    condition: str
    method: Method
    concept: int
    side: str | None
    before: str | None
    after: str | None

    @property
    def kind(self) -> str:
        return "added" if self.before is None else "removed" if self.after is None else "moved"


def _places(ranges: Mapping[str, Difference]) -> dict[tuple[int, str], str]:
    return {
        (channel, side): name
        for name, found in ranges.items()
        for side, channels in (("contains", found.contains), ("lacks", found.lacks))
        for channel in channels
    }


def paper_changes(
    image: int, condition: str, clean: Mapping[str, Difference], altered: Mapping[str, Difference]
) -> Iterator[Change]:
    before, after = _places(clean), _places(altered)
    for key in sorted(before.keys() | after.keys()):
        if before.get(key) != after.get(key):
            yield Change(image, condition, "paper", *key, before.get(key), after.get(key))


def verified_changes(image: int, condition: str, clean: frozenset[int], altered: frozenset[int]) -> Iterator[Change]:
    for id in sorted(clean ^ altered):
        yield Change(image, condition, "verified", id, None, *((LISTED, None) if id in clean else (None, LISTED)))


def concept_titles(store: OpenGallery) -> dict[Method, list[str]]:
    """By id. A channel without a name of its own is known by its group."""
    groups = store.concepts(kind="groups")
    owners = {channel: f", in {group.title}" for group in groups for channel in group.channels}
    channels = store.concepts(kind="channels")
    return {
        "paper": [one.title if one.name else f"channel {one.id}{owners.get(one.id, '')}" for one in channels],
        "verified": [group.title for group in groups],
    }
