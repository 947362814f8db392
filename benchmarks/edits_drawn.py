"""Parts against the masks of the demo's drawn teapots, with the demo's model."""

from collections import Counter

import numpy as np
from common import WORK, markdown
from PIL import Image

import ratherthan
from ratherthan.drawn import write_drawn_set

FOLDER = WORK / "vgg16-drawn"
PIECES = ("spout", "handle")


def drawn_gallery():
    """As `demo` makes it."""
    if not (FOLDER / "gallery" / "concepts.json").exists():
        write_drawn_set(FOLDER, train=30, test=40)
        ratherthan.finetune("vgg16", FOLDER / "images" / "train", out=FOLDER / "model", overwrite=True)
        ratherthan.index(FOLDER / "model", FOLDER / "images" / "test", out=FOLDER / "gallery", names=False)
    return ratherthan.load(FOLDER / "gallery")


def mask_of(store, index, piece):
    file = FOLDER / "masks" / "test" / f"{store.table.paths([index])[0].removesuffix('.png')}_{piece}.png"
    return store.preprocessing.pixels(Image.open(file))[0].numpy() > 127


def commonest_parts(store, teapots):
    """For each piece, how often each part holds most of its pixels."""
    counts = {piece: Counter() for piece in PIECES}
    for index, layout in zip(teapots, store.parts.layouts(teapots), strict=True):
        parts = np.asarray(
            Image.fromarray(layout.parts.astype("uint8")).resize(store.preprocessing.size, Image.NEAREST)
        )
        for piece in PIECES:
            if (mask := mask_of(store, index, piece)).any():
                counts[piece][store.parts.first + int(np.bincount(parts[mask]).argmax())] += 1
    return counts


def main(gallery):
    store = gallery.store
    teapots = store.table.correct(gallery.class_number("teapot")).tolist()
    counts = commonest_parts(store, teapots)
    # A part is a piece's if it holds that piece far more often than the other.
    own = {
        piece: [id for id, count in counts[piece].most_common() if count >= 3 * counts[other][id]]
        for piece, other in (PIECES, PIECES[::-1])
    }
    rows = [
        [f"the {p} lies in a part of its own", f"{sum(counts[p][id] for id in own[p])} of {counts[p].total()}"]
        for p in PIECES
    ]
    flipped = covered = 0
    for index, why in zip(teapots, gallery.explain_each(teapots), strict=True):
        if why.proof == "photo":
            flipped += 1
            masks = [mask for piece in PIECES if (mask := mask_of(store, index, piece)).any()]
            covered += any(edit.mask[mask].mean() > 0.5 for edit in why.edits() for mask in masks)
    rows.append(["the photo flips", f"{flipped} of {len(teapots)}"])
    rows.append(["an edit covers most of the spout or the handle", f"{covered} of {len(teapots)}"])
    print(markdown(["drawn teapots, VGG16", "count"], rows))


if __name__ == "__main__":
    main(drawn_gallery())
