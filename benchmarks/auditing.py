"""How well `audit` finds bad labels."""

import io

import numpy as np
from common import images_of, markdown, model_for
from PIL import Image

import ratherthan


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


if __name__ == "__main__":
    print(labels())
