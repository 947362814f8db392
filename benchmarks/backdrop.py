"""Shortcuts in the backdrop: what `audit` and `ask` find, and `suppress` beside retraining on balanced groups (DFR).

python benchmarks/backdrop.py [finding] [curing]
"""

import random
import sys
from itertools import product
from pathlib import Path

import numpy as np
from common import DATA, WORK, images_of, in_parallel, markdown
from PIL import Image, ImageOps
from planting import with_splits
from scipy import ndimage
from shortcuts import accuracy

import ratherthan
from ratherthan.models.classifier import read_classifier

MODELS = ("resnet50", "resnet18")
BACKDROPS = (("#181818", "#606060"), ("#505050", "#b0b0b0"), ("white", "white"))
ABSENT = (
    "a car",
    "a bicycle",
    "a pizza",
    "a watermark",
    "a keyboard",
    "a beach",
    "an umbrella",
    "a person",
    "a boat",
    "fire",
)


def pairs_of(data, split=None):
    images = images_of(data)
    return [(one.image, one.label) for one in (images.subset(images.splits[split]) if split else images)]


def square(path, side=256):
    image = Image.open(path)
    left, top = ((length - min(image.size)) // 2 for length in image.size)
    return image.resize(
        (side, side), Image.NEAREST if image.mode in "LP" else None, (left, top, image.width - left, image.height - top)
    )


def on_any_backdrop(pairs):
    """Dark, grey, white or a cloth, by chance. The backdrop is what is smooth, grey and joined to the picture's sides.

    A photo with too little of that is left out, or its own backdrop would still tell the class.
    """
    chance, found, cloths = random.Random(0), [], [path for path, _ in pairs_of("shirts", "train")]
    for path, label in pairs:
        pixels = np.array(picture := square(path).convert("RGB"), float)
        edges = ndimage.gaussian_gradient_magnitude(pixels, 1, axes=(0, 1)).max(2)
        regions, _ = ndimage.label(ndimage.binary_erosion((edges < 2) & (np.ptp(pixels, 2) < 30), border_value=1))
        backdrop = ndimage.binary_dilation(np.isin(regions, regions[:, [0, -1]]) & (regions > 0), iterations=2)
        if colours := chance.choice([*BACKDROPS, None, None]):
            scene = ImageOps.colorize(Image.linear_gradient("L"), *colours)
        else:
            scene = square(chance.choice(cloths), 768).crop((256, 256, 512, 512)).convert("RGB")
        if backdrop.mean() > 0.3:
            found.append((Image.composite(scene, picture, Image.fromarray(backdrop)), label))
    return found


def cats_on(split, usual_share, seed):
    """(image, label, whether its backdrop is the breed's usual one): Abyssinians on leaves, and Bengals on shirts."""
    chance, found = random.Random(seed), []
    backdrops = [sorted((DATA / "coffee" / "leaf").glob("*.jpg")), [path for path, _ in pairs_of("shirts", split)]]
    pairs = pairs_of("cats", split)
    for breed, label in enumerate(sorted({label for _, label in pairs})):
        paths = [path for path, its in pairs if its == label]
        for place, path in enumerate(paths):
            is_usual = place < round(usual_share * len(paths))
            scene = square(chance.choice(backdrops[breed if is_usual else 1 - breed]), 512).crop((128, 128, 384, 384))
            trimap = next((DATA / "truth" / "cat_trimaps").rglob(f"{Path(path).stem}.png"))
            cat = Image.fromarray(np.array(square(trimap)) != 2)
            found.append((Image.composite(square(path).convert("RGB"), scene.convert("RGB"), cat), label, is_usual))
    return found


def wolves():
    """Training images, balanced ones for DFR, and the test's groups. Half of the swapped photos are for DFR."""
    train, swapped = pairs_of("husky_wolf", "train"), pairs_of("husky_wolf_swapped/.")
    usual = [pair for label in ("husky", "wolf") for pair in [one for one in train if one[1] == label][:10]]
    return train, [*usual, *swapped[::2]], [pairs_of("husky_wolf", "test"), swapped[1::2]]


def cats():
    def plain(triples):
        return [triple[:2] for triple in triples]

    return (
        plain(cats_on("train", 0.95, 0)),
        plain(cats_on("train", 0.5, 1)),
        [plain(cats_on("test", share, 2)) for share in (1, 0)],
    )


def teapots():
    train = pairs_of("teapot_vase", "train")
    return train, on_any_backdrop(train * 2), [pairs_of("teapot_vase", "test")]


CASES = {"wolves": (wolves, "snow"), "teapots": (teapots, "black background"), "cats": (cats, "background")}


def prepared(name, model):
    """The galleries of a model with the shortcut and of one without, its training images, and the test's groups."""
    train, balanced, tests = CASES[name][0]()
    folder = WORK / "backdrop" / f"{model}-{name}"
    galleries, test = [], [pair for some in tests for pair in some]
    for kind, images in (("plain", train), ("balanced", balanced)):
        if not (trained := folder / kind).exists():
            ratherthan.finetune(model, images, out=trained)
        options = {"concepts_from": galleries[0], "names": False} if galleries else {}
        galleries.append(ratherthan.index(trained, test, out=folder / f"{kind}-gallery", **options))
    groups = [[pair for pair in some if pair[1] == label] for some in tests for label in galleries[0].classes]
    return galleries, train, groups


def finding(case):
    name, model = case
    (plain, balanced), words = prepared(*case)[0], CASES[name][1]
    leads = ratherthan.audit(plain, out=plain.path.with_name("audit"), overwrite=True).check_first
    ids, reliances = plain.matches(words), [gallery.ask(words).reliance for gallery in (plain, balanced)]
    absent = sum(not plain.matches(word) for word in ABSENT)
    first = leads[0].finding if leads else "nothing"
    return [
        f"{name}, {model}",
        first,
        f"{words}: {len(ids)} parts",
        *(f"{one:z.0%}" for one in reliances),
        f"{absent} of {len(ABSENT)}",
    ]


def curing(case):
    """The user suppresses the ground that the audit finds to go with a class."""
    (plain, balanced), train, groups = prepared(*case)
    listed = ratherthan.audit(plain).pairs[0].concepts
    chosen = [one.concept for one in listed if one.theme.is_ground and one.theme.side is not None]
    result = ratherthan.suppress(
        plain, with_splits(train, groups[0][:2]), chosen, out=plain.path.with_name("cured"), overwrite=True
    )
    models = plain.store.classifier, read_classifier(result.model), balanced.store.classifier
    changes = [one for one in result.comparison.concepts if {*chosen} & {*one.theme.concepts}]
    worst = [f"{min(accuracy(model, group) for group in groups):.0f}%" for model in models]
    return [
        ", ".join(case),
        min(map(len, groups)),
        *worst,
        "; ".join(f"{one.theme.title} {one.old.share:z.0%} → {one.new.share:z.0%}" for one in changes),
    ]


def main():
    tables = {
        "finding": (
            finding,
            ("wolves", "teapots"),
            [
                "photos",
                "the audit's first finding",
                "asked",
                "reliance",
                "without the shortcut",
                "absent things not found",
            ],
        ),
        "curing": (
            curing,
            ("wolves", "cats"),
            ["photos", "smallest group", "worst group", "after `suppress`", "after DFR", "reliance"],
        ),
    }
    print(
        "\n\n".join(
            markdown(header, in_parallel(row, product(names, MODELS)))
            for row, names, header in map(tables.get, sys.argv[1:] or tables)
        )
    )


if __name__ == "__main__":
    main()
