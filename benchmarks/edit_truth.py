"""What the data sets' makers marked on their photos, in the pixels that a model sees."""

import csv
from collections import defaultdict
from functools import cache
from pathlib import Path

from common import DATA
from PIL import Image


@cache
def _keypoints():
    found = defaultdict(list)
    with (DATA / "truth" / "bird_keypoints.csv").open() as file:
        for row in csv.DictReader(file):
            # A mirrored part rightly takes a left wing to a right one.
            found[row["path"]].append((row["part"].split()[-1], float(row["x"]), float(row["y"])))
    return found


def keypoints_in(store, index, mask):
    """The names of a bird's keypoints that lie in the mask, or None if its photo has none marked."""
    (path,) = store.table.paths([index])
    if path not in _keypoints():
        return None
    width, height = Image.open(DATA / "birds" / path).size
    scale, (rows, columns) = store.preprocessing.resize / min(width, height), mask.shape
    points = [
        (name, round((x - width / 2) * scale + columns / 2), round((y - height / 2) * scale + rows / 2))
        for name, x, y in _keypoints()[path]
    ]
    return {name for name, x, y in points if 0 <= x < columns and 0 <= y < rows and mask[y, x]}


def defect_of(store, index):
    """A tile's defect as a mask, or None for any other photo."""
    file = (DATA / "truth" / "tile_defects" / Path(store.table.paths([index])[0])).with_suffix(".png")
    return store.preprocessing.pixels(file)[0].numpy() > 127 if file.exists() else None
