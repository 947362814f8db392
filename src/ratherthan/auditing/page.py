"""An audit as one HTML page."""

from functools import partial

import numpy as np
from PIL import Image, ImageOps

from ratherthan.asking.asking import shots
from ratherthan.auditing.leads import suppress_command
from ratherthan.auditing.result import Findings, MistakeGroup, Place
from ratherthan.auditing.text import FLAG_WORDS, NOTHING, cause, confusions, evidence
from ratherthan.concepts.examples import crop
from ratherthan.concepts.open_gallery import OpenGallery
from ratherthan.reliance.measuring import Remover
from ratherthan.report.listed import small, small_photo
from ratherthan.report.pages import data_uri, render
from ratherthan.terminal import printable

# The page shows this many pictures of a list; audit.json has them all.
_SHOWN = 24


def _place_picture(place: Place) -> str:
    shares = np.array(place.map)
    grey = Image.fromarray((255 * shares / shares.max()).astype(np.uint8))
    return data_uri(ImageOps.colorize(grey, "#1b1f3a", "#ffe9a8", mid="#d55e00"), "png")


def audit_page(store: OpenGallery, findings: Findings, seed: int) -> str:
    remover = Remover(store, seed)

    def pictures(group: MistakeGroup) -> list[list[str]]:
        """Each mistake, beside the edit that fixes it."""
        images = [one.picture for one in group.mistakes[:_SHOWN]]
        places = store.table.places([image.index for image in images]).tolist()
        edited = shots(remover.of(group.theme.ids), places) if group.theme else {}
        return [edited[image][:2] if edited else [small_photo(store, image.index)] for image in images]

    page = render(
        __package__,
        "audit.html",
        audit=findings,
        crop=lambda example: small(crop(store, example)),
        command=suppress_command(store, "ID..."),
        shown=_SHOWN,
        flag_words=FLAG_WORDS,
        nothing=NOTHING,
        photo=partial(small_photo, store),
        pictures=pictures,
        place_picture=_place_picture,
        confusions=confusions,
        cause=cause,
        evidence=evidence,
    )
    return printable(page)
