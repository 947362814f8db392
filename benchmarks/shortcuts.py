"""Planted shortcuts, found by `audit` and removed by `suppress`.

python benchmarks/shortcuts.py [CASE...], where a case is a setting such as shirts-frozen, or a setting and a mark
such as shirts-frozen-sticker.
"""

import sys

import numpy as np
import torch
from common import WORK, markdown
from planting import MARKS, overlay, planted, with_splits
from shortcut_models import SETTINGS, SIDE, model_for, pictures

import ratherthan
from ratherthan.data.batches import chunks
from ratherthan.models.classifier import read_classifier
from ratherthan.suppression.suppressing import suppress_concepts
from ratherthan.training.retraining import TrainingRecipe

CPU = torch.device("cpu")
HEADER = ["Setting", "Mark", "Without", "Moved", "Rank", "Picked", "Won back", "Only zeroed", "Random", "Clean cost"]


@torch.no_grad()
def accuracy(model, pairs):
    preprocessing, right = model.preprocessing, 0
    for batch in chunks(pairs, 32):
        (logits,) = model.graph(preprocessing.inputs([preprocessing.pixels(image) for image, _ in batch]))
        right += sum(model.classes[chosen] == label for chosen, (_, label) in zip(logits.argmax(1), batch, strict=True))
    return 100 * right / len(pairs)


def shows_the_mark(concept, crops, pairs, mark, marked_class):
    """The user's rule: most crops show 15% of the mark or more, and it fills a fifth of them or there is a flag."""

    def shows(crop):
        whole = overlay(mark, SIDE, crop["index"]).getchannel("A")
        inside = np.array(whole.crop(crop["box"])) > 0
        is_seen = pairs[crop["index"]][1] == marked_class and inside.sum() >= 0.15 * np.count_nonzero(whole)
        return is_seen and (inside.mean() >= 0.2 or bool(concept["flags"]))

    return np.mean([*map(shows, crops)]) > 0.5


def audited(name, mark):
    """The gallery of test images that are marked like the training ones, its listed ids, and those of the mark."""
    folder, marked = WORK / "shortcuts" / f"{name}-{mark}", SETTINGS[name].classes[0]
    test = planted(pictures(name)[1], mark, marked)
    gallery = ratherthan.index(model_for(name, mark), test, out=folder / "gallery", names=False, regroup=True)
    report = ratherthan.audit(gallery, out=folder / "audit", overwrite=True).to_dict()
    listed = report["pairs"][0]["concepts"]
    picked = [c for c in listed if shows_the_mark(c, report["examples"][str(c["id"])], test, mark, marked)]
    return gallery, [c["id"] for c in listed], [c["id"] for c in picked]


def suppressed(gallery, images, ids, *, only_zeroed=False):
    """As `suppress` does it by default, or with the head trained again on the unaltered images."""
    labels = torch.tensor([gallery.class_number(label) for label in images.labels()])
    concepts, recipe = gallery.store.concepts(ids), TrainingRecipe("head" if only_zeroed else "best", 20, 0, CPU)
    return suppress_concepts(gallery.store, images, labels, concepts, recipe, transplant=not only_zeroed)


def planted_row(name, mark):
    (train, test), (marked, other) = pictures(name), SETTINGS[name].classes
    moved = planted(test, mark, other)
    usual = accuracy(read_classifier(model_for(name, None)), test)
    fooled = accuracy(read_classifier(model_for(name, mark)), moved)
    row = [name, mark, f"{usual:.1f}", f"{fooled:.1f}"]
    if usual - fooled < 20:
        return [*row, "no shortcut", *["–"] * 5]
    gallery, listed, picked = audited(name, mark)
    if not picked:
        return [*row, "not listed", *["–"] * 5]
    # The held-out split only feeds the command's own summary, so a few images do.
    images = with_splits(planted(train, mark, marked), test[::20])
    others = [concept.id for concept in gallery.concepts.all(kind="groups") if concept.id not in picked]
    at_random = np.random.default_rng(0).choice(others, len(picked), replace=False).tolist()
    cured, zeroed, control = (
        suppressed(gallery, images, ids, only_zeroed=only_zeroed)[0]
        for ids, only_zeroed in ((picked, False), (picked, True), (at_random, False))
    )
    won_back = [f"{(accuracy(model, moved) - fooled) / (usual - fooled):.0%}" for model in (cured, zeroed, control)]
    return [*row, listed.index(picked[0]) + 1, len(picked), *won_back, f"{usual - accuracy(cured, test):.1f}"]


def main():
    cases = [(name, mark) for name in SETTINGS for mark in MARKS]
    asked = tuple(sys.argv[1:] or [""])
    print(markdown(HEADER, [planted_row(*case) for case in cases if "-".join(case).startswith(asked)]))


if __name__ == "__main__":
    main()
