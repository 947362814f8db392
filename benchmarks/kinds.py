"""Multi-label and zero-shot models, tables and DICOM: whether photos flip, and how long they take.

python benchmarks/kinds.py [flips] [times]
"""

import shutil
import subprocess
import sys
from functools import partial
from itertools import product

import numpy as np
import pydicom
import torch
from common import DATA, WORK, Crops, images_of, in_parallel, markdown, plain_model, seconds, small_model
from transformers import AutoModel, AutoTokenizer

import ratherthan

DISEASES, SIGLIP, FOLDER = ["miner", "rust", "phoma", "cercospora"], "google/siglip-base-patch16-224", WORK / "kinds"


def multi_label():
    """For each explanation: it, and the unmodified model's margin of an input."""
    table, model = DATA / "coffee" / "dataset.csv", FOLDER / "model"
    ratherthan.finetune("resnet50", table, labels=DISEASES, out=model, overwrite=True)
    gallery, plain = (
        ratherthan.index(model, table, labels=DISEASES, out=FOLDER / "leaves", overwrite=True),
        plain_model(model),
    )
    for output, label in enumerate(gallery.classes):
        rows = gallery.of_label(label).to_frame()
        for index in rows[rows.prediction == label].sample(5, random_state=0)["index"]:
            yield gallery.explain(int(index), label=label), lambda inputs, output=output: plain(inputs)[0, output]


def zero_shot():
    images = images_of("cats")
    gallery = ratherthan.index(SIGLIP, images.subset(images.splits["test"][::2]), out=FOLDER / "cats", names=False)
    prompts = [f"a photo of a {name}" for name in gallery.classes]
    plain = AutoModel.from_pretrained(SIGLIP).eval()
    tokens = AutoTokenizer.from_pretrained(SIGLIP)(prompts, padding="max_length", return_tensors="pt")
    for why in gallery.explain_many(range(0, len(gallery), len(gallery) // 12)[:12]):
        sign = 1 - 2 * gallery.classes.index(why.fact)
        yield why, lambda inputs, sign=sign: -sign * plain(pixel_values=inputs, **tokens).logits_per_image.diff()


def flips(case):
    areas, lengths, errors, count = [], [], [], 0
    for count, (why, margin) in enumerate(case(), 1):  # noqa: B007
        if why.proof == "photo":
            with torch.no_grad():
                before, after = (float(margin(why.counterfactual(ids)[None])) for ids in ([], None))
            errors += [abs(before - why.margin), abs(after - why.margin_after_swap)]
            areas += [why.edited_area] * (after < 0)
            lengths.append(len(why.contains) + len(why.lacks))
    name = {multi_label: "multi-label ResNet-50, coffee leaves", zero_shot: "zero-shot SigLIP, cats"}[case]
    return [
        name,
        f"{len(areas)} of {count}",
        f"{np.median(lengths):g}",
        f"{np.median(areas):.0%}",
        f"{max(errors):.0e}",
    ]


def written(kind, count):
    """The arguments of `index` for so many images of that kind."""
    shutil.rmtree(folder := FOLDER / f"{kind}-{count}", ignore_errors=True)
    (folder / "photos").mkdir(parents=True)
    rows = ["id,label,shirt,t-shirt"]
    crops = Crops(480 * count, 256)
    for id in range(count):
        # A stride that reaches both classes at once.
        image, label = crops[131 * id]
        rows.append(f"{id},{label},{id % 2},{int(id % 3 == 0)}")
        if kind == "DICOM":
            (scan := pydicom.Dataset()).set_pixel_data(16 * np.array(image.convert("L"), np.uint16), "MONOCHROME2", 12)
            scan.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
            scan.save_as(folder / "photos" / f"{id}.dcm", enforce_file_format=True)
        else:
            image.save(folder / "photos" / f"{id}.jpg")
    (table := folder / "table.csv").write_text("\n".join(rows))
    labels = ["shirt", "t-shirt"] if kind == "multi-label" else ["label"]
    model = SIGLIP if kind == "zero-shot" else small_model()
    if kind == "multi-label":
        ratherthan.finetune("resnet18", table, labels=labels, size=64, out=(model := folder / "model"))
    return model, table, labels


def times(case):
    """Of `index`, `explain` and `audit`, in Python and as a command."""
    kind, count = case
    model, table, labels = written(kind, count)
    ours, theirs, query = (table.with_name(name) for name in ("python", "command", "photos"))
    query = min(query.iterdir())
    label = {"label": "shirt"} if kind == "multi-label" else {}
    about = ["--gallery", theirs, *(["--label", "shirt"] if label else [])]
    works = (
        (
            lambda: ratherthan.index(model, table, labels=labels, names=False, out=ours),
            ["index", table, "--model", model, "--labels", *labels, "--no-names", "--out", theirs],
        ),
        (lambda: ratherthan.load(ours).explain(query, **label), ["explain", query, *about]),
        (
            lambda: ratherthan.audit(ours, sample=8, out=table.with_name("audit"), **label),
            ["audit", *about, "--sample", "8", "--out", table.with_name("report")],
        ),
    )
    program, row = ["env", "OMP_NUM_THREADS=1", sys.executable, "-m", "ratherthan"], [kind, f"{count:,}"]
    for call, words in works:
        command = partial(subprocess.run, [*program, *words], check=True, capture_output=True)
        row.append(", ".join(f"{seconds(one, 1, warm=False):.1f}" for one in (call, command)))
    return row


def main():
    sizes = [*product(["zero-shot"], (120, 12)), *product(("table", "multi-label", "DICOM"), (120, 1200))]
    tables = {
        "flips": (flips, (multi_label, zero_shot), ["model", "photos flipped", "edits", "area", "margins differ by"]),
        "times": (times, sizes, ["seconds in Python, and as a command", "images", "`index`", "`explain`", "`audit`"]),
    }
    asked = map(tables.get, sys.argv[1:] or tables)
    print("\n\n".join(markdown(header, in_parallel(row, cases)) for row, cases, header in asked))


if __name__ == "__main__":
    main()
