"""What the benchmarks share: the photos, fine-tuned models and galleries that are made once, and timing."""

import csv
import multiprocessing
import os
import random
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

from PIL import Image, ImageEnhance, ImageOps

import ratherthan
from ratherthan.data.sources import read_images

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("RATHERTHAN_DATA", ROOT.parent / "shared" / "data"))
WORK = ROOT / "benchmarks" / "work"

AVX2 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
PATHS = {"AVX2": AVX2, "all": {}}

MODELS = {
    "VGG16": "vgg16",
    "ResNet-50": "resnet50",
    "EfficientNet-B0": "efficientnet_b0",
    "ConvNeXt-T": "convnext_tiny",
    "ViT-S": "vit_small_patch16_224",
}
PAIRS = {
    "shirts": ("clothing", "shirt", "t-shirt"),
    "coats": ("clothing", "longsleeve", "outwear"),
    "albatrosses": ("birds", "Black_footed_Albatross", "Laysan_Albatross"),
    "auklets": ("birds", "Crested_Auklet", "Parakeet_Auklet"),
    "blackbirds": ("birds", "Brewer_Blackbird", "Red_winged_Blackbird"),
    "woodpeckers": ("birds", "Downy_Woodpecker", "Red_bellied_Woodpecker"),
    "orioles": ("birds", "Baltimore_Oriole", "Orchard_Oriole"),
    "warblers": ("birds", "Cape_May_Warbler", "Magnolia_Warbler"),
    "tiles": ("tiles", "blowhole", "crack"),
    "teapots": ("teapot_vase", "teapot", "vase"),
    "wolves": ("husky_wolf", "husky", "wolf"),
}


def coffee_leaves():
    """The leaves whose main trouble is a miner or rust, every other one for testing."""
    with (DATA / "coffee" / "dataset.csv").open() as file:
        rows = [
            (row["id"], {"1": "leaf miner", "2": "rust"}.get(row["predominant_stress"])) for row in csv.DictReader(file)
        ]
    images = read_images([(DATA / "coffee" / "leaf" / f"{id}.jpg", label) for id, label in rows if label])
    return replace(images, splits={"train": [*range(0, len(images), 2)], "test": [*range(1, len(images), 2)]})


def images_of(data):
    """A folder of DATA, one of the PAIRS, or "coffee". With "_swapped" after it, the splits change places."""
    name = data.removesuffix("_swapped")
    folder, *classes = PAIRS.get(name, [name])
    images = coffee_leaves() if name == "coffee" else read_images(DATA / folder)
    images = images.subset(i for i, label in enumerate(images.labels()) if not classes or label in classes)
    if name == data:
        return images
    return replace(images, splits={"train": images.splits["test"], "test": images.splits["train"]})


def model_for(model, data):
    """The folder of that model, fine-tuned on the data's training split, with its library's centre crop."""
    folder = WORK / f"{model}-{data}" / "model"
    if not folder.exists():
        ratherthan.finetune(model, images_of(data), out=folder, crop=True)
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


def _call(function, arguments):
    result = function(*arguments)
    status = Path("/proc/self/status").read_text()
    return result, int(status.partition("VmHWM:")[2].split()[0]) / 1024


def in_own_process(function, *arguments, path="all"):
    """The function's result, and the peak memory in MB of a process that did nothing else, on one of the PATHS."""
    with patch.dict(os.environ, PATHS[path]), ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_call, function, arguments).result()


def _on_one_core(function, argument):
    import torch

    torch.set_num_threads(1)
    return function(argument)


def in_parallel(function, arguments):
    """The results in order, with a process on each core."""
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        return [*pool.map(partial(_on_one_core, function), arguments)]


def plain_model(folder):
    """A model folder as timm itself loads it."""
    import timm

    return timm.create_model(f"local-dir:{folder}", pretrained=True).eval()


class Crops:
    """Any number of different images: seeded crops, mirrorings and brightnesses of some photos."""

    def __init__(self, count, size, seed=0, data="shirts"):
        self.count, self.size, self.seed = count, size, seed
        self.photos = [(Image.open(one.image).convert("RGB").resize((128, 128)), one.label) for one in images_of(data)]

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        chance = random.Random(f"{self.seed} {index}")
        photo, label = self.photos[index % len(self.photos)]
        side = chance.uniform(80, 128)
        left, top = (chance.uniform(0, 128 - side) for _ in range(2))
        crop = photo.resize((self.size, self.size), Image.BILINEAR, (left, top, left + side, top + side))
        crop = ImageOps.mirror(crop) if chance.random() < 0.5 else crop
        return ImageEnhance.Brightness(crop).enhance(chance.uniform(0.7, 1.3)), label


def small_model():
    """ResNet-18 at 64 pixels, for galleries that have to be large."""
    folder = WORK / "resnet18-64px"
    if not folder.exists():
        ratherthan.finetune("resnet18", Crops(1000, 64, seed=9), out=folder, size=64)
    return folder
