"""Planted shortcuts, found by `audit` and removed by `suppress`; and the museum backdrop of teapot_vase.

python benchmarks/shortcuts.py [CASE...], where a case is like shirts-sticker, drawn-frame or backdrop.
"""

import sys
from functools import cache

import numpy as np
import timm
import torch
from common import WORK, gallery_for, images_of, markdown
from planting import MARKS, overlay, planted, with_splits

import ratherthan
from ratherthan.images.drawn import draw
from ratherthan.images.preprocessing import Preprocessing
from ratherthan.models.classifier import read_classifier
from ratherthan.models.retraining import Recipe
from ratherthan.models.split import Split
from ratherthan.studies.suppression.suppressing import suppress_concepts

CPU = torch.device("cpu")
SIDE = 160
SQUARE = Preprocessing((SIDE, SIDE), SIDE)
# The class that is marked in training, then the class to which the mark moves.
CLASSES = {"shirts": ("shirt", "t-shirt"), "drawn": ("teapot", "vase")}
FOLDER = WORK / "shortcuts"


@cache
def pictures(data):
    """The training and the test (image, label) pairs."""
    if data == "drawn":
        seeds = [
            [(label, first + 1000 * k + n) for k, label in enumerate(CLASSES[data]) for n in range(100)]
            for first in (0, 5000)
        ]
        splits = [[(draw(label, seed).image, label) for label, seed in split] for split in seeds]
    else:
        images = images_of(data)
        splits = [[(images[i].image, images[i].label) for i in images.splits[name]] for name in ("train", "test")]
    return [[(SQUARE.picture(SQUARE.pixels(image)), label) for image, label in split] for split in splits]


def network(data):
    """ResNet-18. For the drawings only its first two stages: the whole finds them so easy that it ignores a mark."""
    model = timm.create_model("resnet18", pretrained=True)
    if data == "drawn":
        model.layer3, model.layer4, model.fc = torch.nn.Identity(), torch.nn.Identity(), torch.nn.Linear(128, 2)
    return model


def model_for(data, mark):
    """The folder of a model trained with that mark on one class, or with None on clean images."""
    folder, (train, _) = FOLDER / f"{data}-{mark or 'clean'}" / "model", pictures(data)
    if not folder.exists():
        ratherthan.finetune(
            network(data), planted(train, mark, CLASSES[data][0]) if mark else train, out=folder, size=SIDE
        )
    return folder


def scorer(reference, pairs):
    """A function from a model to its accuracy on the pairs. All models here share the reference's frozen trunk."""
    preprocessing = reference.preprocessing
    state = Split(reference.graph, None, CPU).trunk(preprocessing.inputs([preprocessing.pixels(i) for i, _ in pairs]))
    labels = torch.tensor([reference.classes.index(label) for _, label in pairs])
    return lambda model: 100 * float((Split(model.graph, None, CPU).logits(state).argmax(1) == labels).double().mean())


def shows_the_mark(concept, crops, pairs, mark, marked_class):
    """The user's rule: most crops show 15% of the mark or more, and it fills a fifth of them or there is a flag."""

    def shows(crop):
        whole = overlay(mark, SIDE, crop["index"]).getchannel("A")
        inside = np.array(whole.crop(crop["box"])) > 0
        is_seen = pairs[crop["index"]][1] == marked_class and inside.sum() >= 0.15 * np.count_nonzero(whole)
        return is_seen and (inside.mean() >= 0.2 or bool(concept["flags"]))

    return np.mean([*map(shows, crops)]) > 0.5


def audited(data, mark):
    """The gallery of test images that are marked like the training ones, its listed ids, and those of the mark."""
    folder, marked = FOLDER / f"{data}-{mark}", CLASSES[data][0]
    test = planted(pictures(data)[1], mark, marked)
    gallery = ratherthan.index(model_for(data, mark), test, out=folder / "gallery", names=False, regroup=True)
    report = ratherthan.audit(gallery, out=folder / "audit", overwrite=True).to_dict()
    listed = report["pairs"][0]["concepts"]
    picked = [c for c in listed if shows_the_mark(c, report["examples"][str(c["id"])], test, mark, marked)]
    return gallery, [c["id"] for c in listed], [c["id"] for c in picked]


def suppressed(gallery, images, ids, *, transplant=True):
    labels = torch.tensor([gallery.class_number(label) for label in images.labels()])
    concepts, recipe = gallery.catalogue.concepts(ids), Recipe(all_layers=False, epochs=20, seed=0, device=CPU)
    return suppress_concepts(gallery.catalogue, images, labels, concepts, recipe, transplant=transplant)


def planted_row(data, mark):
    (train, test), (marked, other) = pictures(data), CLASSES[data]
    reference, (gallery, listed, picked) = read_classifier(model_for(data, None)), audited(data, mark)
    on_clean, on_moved = scorer(reference, test), scorer(reference, planted(test, mark, other))
    usual, fooled = on_clean(reference), on_moved(gallery.store.classifier)
    row = [data, mark, f"{usual:.1f}", f"{fooled:.1f}"]
    if not picked:
        return [*row, "not listed", *["–"] * 5]
    # The held-out split only feeds the command's own summary, so a few images do.
    images = with_splits(planted(train, mark, marked), test[::20])
    others = [concept.id for concept in gallery.concepts if concept.id not in picked]
    at_random = np.random.default_rng(0).choice(others, len(picked), replace=False).tolist()
    cured, zeroed, control = (
        suppressed(gallery, images, ids, transplant=transplant)[0]
        for ids, transplant in ((picked, True), (picked, False), (at_random, True))
    )
    won_back = [f"{(on_moved(model) - fooled) / (usual - fooled):.0%}" for model in (cured, zeroed, control)]
    return [*row, listed.index(picked[0]) + 1, len(picked), *won_back, f"{usual - on_clean(cured):.1f}"]


def backdrop_row(name):
    """The backdrop's concepts are those that the audit flags as background and finds typical of vases."""
    gallery, images = gallery_for(name, "teapot_vase"), images_of("teapot_vase")
    listed = ratherthan.audit(gallery, sample=2).pairs[0].concepts
    picked = [one for one in listed if "background" in one.flags and one.typical_of == "vase"]
    if not picked:
        return [name, "not listed", *["–"] * 4]
    old, (new, outcome) = gallery.store.classifier, suppressed(gallery, images, [one.concept.id for one in picked])
    wild = [(sample.image, sample.label) for sample in images_of("teapot_vase_wild")]
    sets = [[pair for pair in wild if pair[1] == label] for label in old.classes]
    scorers = [scorer(old, pairs) for pairs in sets]
    counts = [
        (round(s(old) * len(p) / 100), round(s(new) * len(p) / 100), len(p)) for s, p in zip(scorers, sets, strict=True)
    ]
    return [
        name,
        ", ".join(str(listed.index(one) + 1) for one in picked),
        f"{sum(one.share for one in picked):.0%}",
        f"{outcome.before.accuracy:.1%} → {outcome.after.accuracy:.1%}",
        *(f"{before} → {after} of {total}" for before, after, total in counts),
    ]


def main():
    cases = sys.argv[1:] or [*(f"{data}-{mark}" for data in CLASSES for mark in MARKS), "backdrop"]
    header = ["Images", "Mark", "Without", "Moved", "Rank", "Picked", "Won back", "Only zeroed", "Random", "Clean cost"]
    if rows := [planted_row(*case.split("-")) for case in cases if case != "backdrop"]:
        print(markdown(header, rows), end="\n\n")
    if "backdrop" in cases:
        header = ["Model", "Rank", "Share", "Test split", "Wild teapots", "Wild vases"]
        print(markdown(header, [backdrop_row(name) for name in ("resnet18", "resnet50")]))


if __name__ == "__main__":
    main()
