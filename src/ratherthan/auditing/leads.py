"""What to check first: the few findings that stand out, each with its next step."""

import shlex
from collections.abc import Iterator
from itertools import islice

from ratherthan.auditing.result import Decider, Findings, Lead
from ratherthan.concepts.open_gallery import OpenGallery
from ratherthan.reliance.themes import Theme
from ratherthan.report.paths import shareable
from ratherthan.report.text import count

_MOST = 3
# A suspect stands out from this reliance, and any concept if it fixes so many mistakes more than its control.
_RELIED_ON, _FIXES = 0.1, 2


def suppress_command(store: OpenGallery, ids: str) -> str:
    gallery = shlex.quote(shareable(str(store.folder)))
    concepts = f"--concept {ids} --fingerprint {store.fingerprint}"
    return f"ratherthan suppress TRAINING_IMAGES --gallery {gallery} {concepts} --out NEW_MODEL"


def _leads(store: OpenGallery, findings: Findings) -> Iterator[Lead]:
    causes = {group.theme: group for group in findings.mistakes if group.theme}
    wrong = sum(len(group.mistakes) for group in findings.mistakes)

    def fixes(theme: Theme) -> int:
        return len(causes[theme].mistakes) - causes[theme].by_control if theme in causes else 0

    def lead(theme: Theme, opening: str, anchor: str) -> Lead:
        fixed = causes[theme].mistakes if theme in causes else ()
        finding = opening + f" Erasing it fixes {len(fixed)} of the {count(wrong, 'mistake')}." * bool(fixed)
        step = "Look at its pictures. If it should not matter, train a model without it."
        images = tuple(one.picture.index for one in fixed)
        return Lead(finding, anchor, step, suppress_command(store, " ".join(map(str, theme.ids))), images, theme.ids[0])

    suspects: dict[Theme, Decider] = {}
    for one in (decider for pair in findings.pairs for decider in pair.concepts):
        if {*one.flags} - {"fixed_place"} and one.reliance.is_clear and one.reliance.share >= _RELIED_ON:
            suspects.setdefault(one.theme, one)
    for theme, one in sorted(suspects.items(), key=lambda item: -fixes(item[0])):
        what = "is marked as spurious" if "spurious" in one.flags else "seems no part of the subject"
        sign = f"for a sign of {one.favours}, with a reliance of {one.reliance.share:.0%}"
        opening = f"The model takes {theme} {sign}, though it {what}."
        yield lead(theme, opening, f"concept-{theme.ids[0]}")
    for theme in causes:
        if theme not in suspects and fixes(theme) >= max(_FIXES, wrong / 10):
            yield lead(theme, f"The model is misled by {theme}.", f"mistakes-{theme.ids[0]}")
    for weak in findings.slices[:1]:
        if weak.theme not in suspects:
            step = f"Add training photos of {weak.label} like those that it gets wrong."
            yield Lead(f"A group does badly: {weak}.", "slices", step, images=tuple(one.index for one in weak.images))
    for cue in findings.cues[:1]:
        yield Lead(f"The photos' {cue}.", "cues", "Take or process both classes' photos in the same way.")
    if twins := findings.duplicates:
        indices = tuple(image.index for twin in twins for image in twin.images)
        yield Lead(
            f"One picture has two labels in {count(len(twins), 'case')}.",
            "duplicates",
            "Keep one label for each.",
            images=indices,
        )
    if odd := findings.mislabelled:
        indices = tuple(one.picture.index for one in odd)
        yield Lead(
            f"The label looks wrong on {count(len(odd), 'image')}.",
            "mislabelled",
            "Check those labels.",
            images=indices,
        )


def check_first(store: OpenGallery, findings: Findings) -> tuple[Lead, ...]:
    return tuple(islice(_leads(store, findings), _MOST))
