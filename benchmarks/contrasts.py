"""Flips, length, holds and overlap of verified contrasts, beside the paper's method and two controls."""

import argparse
import copy
from collections import defaultdict
from dataclasses import replace
from statistics import fmean

import numpy as np
import timm
import torch
from common import DATA, MODELS, WORK, gallery_for, markdown, plain_model

import ratherthan
from ratherthan.contrast.explaining import Settings, channel_relevance, explain_pair
from ratherthan.data.alterations import PAPER_ALTERATIONS, alter
from ratherthan.data.views import DEFAULT_VIEWS
from ratherthan.evaluation import measures
from ratherthan.store.pairs import make_pair
from ratherthan.store.queries import ReadImage, run_queries

CASES = {
    **{
        f"{name}, {data}": (MODELS[name], data)
        for name in ("VGG16", "ResNet-50", "ViT-S")
        for data in ("shirts", "teapot_vase")
    },
    "ResNet-50, clothing (4 classes)": ("resnet50", "clothing"),
    "ResNet-50, teapot_vase (1,000 classes)": ("resnet50", None),
}


def open_case(name, data):
    """The gallery, and the same model as timm itself loads it."""
    if data is not None:
        gallery = gallery_for(name, data)
        return gallery, plain_model(gallery.path / "model")
    gallery = ratherthan.index(name, DATA / "teapot_vase" / "test", out=WORK / f"{name}-imagenet", names=False)
    return gallery, timm.create_model(name, pretrained=True).eval()


def with_random_groups(store):
    """Groups of the same sizes, of channels drawn at random."""
    shuffled, control = np.random.default_rng(0).permutation(store.manifest.channels), copy.copy(store)
    channels = tuple(tuple(shuffled[list(group)].tolist()) for group in store.groups.channels)
    control.groups, control._channel_sets = replace(store.groups, channels=channels), {}
    return control


def paper_with_as_many(store, pair, count):
    """The set difference of the two images' top channels, taken as deep as it needs to hold `count`."""
    ours = channel_relevance(store, pair.query, pair.fact).argsort(descending=True).tolist()
    theirs = channel_relevance(store, pair.donor, pair.foil).argsort(descending=True).tolist()
    for depth in range(1, len(ours) // 2):
        if len(different := set(ours[:depth]) ^ set(theirs[:depth])) >= count:
            break
    return different, different


def explanations(store, random, pair, *, single_channels):
    """Each method's concepts and channels."""

    def by(store, settings):
        contrast = explain_pair(store, pair, settings).contrast
        return {reason.concept.id for reason in contrast.reasons}, contrast.channels

    groups = Settings(concepts="groups")
    found = {"verified": by(store, groups), "random groups": by(random, groups)}
    if single_channels:
        found["single channels"] = by(store, Settings(concepts="channels"))
    found["paper"] = by(store, Settings("paper"))
    found["paper, as many channels"] = paper_with_as_many(store, pair, len(found["verified"][1]))
    return found


@torch.no_grad()
def hooked_predictions(model, store, pair, channel_sets):
    """What the unmodified model says with each set swapped by a forward hook."""
    layer, seen = model.get_submodule(store.manifest.layer), []
    query, near_miss = store.preprocessing.inputs([pair.query.pixels, pair.donor.pixels]).contiguous()
    with layer.register_forward_hook(lambda module, inputs, output: seen.append(output.clone())):
        model(near_miss[None])

    def swap(module, inputs, output):
        axis = 1 if output.ndim == 4 else 2
        for row, channels in zip(output.movedim(axis, 1), channel_sets, strict=True):
            row[list(channels)] = seen[0].movedim(axis, 1)[0, list(channels)]

    with layer.register_forward_hook(swap):
        return model(query.expand(len(channel_sets), -1, -1, -1)).argmax(1).tolist()


def measure(gallery, model, count, views):
    store, names, random = gallery.store, gallery.classes, with_random_groups(gallery.store)
    labels, preprocessing = np.unique(store.table.labels), store.preprocessing
    clean, altered = defaultdict(list), defaultdict(lambda: defaultdict(list))
    for label in labels:
        for index in np.random.default_rng(1).permutation(store.table.correct(label))[: count // len(labels)].tolist():
            (pixels,) = store.table.pixels([index])
            copies = [
                preprocessing.normalise(alter(one, preprocessing.unit(pixels), seed=0, key=str(index)))
                for one in PAPER_ALTERATIONS
            ]
            query, *others = run_queries(store, [*map(ReadImage, (pixels, *copies))], views)
            pair = make_pair(store, query)
            found = explanations(gallery.store, random, pair, single_channels=True)
            channel_sets = [channels for _, channels in found.values()]
            for (method, (ids, channels)), after in zip(
                found.items(), hooked_predictions(model, store, pair, channel_sets), strict=True
            ):
                clean[method].append(
                    measures.Explained(names[pair.fact], names[pair.foil], frozenset(ids), len(channels), names[after])
                )
            for alteration, other in zip(PAPER_ALTERATIONS, others, strict=True):
                if other.prediction == pair.fact:
                    changed = replace(pair, query=other)
                    again = explanations(gallery.store, random, changed, single_channels=False)
                    afters = store.basis("channels").intervention(changed).logits(channel_sets)[:, 0].argmax(1).tolist()
                    for method, after in zip(found, afters, strict=True):
                        ids = frozenset(again[method][0]) if method in again else None
                        altered[method][alteration.name].append(
                            measures.Altered(clean[method][-1], names[pair.fact], names[after], ids)
                        )
    return clean, altered


def cells(clean, altered, channels):
    def mean_over_alterations(function):
        values = [
            value
            for copies in altered.values()
            if (value := function([c for c in copies if c.clean in clean])) is not None
        ]
        return fmean(values) if values else None

    concepts, covered = measures.length(clean)
    holds, overlap, floor = (
        mean_over_alterations(measures.holds),
        mean_over_alterations(measures.overlap),
        measures.overlap_floor(clean),
    )
    return [
        f"{measures.flips(clean):.0%}",
        f"{concepts:g}",
        f"{covered:g} ({covered / channels:.0%})",
        f"{holds:.0%}",
        "–" if overlap is None else f"{overlap:.2f} ({floor:.2f})",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", type=int, default=32, help="for each case, shared among its classes")
    parser.add_argument("--views", type=int, default=DEFAULT_VIEWS)
    parser.add_argument("--only", default="", help="the cases whose name holds this")
    options, rows, directions = parser.parse_args(), [], []
    for case in (case for case in CASES if options.only in case):
        gallery, model = open_case(*CASES[case])
        clean, altered = measure(gallery, model, options.queries, options.views)
        channels = gallery.store.manifest.channels
        for method, found in clean.items():
            rows.append([case if method == "verified" else "", method, *cells(found, altered[method], channels)])
        if len(gallery.classes) == 2:
            for fact in gallery.classes:
                found = [one for one in clean["verified"] if one.fact == fact]
                directions.append([case, fact, *cells(found, altered["verified"], channels)])
    header = ["flips", "length", "channels", "holds", "overlap (floor)"]
    print(markdown(["case", "method", *header], rows), markdown(["case", "fact", *header], directions), sep="\n\n")


if __name__ == "__main__":
    main()
