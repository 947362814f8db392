"""How many bits the values of deep images use: one answer for a whole set, so that brightness stays comparable."""

from dataclasses import replace

from ratherthan.data.batches import chunks, decoded
from ratherthan.data.decode import bits_holding, highest_value
from ratherthan.data.preprocessing import Preprocessing
from ratherthan.data.sources import ImageSet
from ratherthan.terminal import note


def with_depth(preprocessing: Preprocessing, images: ImageSet, known: int | None) -> Preprocessing:
    """With the depth that is `known`, or else that of the images."""
    return replace(preprocessing, bits=known or bits_used(images))


def bits_used(images: ImageSet) -> int | None:
    """The depth that the brightest of the images shows. None if no image leaves its depth open."""
    highest = 0.0
    for batch in decoded(lambda i: highest_value(images[i].image), chunks(range(len(images)), 64)):
        highest = max([highest, *(value for value in batch if not isinstance(value, Exception))])
        if bits_holding(highest) == 16:
            return 16
    if bits := bits_holding(highest):
        note(f"The images' values reach {highest:,.0f}, so they are read as {bits}-bit. --bits sets the depth.")
    return bits
