"""The drawn set as a folder of images and masks."""

from pathlib import Path

import numpy as np
from PIL import Image

from ratherthan.drawn.drawing import LABELS, PARTS, draw
from ratherthan.terminal import track

MARKER = "README.txt"
README = """\
These teapots and vases are drawn by ratherthan. They are not photographs.

images/SPLIT/CLASS/NAME.png       the drawings, 256 x 256
masks/SPLIT/CLASS/NAME_PART.png   white where a part is visible; no file if the drawing lacks it

Teapots have a spout, a handle and a lid. Vases have a neck. Either may have a pattern.
Body shapes, glazes, patterns and backgrounds come from the same distribution for both.
"""


def write_drawn_set(folder: Path, *, train: int = 40, test: int = 40, seed: int = 0) -> None:
    """Writes `train` and `test` drawings of each class under folder/images, and their masks beside it."""
    jobs = [
        (split, label, number, (seed, split_index, label_index, number))
        for split_index, (split, count) in enumerate((("train", train), ("test", test)))
        for label_index, label in enumerate(LABELS)
        for number in range(count)
    ]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MARKER).write_text(README, encoding="utf-8")
    for split, label, number, identity in track(jobs, "Drawing teapots and vases"):
        # A seed of its own: no drawing has a twin in the other class or split, whatever the counts.
        drawing = draw(label, int(np.random.SeedSequence(identity).generate_state(1, np.uint64)[0]))
        name = f"{label}_{number:03d}"
        _save(drawing.image, folder / "images" / split / label / f"{name}.png")
        for part in PARTS:
            mask = folder / "masks" / split / label / f"{name}_{part}.png"
            if drawing.masks[part].any():
                _save(Image.fromarray(drawing.masks[part]), mask)
            else:
                mask.unlink(missing_ok=True)  # Another seed's drawing may have had the part.


def _save(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # The default level takes about as long as the drawing itself.
    image.save(path, compress_level=1)
