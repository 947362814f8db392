"""What the benchmarks share: the photos, fine-tuned models and galleries that are made once, and timing."""

import os
import statistics
import time
from pathlib import Path

import ratherthan
from ratherthan.images.sources import read_images

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("RATHERTHAN_DATA", ROOT.parent / "shared" / "data"))
WORK = ROOT / "benchmarks" / "work"

MODELS = {
    "VGG16": "vgg16",
    "ResNet-50": "resnet50",
    "EfficientNet-B0": "efficientnet_b0",
    "ConvNeXt-T": "convnext_tiny",
    "ViT-S": "vit_small_patch16_224",
}


def images_of(data):
    """A folder of DATA, or "shirts": the shirts and t-shirts of "clothing"."""
    images = read_images(DATA / ("clothing" if data == "shirts" else data))
    return images.subset(i for i, label in enumerate(images.labels()) if data != "shirts" or "shirt" in label)


def model_for(model, data):
    """The folder of that model, fine-tuned on the data's training split."""
    folder = WORK / f"{model}-{data}" / "model"
    if not folder.exists():
        ratherthan.finetune(model, images_of(data), out=folder)
    return folder


def gallery_for(model, data):
    """The gallery of the data's test split, without names."""
    folder, images = WORK / f"{model}-{data}" / "gallery", images_of(data)
    if not (folder / "concepts.json").exists():
        ratherthan.index(model_for(model, data), images.subset(images.splits["test"]), out=folder, names=False)
    return ratherthan.load(folder)


def seconds(function, repeats=3, warm=True):
    """The median time of a call."""
    if warm:
        function()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
