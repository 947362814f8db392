"""Names against the drawn set's part masks: python benchmarks/naming_drawn.py"""

from collections import defaultdict

import numpy as np
from common import WORK, markdown
from PIL import Image
from scipy import ndimage

import ratherthan
from ratherthan.concepts.naming.vocabulary import built_in_terms
from ratherthan.drawn import PARTS, write_drawn_set

FOLDER = WORK / "vgg16-drawn"
# The peak is on a part if, after a Gaussian blur, it lies within half a cell of VGG16's 14 × 14 grid of the mask.
SIGMA, TOLERANCE = 4, 8
WORDS = {
    "spout": {"spout"},
    "handle": {"handle", "wooden handle"},
    "lid": {"lid", "knob"},
    "neck": {"narrow neck", "long neck", "flared lip", "rim", "wide opening"},
}


def drawn_gallery():
    """As `demo` makes it."""
    if not (FOLDER / "gallery" / "concepts.json").exists():
        write_drawn_set(FOLDER, train=30, test=40)
        ratherthan.finetune("vgg16", FOLDER / "images" / "train", out=FOLDER / "model", overwrite=True)
        ratherthan.index(FOLDER / "model", FOLDER / "images" / "test", out=FOLDER / "gallery", names=False)
    return ratherthan.load(FOLDER / "gallery")


def distances(gallery, index, masks):
    """For each part that the image shows, every pixel's distance from it."""
    label, name = gallery.store.table.paths([index])[0].removesuffix(".png").split("/")[-2:]
    files = {part: masks / label / f"{name}_{part}.png" for part in PARTS}
    found = {p: gallery.store.preprocessing.pixels(Image.open(f))[0] > 127 for p, f in files.items() if f.exists()}
    return {part: ndimage.distance_transform_edt(~mask.numpy()) for part, mask in found.items() if mask.any()}


def parts_at(heatmap, away, sigma, tolerance):
    peak = np.unravel_index(ndimage.gaussian_filter(heatmap.numpy(), sigma).argmax(), heatmap.shape)
    return {part for part, distance in away.items() if distance[peak] <= tolerance}


def peaks(gallery, explanations, masks, wanted):
    """For each wanted reason, its concept and the parts under its heatmap's peak: loosely, smoothed and raw."""
    known = {}
    for index, why in explanations.items():
        for on, image, reasons in (("query", index, why.contains), ("near_miss", why.near_miss.index, why.lacks)):
            concepts = [reason.concept for reason in reasons if wanted(reason.concept)]
            if new := [concept.id for concept in concepts if (image, concept.id) not in known]:
                away = distances(gallery, image, masks)
                for id, heatmap in zip(new, why.heatmaps(on, new), strict=True):
                    rules = ((SIGMA, TOLERANCE), (SIGMA, 0), (0, 0))
                    known[image, id] = [parts_at(heatmap, away, *rule) for rule in rules]
            yield from ((concept, known[image, concept.id]) for concept in concepts)


def parts_named(concept):
    """The masks that a concept's name speaks of. "handle and spout" speaks of two."""
    words = concept.name.text.split(" and ") if concept.name else []
    patterns = {"pattern" for word in words if word in built_in_terms() and built_in_terms()[word].kind == "patterns"}
    return {part for part, names in WORDS.items() if names & set(words)} | patterns


def main():
    gallery = drawn_gallery()
    gallery.concepts.name_automatically()
    indices = gallery.store.table.indices.tolist()
    explanations = dict(zip(indices, gallery.explain_many(indices), strict=True))
    hits = defaultdict(list)
    for concept, found in peaks(gallery, explanations, FOLDER / "masks" / "test", parts_named):
        on_it = [bool(parts & parts_named(concept)) for parts in found]
        hits[f"{concept.id}: {concept.title}"].append(on_it)
        hits["**all, patterns too**"].append(on_it)
        if parts_named(concept) != {"pattern"}:
            hits["**all parts**"].append(on_it)
    rows = [
        [name, len(found), *(f"{share:.0%}" for share in np.mean(found, 0))]
        for name, found in sorted(hits.items(), key=lambda item: (item[0].startswith("*"), item[0]))
    ]
    print(markdown(["Concept", "Mentions", f"Peak within {TOLERANCE} px", "Inside", "Inside, unblurred"], rows))
    others = {
        r.concept.title for why in explanations.values() for r in why.contrast.reasons if not parts_named(r.concept)
    }
    print(f"\nMentioned, with no mask to check: {', '.join(sorted(others)) or 'none'}.")
    teapots = [why.sentence for why in explanations.values() if why.fact == "teapot"]
    with_part = sum("spout" in sentence or "handle" in sentence for sentence in teapots)
    print(f"Spout or handle is in {with_part} of {len(teapots)} teapot sentences.")


if __name__ == "__main__":
    main()
