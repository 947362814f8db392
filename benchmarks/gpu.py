"""`index` on a GPU beside zennit-crp, from decoded images and from files. Random weights serve for timing."""

import argparse
import tempfile
from pathlib import Path

import timm
import torch
from common import markdown, seconds
from peer import Peer, in_torchvision_layout

import ratherthan
from ratherthan.drawn import draw
from ratherthan.graph.devices import full_precision, pick_device
from ratherthan.models.classifier import save_classifier
from ratherthan.models.loading import load_classifier

CLASSES = ["teapot", "vase"]


def measure(name, layer, scratch, count, device):
    model = timm.create_model(name, num_classes=2).eval()
    classifier = load_classifier(model, {"classes": CLASSES})
    save_classifier(classifier, scratch / name)
    files = [(scratch / f"{number % 64}.jpg", CLASSES[number % 2]) for number in range(count)]
    pixels = {file: classifier.preprocessing.pixels(file) for file, _ in files[:64]}
    decoded = [(pixels[file], label) for file, label in files]

    def rate(images):
        return count / seconds(lambda: ratherthan.index(scratch / name, images, names=False, device=device), 1)

    peer = Peer(in_torchvision_layout(model).to(device), layer)
    batch = classifier.preprocessing.inputs([*pixels.values()], device).contiguous()
    with full_precision(device):
        sizes = [size for size in (1, 8, 32, 64) if size <= len(batch)]
        theirs = max(size / seconds(lambda size=size: peer.relevance(batch[:size], 0).cpu()) for size in sizes)
    ours = rate(decoded)
    return [name, f"{ours:.0f}", f"{rate(files):.0f}", f"{theirs:.0f}", f"{ours / theirs:.1f}×"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--images", type=int, default=8192)
    options = parser.parse_args()
    device = pick_device(options.device)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(min(64, options.images)):
            draw(CLASSES[number % 2], number).image.save(Path(scratch, f"{number}.jpg"))
        cases = (("vgg16", "features.28"), ("resnet50", "layer4"))
        rows = [measure(name, layer, Path(scratch), options.images, device) for name, layer in cases]
    print(markdown(["images a second", "from decoded images", "from files", "zennit-crp", "speed-up"], rows))


if __name__ == "__main__":
    main()
