"""Planted shortcuts, found by `audit` and removed by `suppress`.

python benchmarks/shortcuts.py [CASE...], where a case is a setting such as shirts-frozen, or a setting and a mark
such as shirts-frozen-sticker.
"""

import sys

import numpy as np
import torch
from common import WORK, in_parallel, markdown
from planting import MARKS, overlay, planted, with_splits
from scipy import ndimage
from shortcut_models import SETTINGS, SIDE, model_for, pictures

import ratherthan
from ratherthan.data.batches import chunks
from ratherthan.models.classifier import read_classifier
from ratherthan.reliance.themes import themes
from ratherthan.suppression.suppressing import suppress_concepts
from ratherthan.training.retraining import TrainingRecipe

CPU, SEEDS = torch.device("cpu"), 3
HEADER = ["Setting", "Mark", "Without", "Moved", "Rank", "Picked", "Won back", "Random", "Clean cost"]


@torch.no_grad()
def accuracy(model, pairs):
    preprocessing, right = model.preprocessing, 0
    for batch in chunks(pairs, 32):
        (logits,) = model.graph(preprocessing.inputs([preprocessing.pixels(image) for image, _ in batch]))
        right += sum(model.classes[chosen] == label for chosen, (_, label) in zip(logits.argmax(1), batch, strict=True))
    return 100 * right / len(pairs)


def shows_the_mark(examples, pairs, mark, marked_class):
    """The user's rule: in half of the examples, the mark with its rim is a quarter or more of what is outlined."""

    def shows(example):
        planted_on = ndimage.maximum_filter(np.array(overlay(mark, SIDE, example.index).getchannel("A")), 7) > 0
        return pairs[example.index][1] == marked_class and planted_on[example.mask].mean() >= 0.25

    return np.mean([*map(shows, examples)]) >= 0.5


def audited(name, mark):
    """The gallery of test images that are marked like the training ones, the audit's list, and the mark's entries."""
    folder, marked = WORK / "shortcuts" / f"{name}-{mark}", SETTINGS[name].classes[0]
    test = planted(pictures(name)[1], mark, marked)
    gallery = ratherthan.index(model_for(name, mark), test, out=folder / "gallery", names=False)
    listed = ratherthan.audit(gallery, out=folder / "audit", overwrite=True).pairs[0].concepts
    return gallery, listed, [one for one in listed if shows_the_mark(one.examples, test, mark, marked)]


def suppressed(gallery, images, chosen, seed):
    """As `suppress` does it by default, without the comparison."""
    labels = torch.tensor([gallery.class_number(label) for label in images.labels()])
    concepts = [concept for theme in chosen for concept in theme.concepts]
    return suppress_concepts(gallery.store, images, labels, concepts, TrainingRecipe("best", 20, seed, CPU))[0]


def planted_row(case):
    name, mark = case
    (train, test), (marked, other) = pictures(name), SETTINGS[name].classes
    moved = planted(test, mark, other)
    usual = accuracy(read_classifier(model_for(name, None)), test)
    fooled = accuracy(read_classifier(model_for(name, mark)), moved)
    row = [name, mark, f"{usual:.1f}", f"{fooled:.1f}"]
    if usual - fooled < 20:
        return [*row, "no shortcut", *["–"] * 4]
    gallery, listed, picked = audited(name, mark)
    if not picked:
        return [*row, "not listed", *["–"] * 4]
    # The held-out split only feeds the command's own summary, so a few images do.
    images, own = with_splits(planted(train, mark, marked), test[::20]), [one.theme for one in picked]
    others = [theme for theme in themes(gallery.store) if theme not in own]
    at_random = [others[place] for place in np.random.default_rng(0).permutation(len(others))[: len(own)]]
    cured = [suppressed(gallery, images, own, seed) for seed in range(SEEDS)]

    def won_back(models):
        return f"{(np.mean([accuracy(model, moved) for model in models]) - fooled) / (usual - fooled):z.0%}"

    cost = usual - np.mean([accuracy(model, test) for model in cured])
    control = won_back([suppressed(gallery, images, at_random, 0)])
    return [*row, listed.index(picked[0]) + 1, len(picked), won_back(cured), control, f"{cost:z.1f}"]


def main():
    asked = tuple(sys.argv[1:] or [""])
    cases = [(name, mark) for name in SETTINGS for mark in MARKS if f"{name}-{mark}".startswith(asked)]
    in_parallel(clean_model, dict.fromkeys(name for name, _ in cases))
    print(markdown(HEADER, in_parallel(planted_row, cases)))


def clean_model(name):
    return model_for(name, None)


if __name__ == "__main__":
    main()
