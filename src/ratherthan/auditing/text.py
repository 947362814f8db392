"""An audit for the terminal."""

from collections.abc import Iterator

from ratherthan.auditing.result import Decider, Findings, Flag, MistakeGroup, PairAudit
from ratherthan.report.text import count, printable_lines

FLAG_WORDS: dict[Flag, str] = {
    "background": "on the background",
    "fixed_place": "at a fixed place",
    "artefact": "named as an artefact",
    "spurious": "marked as spurious",
}
NOTHING = "Nothing stands out."
_PRINTED = 5


def confusions(pair: PairAudit) -> str:
    ways = (pair.taken_for_fact, pair.foil, pair.fact), (pair.taken_for_foil, pair.fact, pair.foil)
    found = [f"{number:,} of {true} taken for {chosen}" for number, true, chosen in ways if number]
    return ", ".join(found) or "never confused here"


def evidence(decider: Decider) -> str:
    says = f"speaks for {decider.favours}" if decider.reliance.is_clear else "no clear effect"
    return f"{says}; in {count(decider.shown, 'image')}; erasing it flips {decider.verified} of {decider.sample}"


def cause(group: MistakeGroup) -> str:
    if group.theme is None:
        return f"{len(group.mistakes):,} not fixed by erasing any one concept"
    return f"{len(group.mistakes):,} fixed by erasing {group.theme}; by its control, {group.by_control} of them"


def _lines(findings: Findings) -> Iterator[str]:
    yield from (f"{name}: {tally}" for name, tally in findings.subsets.items())
    yield from ("", "Check first:" if findings.check_first else f"Check first: {NOTHING}")
    for number, lead in enumerate(findings.check_first, 1):
        yield from (f"  {number}. {lead.finding}", f"     {lead.step}", *[f"     {lead.command}"] * bool(lead.command))
    for title, lines in (
        ("Mistakes:", [*map(cause, findings.mistakes[:-1][:_PRINTED] + findings.mistakes[-1:])]),
        ("Groups that do badly:", findings.slices[:_PRINTED]),
        ("Without looking at the subject:", findings.cues[:_PRINTED]),
    ):
        yield from ("", title, *(f"  {line}" for line in lines)) if lines else ()
    for pair in findings.pairs:
        yield from ("", f"Reliance, for {pair.fact} rather than {pair.foil} ({confusions(pair)}):")
        for decider in pair.concepts[:_PRINTED]:
            flags = "".join(f" [{FLAG_WORDS[flag]}]" for flag in decider.flags)
            yield f"  {decider.reliance.share:z4.0%}  {decider.theme}: {evidence(decider)}{flags}"
    yield ""
    yield f"Look mislabelled: {len(findings.mislabelled):,}. Duplicated across classes: {len(findings.duplicates):,}."
    yield from (f"Note: {note}" for note in findings.notes)


def audit_text(findings: Findings) -> str:
    scores = findings.scores
    heading = f"{count(scores.images, 'image')}, {scores.accuracy:.1%} classified correctly."
    return f"{heading}\n{scores}\n{printable_lines(_lines(findings))}"
