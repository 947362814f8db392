"""Parts and their edits, judged by the model as timm itself loads it."""

import math
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from statistics import fmean, median

import edit_rivals
import numpy as np
import timm
import torch
from common import DATA, MODELS, WORK, gallery_for, markdown, plain_model
from edit_truth import defect_of, keypoints_in
from PIL import Image

import ratherthan
from ratherthan.concepts.parts.control import control
from ratherthan.data.alterations import alter, parse_alteration
from ratherthan.data.outlines import outlined

TUNED_ON = ("blackbirds", "woodpeckers", "orioles", "cats", "tiles", "teapots")
HELD_OUT = ("albatrosses", "auklets", "warblers", "coffee", "shirts", "wolves")
MAIN_MODELS = ("ResNet-50", "VGG16", "ViT-S")
OTHERS = {
    "twelve birds, ResNet-50": [("ResNet-50", "birds")],
    "1,000 classes, ResNet-50": [("ResNet-50", None)],
    "auklets, coffee and shirts, ConvNeXt-T": [("ConvNeXt-T", data) for data in ("auklets", "coffee", "shirts")],
}
QUERIES, WITH_RIVALS = 16, 4
RIVALS = ("random regions", "best squares", "cell swaps, same area", "cell swaps")


def open_case(name, data):
    if data is not None:
        gallery = gallery_for(MODELS[name], data)
        return gallery, plain_model(gallery.path / "model")
    gallery = ratherthan.index(MODELS[name], DATA / "teapot_vase" / "test", out=WORK / "imagenet-parts", names=False)
    return gallery, timm.create_model(MODELS[name], pretrained=True).eval()


def queries(store, count):
    """Correctly classified images, from each class in turn."""
    drawn = [
        np.random.default_rng(1).permutation(store.table.correct(label)) for label in np.unique(store.table.labels)
    ]
    return [int(some[turn]) for turn in range(count) for some in drawn if turn < len(some)][
        : max(count, 2 * len(drawn))
    ]


def altered(preprocessing, inputs, index):
    """Turned by 10°, mirrored, and with noise of σ = 0.05."""
    unit = preprocessing.unit(inputs)
    copies = [alter(parse_alteration(text), unit, seed=0, key=str(index)) for text in ("rotate:10", "noise:0.05")]
    return preprocessing.normalise(torch.stack([*copies, unit.flip(-1)]))


@torch.no_grad()
def judge(gallery, model, index, *, rivals):
    why, store, random = gallery.explain(index), gallery.store, np.random.default_rng(index)
    found = {"why": why, "verified": why.contrast.status == "verified", "flips": False}
    if why.proof != "photo":
        return found | dict.fromkeys(RIVALS[:3] if rivals else (), False)
    decision, edits, scene = why.pair.decision, why.edits(), store.parts.scene(why.pair.query)

    def says(inputs, label=decision.foil):
        return (model(inputs.view(-1, *scene.inputs.shape)).argmax(1) == label).tolist()

    photo = why.counterfactual()
    kept = says(altered(store.preprocessing, scene.inputs, index), decision.fact)
    flips, elsewhere = says(torch.stack([photo, control(scene, edits, random)]))
    changed = (photo != scene.inputs).any(0).numpy()
    found |= {"flips": flips, "verified": flips, "control": elsewhere, "length": len(edits), "area": changed.mean()}
    found["holds"] = np.array(says(altered(store.preprocessing, photo, index)))[kept].tolist()
    pastes = [(r.region.source.index, edit) for r, edit in zip(why.contrast.reasons, edits, strict=True) if edit.source]
    if keypoints_in(store, index, changed) is not None:
        found["from keypoints"] = [
            bool(names & keypoints_in(store, index, edit.mask))
            for source, edit in pastes
            if (names := keypoints_in(store, source, edit.source_mask))
        ]
        found["keypoints"] = [
            bool(keypoints_in(store, source, edit.source_mask) & keypoints_in(store, index, edit.mask))
            for source, edit in pastes
        ]
    if (defect := defect_of(store, index)) is not None:
        found["own defect"] = bool((defect & changed).any())
        found["defect"] = found["own defect"] or any(
            (defect_of(store, i) & edit.source_mask).any() for i, edit in pastes
        )
    if rivals:
        donor = store.parts.scene(why.pair.donor).inputs
        swapped, swaps = edit_rivals.cell_swaps(store, scene.inputs, donor, decision)
        photos = [
            edit_rivals.random_regions(scene.inputs, donor, edits, random),
            edit_rivals.best_squares(store, scene.inputs, donor, edits, decision),
            edit_rivals.cell_swaps(store, scene.inputs, donor, decision, max(1, round(49 * found["area"])))[0],
            swapped,
        ]
        found |= dict(zip(RIVALS, says(torch.stack(photos)), strict=True)) | {"swaps": swaps}
    return found


def measure(case):
    torch.set_num_threads(1)
    gallery, model = open_case(*case)
    with_rivals = WITH_RIVALS if case[0] in MAIN_MODELS and case[1] in (*TUNED_ON, *HELD_OUT) else 0
    indices = queries(gallery.store, QUERIES)
    rows = [judge(gallery, model, index, rivals=place < with_rivals) for place, index in enumerate(indices)]
    contact_sheet([row.pop("why") for row in rows]).save(WORK / f"edits-{case[0]}-{case[1]}.jpg")
    print(*line(case, [rows]), file=sys.stderr, flush=True)
    return rows


def contact_sheet(explanations, side=168):
    """Each photo beside its edited one, to be looked at."""
    sheet = Image.new("RGB", (8 * side, side * math.ceil(len(explanations) / 4)))
    for place, why in enumerate(explanations):
        ids = None if why.proof == "photo" else []
        edited = why.edited_picture(ids).resize((2 * side, 2 * side))
        for edit in why.edits(ids):
            edited = outlined(edited, edit.mask, "deepskyblue" if edit.source else "orange")
        for column, picture in enumerate((why.edited_picture([]), edited)):
            sheet.paste(picture.resize((side, side)), ((place % 4 * 2 + column) * side, place // 4 * side))
    return sheet


def values(rows, key):
    return [one for row in rows if key in row for one in (row[key] if isinstance(row[key], list) else [row[key]])]


def share(rows, key):
    return f"{fmean(found):.0%}" if (found := values(rows, key)) else "–"


def counted(rows, key):
    return f"{share(rows, key)} of {len(values(rows, key))}"


def line(name, cases):
    rows = [row for case in cases for row in case]
    worst = min(fmean(values(case, "flips")) for case in cases)
    length, area = (median(values(rows, key) or [0]) for key in ("length", "area"))
    flips = [f"{fmean(values(rows, 'flips')):.1%}", f"{worst:.0%}", f"{fmean(values(rows, 'verified')):.1%}"]
    return [name, len(rows), *flips, f"{length:g}", f"{area:.0%}", share(rows, "control"), share(rows, "holds")]


def tables(results):
    def cases(domains, models=MAIN_MODELS):
        return [results[model, data] for data in domains for model in models]

    def rows(domains):
        return [row for case in cases(domains) for row in case]

    lines = [line("**not tuned on**", cases(HELD_OUT))]
    lines += [line(data, cases([data])) for data in HELD_OUT]
    lines += [line(f"those six, {model}", cases(HELD_OUT, [model])) for model in MAIN_MODELS]
    lines += [line(name, [results[case] for case in some]) for name, some in OTHERS.items()]
    lines += [line("**tuned on**", cases(TUNED_ON)), *(line(data, cases([data])) for data in TUNED_ON)]
    header = ["", "queries", "photo flips", "worst model", "verified", "length", "area", "control", "holds"]
    rivals = [
        [name, share(some, "flips"), *(share(some, rival) for rival in RIVALS), f"{median(values(some, 'swaps')):g}"]
        for name, domains in (("not tuned on", HELD_OUT), ("tuned on", TUNED_ON))
        for some in [[row for row in rows(domains) if RIVALS[0] in row]]
    ]
    held_out, tuned = rows(HELD_OUT), rows(TUNED_ON)
    truths = [
        ["albatrosses and auklets: pastes from a keypoint that land on it", counted(held_out, "from keypoints")],
        ["the same, with pastes from no keypoint as misses", counted(held_out, "keypoints")],
        ["blackbirds (tuned on): pastes from a keypoint that land on it", counted(tuned, "from keypoints")],
        ["tiles (tuned on): an edit changes the tile's defect, or pastes its source's", counted(tuned, "defect")],
        ["tiles: an edit changes the tile's own defect", counted(tuned, "own defect")],
    ]
    return [
        markdown(header, lines),
        markdown(["photo flips", "parts", *RIVALS, "swaps"], rivals),
        markdown(["against the data sets' own marks", "share"], truths),
    ]


def main():
    cases = [(model, data) for model in MAIN_MODELS for data in (*HELD_OUT, *TUNED_ON)]
    cases += [case for some in OTHERS.values() for case in some]
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        print(*tables(dict(zip(cases, pool.map(measure, cases), strict=True))), sep="\n\n")


if __name__ == "__main__":
    main()
