"""Do models of teapot_vase rely on its grey museum backdrop, and what does suppressing it do in the wild?"""

import numpy as np
from common import gallery_for, images_of, markdown
from PIL import Image
from scipy import ndimage
from shortcuts import accuracy, suppressed

import ratherthan

MODELS = ("vgg16", "resnet18", "resnet50")
HEADER = ["Model", "On grey", "On white", "On clothes", "Rank", "Share", "Test split", "Wild teapots", "Wild vases"]


def on_backdrop(picture, scene):
    """The backdrop is what is smooth, grey and joined to the picture's sides."""
    pixels = np.array(picture, float)
    edges = ndimage.gaussian_gradient_magnitude(pixels, 1, axes=(0, 1)).max(2)
    regions, _ = ndimage.label(ndimage.binary_erosion((edges < 2) & (np.ptp(pixels, 2) < 30), border_value=1))
    backdrop = np.isin(regions, regions[:, [0, -1]]) & (regions > 0)
    return Image.composite(scene, picture, Image.fromarray(ndimage.binary_dilation(backdrop, iterations=2)))


def right(model, pairs):
    return round(accuracy(model, pairs) * len(pairs) / 100)


def row(name):
    """The backdrop's concepts are those that the audit flags as background and finds typical of vases."""
    gallery, images = gallery_for(name, "teapot_vase"), images_of("teapot_vase")
    old, preprocessing = gallery.store.classifier, gallery.store.preprocessing
    vases = [images[i].image for i in images.splits["test"] if images[i].label == "vase"]
    vases = [preprocessing.picture(preprocessing.pixels(image)) for image in vases]
    plain = [[Image.new("RGB", vases[0].size, colour)] * len(vases) for colour in ("dimgrey", "white")]
    clothes = [preprocessing.picture(preprocessing.pixels(one.image)) for one in [*images_of("clothing")][::12]]
    counts = [right(old, [(one, "vase") for one in map(on_backdrop, vases, scenes)]) for scenes in (*plain, clothes)]
    cells = [name, *(f"{count} of {len(vases)}" for count in counts)]
    listed = ratherthan.audit(gallery, sample=2).pairs[0].concepts
    picked = [one for one in listed if "background" in one.flags and one.typical_of == "vase"]
    if not picked:
        return [*cells, "not flagged", *["–"] * 4]
    new, outcome = suppressed(gallery, images, [one.concept.id for one in picked])
    wild = [[(s.image, s.label) for s in images_of("teapot_vase_wild") if s.label == label] for label in old.classes]
    return [
        *cells,
        ", ".join(str(listed.index(one) + 1) for one in picked),
        f"{sum(one.share for one in picked):.0%}",
        f"{outcome.before.accuracy:.1%} → {outcome.after.accuracy:.1%}",
        *(f"{right(old, pairs)} → {right(new, pairs)} of {len(pairs)}" for pairs in wild),
    ]


if __name__ == "__main__":
    print(markdown(HEADER, [*map(row, MODELS)]))
