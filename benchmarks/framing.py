"""Test accuracy with the whole photo, and with the library's centre crop."""

import tempfile
from functools import partial

import numpy as np
from common import PAIRS, images_of, in_parallel, markdown

import ratherthan

SETS = (*PAIRS, "cats", "coffee")
SEEDS = range(3)


def accuracies(data):
    with tempfile.TemporaryDirectory() as folder:
        train = partial(ratherthan.finetune, "resnet18", images_of(data), out=f"{folder}/model", overwrite=True)
        return [100 * np.mean([train(crop=crop, seed=seed).test.accuracy for seed in SEEDS]) for crop in (False, True)]


if __name__ == "__main__":
    found = np.array(in_parallel(accuracies, SETS))
    gains = found[:, 0] - found[:, 1]
    extremes = (f"{gains[at]:+.1f} ({SETS[at]})" for at in (gains.argmin(), gains.argmax()))
    row = [f"{len(SETS)} sets", *(f"{mean:.1f}%" for mean in found.mean(0)), *extremes]
    print(markdown(["ResNet-18", "whole photo", "centre crop", "worst change", "best change"], [row]))
