"""An audit for the terminal."""

from collections.abc import Iterator

from ratherthan.auditing.result import Findings, Flag, PairAudit
from ratherthan.report.text import count, printable_lines, titled

FLAG_WORDS: dict[Flag, str] = {
    "background": "on the background",
    "fixed_place": "at a fixed place",
    "artefact": "named as an artefact",
    "spurious": "marked as spurious",
}
_PRINTED = 5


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
    heading = f"{count(scores.images, 'image')}, {scores.accuracy:.1%} classified correctly."
    return f"{heading}\n{scores}\n{printable_lines(lines)}"
