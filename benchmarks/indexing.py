"""`index` from JPEG files, beside zennit-crp's relevance pass or a plain forward pass on the same images."""

import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from common import DATA, MODELS, PATHS, in_own_process, markdown, model_for, plain_model, seconds
from PIL import Image

import ratherthan
from ratherthan.data.batches import chunks

FOLDER = DATA / "clothing" / "test"
LAYERS = {"VGG16": "features.28", "ResNet-50": "layer4"}
# The peers cost the same for every image, so a few tell their rate.
IMAGES, PEER_IMAGES = 240, 16


def files_of(count):
    files = sorted(file for file in FOLDER.glob("*/*.jpg") if "shirt" in file.parent.name)
    files += sorted(file for file in (DATA / "clothing" / "train").glob("*/*.jpg") if "shirt" in file.parent.name)
    return files[:: max(1, len(files) // count)][:count]


def ours(folder, files):
    """All of `index`: opening the model, copying it, decoding, writing rows, and fitting parts and groups."""
    from transformers import Dinov2Model  # noqa: F401

    index = ratherthan.index
    with tempfile.TemporaryDirectory() as scratch:
        start = time.perf_counter()
        images = [(file, file.parent.name) for file in files]
        gallery = index(folder, images, out=Path(scratch), names=False, device="cpu")
        elapsed, table = time.perf_counter() - start, gallery.store.table
        return elapsed / len(files), table.relevance(table.indices).numpy(), table.predictions.tolist()


def decoder(model):
    import timm

    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return lambda files: torch.stack([transform(Image.open(file).convert("RGB")) for file in files])


def theirs(folder, layer, files, targets, size):
    """Decoding and relevance alone, in batches of that size. It is given the classes to explain."""
    from peer import Peer, in_torchvision_layout

    model = plain_model(folder)
    peer, decode = Peer(in_torchvision_layout(model), layer), decoder(model)
    peer.relevance(decode(files[:size]), 0)
    start = time.perf_counter()
    parts = [
        peer.relevance(decode(batch), classes).detach()
        for batch, classes in zip(chunks(files, size), chunks(targets, size), strict=True)
    ]
    return (time.perf_counter() - start) / len(files), torch.cat(parts).numpy(), size


@torch.no_grad()
def forward(folder, files):
    """The unmodified model on images that are decoded already, at the fastest batch size."""
    model = plain_model(folder)
    images = decoder(model)(files)
    size = min((1, 4, 8), key=lambda size: seconds(lambda: model(images[:size]), 2) / size)
    return seconds(lambda: [model(batch) for batch in images.split(size)], 1, warm=False) / len(files), size


def beside_zennit(title, path):
    folder, files = model_for(MODELS[title], "shirts"), files_of(IMAGES)
    (each, relevance, predictions), memory = in_own_process(ours, folder, files, path=path)
    given = folder, LAYERS[title], files[:PEER_IMAGES], predictions[:PEER_IMAGES]
    runs = (in_own_process(theirs, *given, size, path=path) for size in (2, 8))
    (other, expected, size), peak = min(runs, key=lambda run: run[0][0])
    error = np.linalg.norm(relevance[:PEER_IMAGES] - expected) / np.linalg.norm(expected)
    times = f"{1000 * each:.0f}", f"{1000 * other:.0f} ({size})", f"{other / each:.1f}×"
    return [path, title, *times, f"{error:.0e}", f"{memory:,.0f}", f"{peak:,.0f}"]


def beside_forward(title):
    folder, files = model_for(MODELS[title], "shirts"), files_of(IMAGES)
    (each, _, _), memory = in_own_process(ours, folder, files, path="AVX2")
    (other, size), _ = in_own_process(forward, folder, files[:32], path="AVX2")
    return [title, f"{1000 * each:.0f}", f"{1000 * other:.0f} ({size})", f"{each / other:.2f}", f"{memory:,.0f}"]


def main():
    ours = "`index`, ms an image"
    header = ["zennit-crp (batch)", "speed-up", "relevance differs by", "peak MB", "zennit-crp's"]
    rows = [beside_zennit(title, path) for path in PATHS for title in LAYERS]
    print(markdown(["instructions", f"{IMAGES} images", ours, *header], rows), end="\n\n")
    header = [f"{IMAGES} images, AVX2", ours, "plain forward pass (batch)", "ratio", "peak MB"]
    print(markdown(header, map(beside_forward, ("ConvNeXt-T", "ViT-S"))))


if __name__ == "__main__":
    main()
