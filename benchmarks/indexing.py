"""`index` from JPEG files, beside zennit-crp's relevance pass or a plain forward pass on the same images."""

import argparse
import tempfile
import time
from pathlib import Path

import torch
from common import DATA, MODELS, in_own_process, markdown, model_for, plain_model, seconds
from PIL import Image

import ratherthan
from ratherthan.data.batches import chunks

FOLDER = DATA / "clothing" / "test"
LAYERS = {"VGG16": "features.28", "ResNet-50": "layer4"}
BATCH = 32


def files_of(count):
    files = sorted(file for file in FOLDER.glob("*/*.jpg") if "shirt" in file.parent.name)
    files += sorted(file for file in (DATA / "clothing" / "train").glob("*/*.jpg") if "shirt" in file.parent.name)
    return files[:: max(1, len(files) // count)][:count]


def ours(folder, files):
    """All of `index`: opening the model, copying it, decoding, writing rows, and fitting parts and groups."""
    index = ratherthan.index
    with tempfile.TemporaryDirectory() as scratch:
        start = time.perf_counter()
        images = [(file, file.parent.name) for file in files]
        gallery = index(folder, images, out=Path(scratch), names=False, batch_size=BATCH, device="cpu")
        elapsed, table = time.perf_counter() - start, gallery.store.table
        return elapsed, table.relevance(table.indices).numpy(), table.predictions.tolist()


def decoder(model):
    import timm

    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return lambda files: torch.stack([transform(Image.open(file).convert("RGB")) for file in files])


def theirs(folder, layer, files, targets, sizes):
    """Decoding and relevance alone, at the fastest of those batch sizes. It is given the classes to explain."""
    from peer import Peer, in_torchvision_layout

    model = plain_model(folder)
    peer, decode = Peer(in_torchvision_layout(model), layer), decoder(model)
    rates = {
        size: seconds(lambda n=size: peer.relevance(decode(files[:n]), 0), 2) / size for size in sizes[1:] and sizes
    }
    size, start = min(sizes, key=lambda size: rates.get(size, 0)), time.perf_counter()
    parts = [
        peer.relevance(decode(batch), classes)
        for batch, classes in zip(chunks(files, size), chunks(targets, size), strict=True)
    ]
    return time.perf_counter() - start, torch.cat(parts).detach().numpy(), size


@torch.no_grad()
def forward(folder, files):
    """The unmodified model on images that are decoded already, at the fastest batch size."""
    model = plain_model(folder)
    images = decoder(model)(files)
    size = min((1, 4, 8, 32), key=lambda size: seconds(lambda: model(images[:size]), 2) / size)
    return seconds(lambda: [model(batch) for batch in images.split(size)], 1, warm=False), size


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=240)
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    files, against_peer, against_forward = files_of(options.images), [], []

    def each(total):
        return f"{1000 * total / len(files):.1f}"

    for title in (title for title in ("VGG16", "ResNet-50", "ConvNeXt-T", "ViT-S") if options.only in title):
        folder = model_for(MODELS[title], "shirts")
        (elapsed, relevance, predictions), memory = in_own_process(ours, folder, files)
        if title in LAYERS:
            (other, expected, size), _ = in_own_process(theirs, folder, LAYERS[title], files, predictions, (1, 2, 4, 8))
            _, peak = in_own_process(theirs, folder, LAYERS[title], files[:BATCH], predictions[:BATCH], (BATCH,))
            error = torch.dist(*map(torch.tensor, (relevance, expected))) / torch.tensor(expected).norm()
            against_peer.append(
                [
                    title,
                    each(elapsed),
                    f"{each(other)} ({size})",
                    f"{other / elapsed:.1f}×",
                    f"{error:.0e}",
                    f"{memory:,.0f}",
                    f"{peak:,.0f}",
                ]
            )
        else:
            (other, size), _ = in_own_process(forward, folder, files)
            against_forward.append(
                [title, each(elapsed), f"{each(other)} ({size})", f"{elapsed / other:.2f}", f"{memory:,.0f}"]
            )
    first = [f"{len(files)} images", "`index`, ms an image"]
    peer_header = ["zennit-crp (batch)", "speed-up", "relevance differs by", "peak MB", f"zennit-crp's, batch {BATCH}"]
    print(markdown([*first, *peer_header], against_peer), end="\n\n")
    print(markdown([*first, "plain forward pass (batch)", "ratio", "peak MB"], against_forward))


if __name__ == "__main__":
    main()
