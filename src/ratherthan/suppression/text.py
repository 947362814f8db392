"""What suppressing achieved, for the terminal."""

from collections.abc import Iterator

from ratherthan.report.text import count, printable_lines, titled
from ratherthan.suppression.suppressing import BeforeAndAfter
from ratherthan.terminal import printable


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
    before, after = outcome.before, outcome.after
    channels = sum(len(concept.channels) for concept in outcome.concepts)
    rows = [
        *((printable(name), *figures) for name, figures in outcome.by_class.items()),
        ("all", before.images, before.accuracy, after.accuracy),
    ]
    width = max(len("class"), *(len(row[0]) for row in rows))
    return printable_lines(
        [
            f"Suppressed {', '.join(map(titled, outcome.concepts))}: {count(channels, 'channel')}.",
            f"Accuracy on held-out images ({outcome.held_out}):",
            f"{'class':{width}}  images  before   after",
            *(f"{name:{width}}  {images:6}  {old:6.1%}  {new:6.1%}" for name, images, old, new in rows),
            *_verdict(outcome),
        ]
    )
