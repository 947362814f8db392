"""An audit, and what suppressing achieved, for the terminal."""

from collections.abc import Iterable, Iterator

from ratherthan.concepts.names import Concept
from ratherthan.report.text import count
from ratherthan.studies.audit.result import Findings, Flag, PairAudit
from ratherthan.studies.suppression.suppressing import Outcome
from ratherthan.terminal import printable

FLAG_WORDS: dict[Flag, str] = {
    "background": "on the background",
    "fixed_place": "at a fixed place",
    "artefact": "named as an artefact",
    "spurious": "marked as spurious",
}
_PRINTED = 5


def _joined(lines: Iterable[str]) -> str:
    return "\n".join(printable(line).replace("\n", "\\n") for line in lines)


def titled(concept: Concept) -> str:
    return f"{concept.title} (concept {concept.id})" if concept.name else concept.title


def confusions(pair: PairAudit) -> str:
    ways = (pair.taken_for_fact, pair.foil, pair.fact), (pair.taken_for_foil, pair.fact, pair.foil)
    found = [f"{number:,} of {true} taken for {chosen}" for number, true, chosen in ways if number]
    return ", ".join(found) or "never confused here"


def swaps_run(pair: PairAudit) -> str:
    if pair.explained:
        return f"A swap flipped {pair.verified} of the {pair.explained} that were tried."
    return "No swap was run: it takes an image given one of these classes, and a correct image of the other."


def suspects(pair: PairAudit) -> str:
    return ", ".join(titled(decider.concept) for decider in pair.suspects)


def _pair_lines(pair: PairAudit) -> Iterator[str]:
    yield from ("", f"{pair.fact} rather than {pair.foil}: {confusions(pair)}")
    for decider in pair.concepts[:_PRINTED]:
        flags = "".join(f" [{FLAG_WORDS[flag]}]" for flag in decider.flags)
        typical = "as common in both" if decider.typical_of is None else f"typical of {decider.typical_of}"
        often = f", in {decider.verified} of {count(pair.verified, 'verified contrast')}" if pair.verified else ""
        yield f"  {decider.share:4.0%}  {titled(decider.concept)}, {typical}{often}{flags}"
    if not pair.verified:
        yield f"  {swaps_run(pair)}"
    if pair.suspects:
        yield f"  Check first: {suspects(pair)}."


def audit_text(findings: Findings) -> str:
    scores = findings.scores
    wrong = sum(len(group.mistakes) for group in findings.mistakes)
    lines = [
        *(line for pair in findings.pairs for line in _pair_lines(pair)),
        "",
        f"Misclassified: {wrong:,}. Look mislabelled: {len(findings.mislabelled):,}. "
        f"Duplicated across classes: {len(findings.duplicates):,}.",
        *(f"Note: {note}" for note in findings.notes),
    ]
    return f"{count(scores.images, 'image')}, {scores.accuracy:.1%} classified correctly.\n{scores}\n{_joined(lines)}"


def _verdict(outcome: Outcome) -> Iterator[str]:
    for name, (images, before, after) in outcome.harmed.items():
        fall = f"from {before:.1%} to {after:.1%} on {count(images, 'image')}"
        yield f"Warning: The new model is much worse on {name}. Its accuracy fell {fall}."
    if outcome.harmed:
        yield (
            "Either the concepts were fair evidence, or the old model got these right by the shortcut. "
            "Do not use the new model before you have tested it on images without the shortcut."
        )
    elif any(figures.after < figures.before for figures in outcome.by_class.values()):
        yield "Note: If these images carry the shortcut too, they flatter the old model, and a small fall is expected."


def suppression_text(outcome: Outcome) -> str:
    before, after = outcome.before, outcome.after
    channels = sum(len(concept.channels) for concept in outcome.concepts)
    rows = [
        *((printable(name), *figures) for name, figures in outcome.by_class.items()),
        ("all", before.images, before.accuracy, after.accuracy),
    ]
    width = max(len("class"), *(len(row[0]) for row in rows))
    return _joined(
        [
            f"Suppressed {', '.join(map(titled, outcome.concepts))}: {count(channels, 'channel')}.",
            f"Accuracy on held-out images ({outcome.held_out}):",
            f"{'class':{width}}  images  before   after",
            *(f"{name:{width}}  {images:6}  {old:6.1%}  {new:6.1%}" for name, images, old, new in rows),
            *_verdict(outcome),
        ]
    )
