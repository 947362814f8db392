"""How long `audit` takes, how that grows with the gallery, and how well it finds bad labels.

python benchmarks/auditing.py [time] [growth] [labels]
"""

import io
import subprocess
import sys
import tempfile
from functools import cache

import numpy as np
from common import WORK, images_of, markdown, model_for, seconds
from PIL import Image

import ratherthan
from ratherthan.data.preprocessing import Preprocessing

SMALL = 96


def command_time():
    """The whole command, start-up included, on both splits of clothing."""
    folder = WORK / "resnet50-clothing" / "whole-gallery"
    gallery = ratherthan.index(model_for("resnet50", "clothing"), images_of("clothing"), out=folder, names=False)
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "ratherthan", "audit", "--gallery", folder, "--out", out, "--overwrite"]
        taken = seconds(lambda: subprocess.run(command, check=True, capture_output=True), warm=False)
    return markdown(["Gallery", "Images", "Seconds"], [["clothing, ResNet-50, 224 px", len(gallery), f"{taken:.1f}"]])


@cache
def small_model():
    folder = WORK / "auditing" / "model"
    if not folder.exists():
        ratherthan.finetune("resnet18", images_of("clothing"), out=folder, size=SMALL)
    return folder


def growth():
    """The larger gallery holds ten differently turned copies of each image."""
    square = Preprocessing((SMALL, SMALL), SMALL)
    pairs = [(square.picture(square.pixels(sample.image)), sample.label) for sample in images_of("clothing")]
    rows = []
    for times in (1, 10):
        copies = [(image.rotate(2 * turn), label) for turn in range(times) for image, label in pairs]
        gallery = ratherthan.index(small_model(), copies, out=WORK / "auditing" / f"times-{times}", names=False)
        with tempfile.TemporaryDirectory() as out:
            taken = seconds(lambda g=gallery.path, out=out: ratherthan.audit(g, out=out, overwrite=True), warm=False)
        rows.append([len(gallery), f"{taken:.1f}", f"{1000 * taken / len(gallery):.1f}"])
    return markdown([f"Images (ResNet-18, {SMALL} px)", "Seconds", "ms an image"], rows)


def _recompressed(path):
    image = Image.open(path).convert("RGB")
    image.resize((image.width * 2 // 3, image.height * 2 // 3)).save(file := io.BytesIO(), "JPEG", quality=60)
    return Image.open(file)


def labels():
    """Of the shirts' test images, 20 get the wrong label, and 20 others a smaller copy under the wrong label."""
    images, other = images_of("shirts"), {"shirt": "t-shirt", "t-shirt": "shirt"}
    pairs = [(images[i].image, images[i].label) for i in images.splits["test"]]
    flipped, copied = np.random.default_rng(0).permutation(len(pairs))[:40].reshape(2, 20).tolist()
    copies = {(index, len(pairs) + number) for number, index in enumerate(copied)}
    pairs += [(_recompressed(pairs[i][0]), other[pairs[i][1]]) for i in copied]
    pairs = [(image, other[label] if i in flipped else label) for i, (image, label) in enumerate(pairs)]
    found = ratherthan.audit(ratherthan.index(model_for("resnet50", "shirts"), pairs, names=False), top=0, sample=1)
    suspects = {suspect.picture.index for suspect in found.mislabelled} - {copy for _, copy in copies}
    twins = {tuple(picture.index for picture in duplicate.images) for duplicate in found.duplicates}
    rows = [
        [name, len(planted), len(listed & planted), len(listed - planted)]
        for name, listed, planted in (("wrong labels", suspects, set(flipped)), ("duplicates", twins, copies))
    ]
    return markdown(["Fault", "Planted", "Found", "Others listed"], rows)


def main():
    parts = {"time": command_time, "growth": growth, "labels": labels}
    print("\n\n".join(parts[name]() for name in sys.argv[1:] or parts))


if __name__ == "__main__":
    main()
