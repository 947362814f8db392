"""An audit as one HTML page."""

import shlex

import numpy as np
from PIL import Image, ImageOps

from ratherthan.auditing.result import Findings, GalleryImage, Place
from ratherthan.auditing.text import FLAG_WORDS, confusions, suspects, swaps_run
from ratherthan.concepts.examples import crop
from ratherthan.concepts.groups import read_fingerprint
from ratherthan.report.pages import data_uri, render
from ratherthan.report.paths import shareable
from ratherthan.report.text import count, titled
from ratherthan.store.gallery import Store
from ratherthan.terminal import printable

_WIDEST_MATRIX = 20
# The page shows this many pictures of a list; audit.json has them all.
_SHOWN = 24
_SIDE = 144


def _place_picture(place: Place) -> str:
    shares = np.array(place.map)
    grey = Image.fromarray((255 * shares / shares.max()).astype(np.uint8))
    return data_uri(ImageOps.colorize(grey, "#1b1f3a", "#ffe9a8", mid="#d55e00"), "png")


def _small(picture: Image.Image) -> str:
    picture.thumbnail((_SIDE, _SIDE))
    return data_uri(picture)


def audit_page(store: Store, findings: Findings) -> str:
    def photo(picture: GalleryImage) -> str:
        return _small(store.preprocessing.picture(store.table.pixels([picture.index])[0]))

    scores = findings.scores
    rows = [(name, row) for name, row in zip(scores.classes, scores.confusion, strict=True) if any(row)]
    cells = [(n, name, other) for name, row in rows for other, n in zip(scores.classes, row, strict=True) if n]
    page = render(
        __package__,
        "audit.html",
        audit=findings,
        matrix=rows if len(scores.classes) <= _WIDEST_MATRIX else None,
        worst=sorted((cell for cell in cells if cell[1] != cell[2]), key=lambda cell: -cell[0])[:_SHOWN],
        crops={id: [_small(crop(store, example)) for example in found] for id, found in findings.examples.items()},
        gallery=shlex.quote(shareable(str(store.folder))),
        fingerprint=read_fingerprint(store.folder),
        shown=_SHOWN,
        flag_words=FLAG_WORDS,
        photo=photo,
        place_picture=_place_picture,
        confusions=confusions,
        suspects=suspects,
        swaps_run=swaps_run,
        titled=titled,
        count=count,
    )
    return printable(page)
