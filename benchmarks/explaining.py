"""Eight heatmaps beside zennit-crp, a warm `explain` beside a forward pass, and the command line from a cold start."""

import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

import timm
import torch
from common import DATA, MODELS, PATHS, gallery_for, in_own_process, markdown, plain_model, seconds
from peer import Peer, in_torchvision_layout

import ratherthan
from ratherthan.models.libraries import own_preprocessing

QUERIES = sorted(DATA.glob("clothing/train/*shirt/*.jpg"))[::20]


def heatmaps(title):
    model = timm.create_model(MODELS[title], pretrained=True).eval()
    preprocessing, net = own_preprocessing(model), ratherthan.ConceptModel(model, device="cpu")
    (image,) = preprocessing.inputs([preprocessing.pixels(DATA / "teapot_vase_wild/teapot/teapot_00.jpg")]).contiguous()
    concepts = [[channel] for channel in net.relevance(image, 849)[0].topk(8).indices.tolist()]
    peer = Peer(in_torchvision_layout(model), net.layer)
    ours = seconds(lambda: net.heatmaps(image, 849, concepts), 5)
    expected = peer.heatmaps(image, 849, concepts)
    together = seconds(lambda: peer.heatmaps(image, 849, concepts), 1, warm=False)
    theirs = min(together, seconds(lambda: [peer.heatmaps(image, 849, [concept]) for concept in concepts], 1))
    error = ((net.heatmaps(image, 849, concepts) - expected).norm(dim=(1, 2)) / expected.norm(dim=(1, 2))).max()
    difference = f"{error:.0e}" if title == "VGG16" else "other rules"
    return [title, f"{ours * 1000:.0f}", f"{theirs * 1000:.0f}", f"{theirs / ours:.1f}×", difference]


@torch.no_grad()
def warm(title):
    gallery = gallery_for(MODELS[title], "shirts")
    preprocessing, model = gallery.store.preprocessing, plain_model(gallery.path / "model")
    image = preprocessing.inputs([preprocessing.pixels(QUERIES[0])]).contiguous()
    gallery.explain_many([QUERIES[0], QUERIES[-1]])
    parts, groups = (
        statistics.median(
            seconds(partial(gallery.explain, file, concepts=kind), 1, warm=False) for file in QUERIES[::2]
        )
        for kind in ("parts", "groups")
    )
    plain = seconds(lambda: model(image), 9)
    return [title, f"{plain * 1000:.0f}", *(f"{took * 1000:.0f} ({took / plain:.1f})" for took in (parts, groups))]


def cold(*command):
    return f"{seconds(lambda: subprocess.run(command, check=True, capture_output=True), 3):.2f}"


def main():
    header = ["instructions", "eight heatmaps", "ms", "zennit-crp, ms", "speed-up", "largest difference"]
    rows = [
        [path, *in_own_process(heatmaps, title, path=path)[0]] for path in PATHS for title in ("VGG16", "ResNet-50")
    ]
    print(markdown(header, rows), end="\n\n")
    header = ["warm `explain`, AVX2", "plain forward pass, ms", "parts, ms (passes)", "groups, ms (passes)"]
    print(
        markdown(header, [in_own_process(warm, title, path="AVX2")[0] for title in ("VGG16", "ResNet-50", "ViT-S")]),
        end="\n\n",
    )
    program = Path(sys.executable).with_name("ratherthan")
    explain = [program, "explain", QUERIES[0], "--gallery", gallery_for("resnet50", "shirts").path]
    rows = [
        ["`python -c 'import torch'`", cold(sys.executable, "-c", "import torch")],
        ["`ratherthan explain`, ResNet-50", cold(*explain)],
        ["`ratherthan --help`", cold(program, "--help")],
    ]
    print(markdown(["cold start", "seconds"], rows))


if __name__ == "__main__":
    main()
