"""What each trick in graph/fast/ gains on a forward pass, with the processor's widest instructions and with AVX2."""

import os
import time
from contextlib import ExitStack
from dataclasses import replace
from unittest.mock import patch

import timm
import torch
from common import AVX2, MODELS, in_own_process, markdown

from ratherthan.graph.fast import convolutions, forward
from ratherthan.graph.fast.dense import tuned
from ratherthan.graph.folding import fold
from ratherthan.models.loading import load_classifier

REPEATS = {4: 3, 16: 2}
DENSE, WINOGRAD, PACKED = "oneDNN dense layers", "Winograd", "packed and fused convolutions"
CHANNELS_LAST, STAGING, TWO_STAGES = "channels-last weights", "cache-sized staging", "its two stages"
# The tricks that do a real part of each model's work.
TRICKS = {
    "VGG16": (WINOGRAD, PACKED, CHANNELS_LAST, STAGING, TWO_STAGES),
    "ResNet-50": (PACKED, CHANNELS_LAST, STAGING),
    "ViT-S": (DENSE, STAGING),
}
# Tricks that take over another's layers are off on both sides of its comparison.
HIDDEN_BY = {PACKED: {WINOGRAD}, CHANNELS_LAST: {WINOGRAD, PACKED}}
ONE_STAGE = (forward, "_stages", lambda graph: [graph])
PATCHES = {
    WINOGRAD: [(convolutions, "_suits_winograd", lambda *_: False)],
    PACKED: [(forward, "fused", lambda graph, _: graph)],
    STAGING: [ONE_STAGE, (forward, "_CACHED_VALUES", 2**40), (forward, "_MOST_IMAGES", max(REPEATS))],
    TWO_STAGES: [ONE_STAGE],
}


def sides(model, trick):
    """What is left out of the pass with the trick, and of the one without it."""
    hiding = frozenset(HIDDEN_BY.get(trick, ())).intersection(TRICKS[model])
    return hiding, hiding | {trick}


def without(tricks, graph):
    if DENSE in tricks:
        plain = torch.nn.functional.linear
        graph = replace(graph, nodes=tuple(replace(n, call=plain) if n.kind == "linear" else n for n in graph.nodes))
    if CHANNELS_LAST in tricks:
        graph = replace(graph, weights={name: weight.contiguous() for name, weight in graph.weights.items()})
    with ExitStack() as patches:
        for trick in tricks:
            for change in PATCHES.get(trick, ()):
                patches.enter_context(patch.object(*change))
        return forward.Forward(graph)


def measure():
    """The instructions in use, and the least CPU seconds an image by model, batch size and tricks left out."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    least = {}
    for model, tricks in TRICKS.items():
        graph = tuned(fold(load_classifier(timm.create_model(MODELS[model]), {"size": 224}).graph))
        passes = {off: without(off, graph) for off in dict.fromkeys(s for t in tricks for s in sides(model, t))}
        for batch, repeats in REPEATS.items():
            images = torch.randn(batch, 3, 224, 224)
            for off in [*passes] * repeats:
                start = time.process_time()
                passes[off](images)
                seconds = (time.process_time() - start) / batch
                least[model, batch, off] = min(seconds, least.get((model, batch, off), seconds))
    return torch.backends.cpu.get_cpu_capability(), least


def main():
    runs = []
    for limits in ({}, AVX2):
        with patch.dict(os.environ, limits):
            runs.append(in_own_process(measure)[0])
    columns = [(f"{instructions}, batch {batch}", least, batch) for instructions, least in runs for batch in REPEATS]
    rows = []
    for model, tricks in TRICKS.items():
        times = (least[model, batch, frozenset()] for _, least, batch in columns)
        rows.append([model, "all: ms an image", *(f"{1000 * seconds:.0f}" for seconds in times)])
        for trick in tricks:
            on, off = sides(model, trick)
            ratios = (least[model, batch, off] / least[model, batch, on] for _, least, batch in columns)
            rows.append(["", trick, *(f"{ratio:.2f}×" for ratio in ratios)])
    print(markdown(["Model", "Trick", *(title for title, _, _ in columns)], rows))


if __name__ == "__main__":
    main()
