"""An explanation for the terminal."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile

from ratherthan.concepts.names import Concept
from ratherthan.contrast.result import Contrast, Difference, Reason, Source
from ratherthan.contrast.sentence import PURPOSES
from ratherthan.contrast.wording import class_words
from ratherthan.store.pairs import NearMiss
from ratherthan.terminal import printable


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def printable_lines(lines: Iterable[str]) -> str:
    return "\n".join(printable(line).replace("\n", "\\n") for line in lines)


def aligned(rows: Sequence[Sequence[object]]) -> list[str]:
    """The lines of a table, whose first column is text and whose others are figures."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells]


def titled(concept: Concept) -> str:
    return f"{concept.title} (concept {concept.id})" if concept.name else concept.title


def told_apart(name: str, other: str, limit: int = 26) -> str:
    """At most so long, and cut so that it still differs from the other name."""
    if len(name) <= limit:
        return name
    alike = sum(takewhile(bool, map(str.__eq__, name, other)))
    start = max(0, min(alike - limit // 3, len(name) - limit + 1))
    shown = f"…{name[start:]}" if start > 0 and alike > limit - 4 else name
    return shown if len(shown) <= limit else f"{shown[: limit - 1]}…"


def share(value: float) -> str:
    return f"{value:.{0 if value >= 0.0095 else 1}%}"


def signed(margin: float) -> str:
    return f"{margin:+.1f}".replace("-", "−")


def proof(contrast: Contrast, layer_channels: int) -> str:
    """What the edits or the swap did, in a sentence."""
    if contrast.margin_after_swap is None or contrast.prediction_after_swap is None:
        return f"The margin is {contrast.margin:+.2f}. Nothing was swapped."
    outcome = "now says" if contrast.prediction_after_swap != contrast.fact else "still says"
    if contrast.edited_area is None:
        covered = f"{len(contrast.channels):,} of {layer_channels:,} channels at {contrast.layer}"
        change = f"Swapping {count(len(contrast.reasons), 'concept')} ({covered})"
    else:
        change = f"Editing {count(len(contrast.reasons), 'part')} ({share(contrast.edited_area)} of the photo)"
    return (
        f"{change} takes the margin from {contrast.margin:+.2f} to {contrast.margin_after_swap:+.2f}: "
        f"the model {outcome} {class_words(contrast.prediction_after_swap)}."
    )


def naming(concept: Concept) -> str:
    """Where its name comes from."""
    if concept.name is None:
        return "no name"
    return "manual name" if concept.name.confidence is None else f"name confidence {concept.name.confidence:.0%}"


def image_name(image: NearMiss | Source) -> str:
    return image.path or ("the given image" if image.index is None else f"image {image.index}")


def range_lengths(ranges: Mapping[str, Difference]) -> str:
    lengths = (f"{name.replace('_', ' ')} {len(found)}" for name, found in ranges.items())
    return f"Lengths by range: {', '.join(lengths)}."


def sign(reason: Reason, minus: str = "−") -> str:
    """More of it or less, a difference of another sort, or a dot for what is no reason."""
    if reason.role == "reason":
        return "+" if reason.side == "contains" else minus
    return "~" if reason.supports else "·"


def caveat(reason: Reason) -> str:
    """What a concept is listed for, if it is no reason."""
    if reason.role in PURPOSES:
        return f"only {PURPOSES[reason.role]}"
    return "" if reason.supports else "too minor to be a reason"


def extent(reason: Reason) -> str:
    """How much is changed for it, and how."""
    if (region := reason.region) is None:
        return count(len(reason.concept.channels), "channel")
    how = f"pasted from {image_name(region.source)}" if region.source else "erased"
    return f"{share(region.area)} of the photo, {how}"


def _line(reason: Reason) -> str:
    concept = reason.concept
    detail = [f"concept {concept.id}"] * bool(concept.name) + [extent(reason)]
    line = f"  {sign(reason, '-')} {reason.relevance:z4.0%}  {concept.title} ({', '.join(detail)})"
    return line if reason.supports else f"{line}: {caveat(reason)}"


def explanation_text(contrast: Contrast, layer_channels: int) -> str:
    lines = [contrast.sentence]
    if contrast.ranges is None:
        lines += map(_line, contrast.reasons)
    else:
        lines.append(range_lengths(contrast.ranges))
    if near_miss := contrast.near_miss:
        lines.append(f"Near miss: {image_name(near_miss)} (similarity {near_miss.similarity:.2f}).")
    lines.append(proof(contrast, layer_channels))
    lines += [f"Note: {note}" for note in contrast.notes]
    return printable_lines(lines)
