"""What suppressing achieved, for the terminal."""

from collections.abc import Iterator

from ratherthan.comparison.result import accuracy_rows
from ratherthan.report.text import aligned, count, printable_lines, titled
from ratherthan.suppression.suppressing import BeforeAndAfter


def _verdict(outcome: BeforeAndAfter) -> Iterator[str]:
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


def suppression_text(outcome: BeforeAndAfter) -> str:
    rows = accuracy_rows("class", outcome.by_class)
    rows.append(["all", outcome.before.images, f"{outcome.before.accuracy:.1%}", f"{outcome.after.accuracy:.1%}"])
    return printable_lines(
        [
            f"Suppressed {', '.join(map(titled, outcome.concepts))}.",
            f"Accuracy on held-out images ({outcome.held_out}):",
            *aligned(rows),
            *_verdict(outcome),
        ]
    )
