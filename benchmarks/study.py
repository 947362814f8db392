"""The paper's study on an indexed gallery, beside zennit-crp called once for each image and condition.

python benchmarks/study.py [--queries N]
"""

import argparse
import tempfile

import timm
import torch
from common import MODELS, gallery_for, markdown, model_for, seconds
from peer import Peer, in_torchvision_layout

import ratherthan
from ratherthan.contrast.paper import contrast_ranges
from ratherthan.data.alterations import PAPER_ALTERATIONS, alter
from ratherthan.store.passes import pixel_digest

PEER_LAYERS = {"VGG16": "features.28", "ResNet-50": "layer4"}


def peer_lengths(peer, store, pairs):
    """By condition and image. The near misses are given, and each is explained only once."""
    preprocessing = store.preprocessing

    def relevance(unit, target):
        return peer.relevance(preprocessing.normalise(unit)[None].contiguous(), target)[0].detach()

    near_misses = {j: relevance(preprocessing.unit(store.table.pixels([j])[0]), 1) for j in set(pairs.values())}
    lengths = {}
    for image, near_miss in pairs.items():
        (pixels,) = store.table.pixels([image])
        unit = preprocessing.unit(pixels)
        altered = {one.name: alter(one, unit, seed=0, key=pixel_digest(pixels)) for one in PAPER_ALTERATIONS}
        for condition, copy in {"original": unit, **altered}.items():
            ranges = contrast_ranges(relevance(copy, 0), near_misses[near_miss])
            lengths[condition, str(image)] = tuple(map(len, ranges.values()))
    return lengths


def compare(title, queries):
    gallery = gallery_for(MODELS[title], "teapot_vase")
    model = timm.create_model(f"local-dir:{model_for(MODELS[title], 'teapot_vase')}", pretrained=True)
    peer = Peer(in_torchvision_layout(model), PEER_LAYERS[title])
    peer.relevance(torch.zeros(1, 3, 224, 224), 0)

    def study():
        return ratherthan.evaluate(gallery, paper_only=True, queries=queries)

    ours, theirs = study(), {}
    pairs = {row[0]: row[2] for row in ours.tables["images"][1:]}
    our_time = seconds(study, warm=False)
    their_time = seconds(lambda: theirs.update(peer_lengths(peer, gallery.store, pairs)), repeats=1, warm=False)
    with tempfile.TemporaryDirectory() as folder:
        drawing = seconds(lambda: ours.save(folder, overwrite=True), repeats=1, warm=False)
    same = sum(ours.lengths[condition][image] == row for (condition, image), row in theirs.items())
    times = [f"{our_time:.2f}", f"{their_time:.1f}", f"{their_time / our_time:.1f}×"]
    return [title, len(pairs), *times, f"{same} of {len(theirs)}", f"{drawing:.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", type=int, default=6)
    parser.add_argument("--models", nargs="+", choices=PEER_LAYERS, default=list(PEER_LAYERS))
    options = parser.parse_args()
    header = ["Model", "Queries", "ratherthan, s", "zennit-crp, s", "Speed-up", "Equal rows", "Figures and report, s"]
    print(markdown(header, [compare(title, options.queries) for title in options.models]))


if __name__ == "__main__":
    main()
