"""Automatic names on real photos, against two other ways of naming: python benchmarks/naming.py [MODEL-DATA ...]

naming_judgements.csv is model-labelled. For each concept it lists the terms that fit at least half of its six
crops, and was written from contact sheets before any of them had a name. It knows a concept by a hash of its
channels. naming_groups.json holds those groups, since rounding on another machine would fit others.
`--time` times the naming of a gallery from a cold cache instead.
"""

import csv
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import torch
from common import gallery_for, markdown, seconds

from ratherthan.concepts.examples import crop, find_examples, presence_maps
from ratherthan.concepts.names import DEFAULT_MODEL
from ratherthan.concepts.naming import namer as naming
from ratherthan.concepts.naming.embeddings import look_at, usual_sight
from ratherthan.concepts.naming.encoder import Encoder
from ratherthan.concepts.naming.scoring import if_confident

# The naming was fitted on the other galleries. These have other photos, and were judged after it was fixed.
HELD_OUT = "_swapped"
EXPLAINED = 40
COLUMNS = {
    "Shown names right": ("shown right", "shown"),
    "Explaining concepts named": ("used named", "used"),
    "Their mentions named": ("mentions named", "mentions"),
    "Cosine, same concepts": ("cosine shown", "shown"),
    "Soft-WPMI, same concepts": ("wpmi shown", "shown"),
    "Ours, none withheld": ("ours", "judged"),
    "Cosine, all": ("cosine", "judged"),
    "Soft-WPMI, all": ("wpmi", "judged"),
}


def read_judgements():
    judgements = {}
    with Path(__file__).with_name("naming_judgements.csv").open() as file:
        for row in csv.DictReader(file):
            judgements.setdefault(f"{row['model']}-{row['data']}", {})[row["channels"]] = row["right_names"].split(";")
    return judgements


def judged_gallery(name):
    gallery = gallery_for(*name.split("-"))
    judged, fitted = (
        json.loads(Path(__file__).with_name("naming_groups.json").read_text())[name],
        gallery.store.groups,
    )
    weights = tuple(abs(weight) * int(f"{sign}1") for weight, sign in zip(fitted.weights, judged["signs"], strict=True))
    gallery.store.groups = replace(fitted, channels=tuple(map(tuple, judged["channels"])), weights=weights)
    return gallery


def key(channels):
    return hashlib.sha256(" ".join(map(str, channels)).encode()).hexdigest()[:10]


def soft_wpmi(cosines, activations, top=10):
    """CLIP-Dissect's score `(concepts, terms)` from `cosines (probes, terms)` and `activations (probes, concepts)`.

    It has that method's a = 10 and λ = 1. It takes the top 10 probes, not 100, as there are under 200.
    """
    chances = (10 * cosines).softmax(1)[activations.topk(top, dim=0).indices.T]
    inclusion = (0.998 - 0.028 * torch.arange(top) / top)[:, None]
    given_concept = (1 + inclusion * (chances - 1) + 1e-7).log().sum(1)
    return given_concept - given_concept.logsumexp(0)


def baselines(gallery, encoder, groups):
    """Each concept's name by plain cosine and by soft-WPMI. The probes are all the concepts' crops."""
    store, terms = gallery.store, naming.candidate_terms(gallery.store)
    texts, found = encoder.texts([term.phrase for term in terms]), find_examples(gallery.store, groups)
    cosines = [encoder.images([crop(store, example) for example in examples]) @ texts.T for examples in found]
    activations = []
    for example in (example for examples in found for example in examples):
        maps = presence_maps(gallery.store, [example.index], groups)
        left, top, right, bottom = example.box
        enlarged = torch.nn.functional.interpolate(maps, store.preprocessing.size)
        activations.append(enlarged[0, :, top:bottom, left:right].mean((1, 2)))
    plain = torch.stack([one.mean(0) for one in cosines])
    scores = {"cosine": plain, "wpmi": soft_wpmi(torch.cat(cosines), torch.stack(activations))}
    return {method: [terms[best].text for best in score.argmax(1)] for method, score in scores.items()}


def sights_and_namer(gallery, encoder):
    sights = look_at(gallery.store, encoder, gallery.store.channels())
    return sights, naming.Namer(gallery.store, encoder, [*sights.values()], usual_sight([*sights.values()]))


def is_right(name, right):
    """A name of two parts is right only if both are."""
    return name in right or set(name.split(" and ")) <= set(right)


def count_mentions(gallery):
    """How often each concept's channels stand in the explanations of some of the gallery's images."""
    indices = gallery.store.table.indices.tolist()
    explanations = gallery.explain_each(indices[:: len(indices) // EXPLAINED])
    return Counter(reason.concept.channels for why in explanations for reason in why.contrast.reasons)


def measure(gallery, encoder, judgements):
    sights, namer = sights_and_namer(gallery, encoder)
    ours = [*map(namer.name, sights.values())]
    methods = {"ours": [name.text for name in ours], **baselines(gallery, encoder, [*sights])}
    shown = {channels for channels, name in zip(sights, ours, strict=True) if if_confident(name)}
    counts = Counter()
    for place, channels in enumerate(sights):
        if (right := judgements.get(key(channels))) is None:
            continue
        counts.update({"judged": 1, "shown": channels in shown})
        for method, names in methods.items():
            if is_right(names[place], right):
                counts.update({method: 1, "shown right" if method == "ours" else f"{method} shown": channels in shown})
        print(f"{names_line(methods, place)} ({ours[place].confidence}); judged: {right}", file=sys.stderr)
    for channels, times in count_mentions(gallery).items():
        named = channels in shown
        counts.update({"used": 1, "used named": named, "mentions": times, "mentions named": times * named})
    return counts


def names_line(methods, place):
    return ", ".join(f"{method}: {names[place]}" for method, names in reversed(methods.items()))


def share(part, whole):
    return f"{part}/{whole} ({part / whole:.0%})" if whole else "-"


def naming_times():
    """The whole command, imports included, on a copy of VGG16's teapots and vases."""
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(gallery_for("vgg16", "teapot_vase").path, Path(folder) / "gallery")
        command = [sys.executable, "-m", "ratherthan", "concepts", "name", "--auto", "--gallery", copy]
        hub = os.environ.get("HF_HOME", Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "huggingface")
        env = os.environ | {"XDG_CACHE_HOME": folder, "HF_HOME": str(hub)}

        def run():
            subprocess.run(command, env=env, check=True, stdout=sys.stderr)

        return [[cache, f"{seconds(run, repeats=1, warm=False):.0f}"] for cache in ("cold", "warm")]


def main():
    if sys.argv[1:] == ["--time"]:
        return print(markdown(["Text cache", "Seconds to name 32 concepts"], naming_times()))
    judgements, encoder = read_judgements(), Encoder(DEFAULT_MODEL, torch.device("cpu"))
    counts = {n: measure(judged_gallery(n), encoder, judgements[n]) for n in sys.argv[1:] or judgements}
    for title, held_out in (("fitted on", False), ("held out", True)):
        members = [counts[n] for n in judgements if n in counts and n.endswith(HELD_OUT) == held_out]
        counts[f"**{title}**"] = sum(members, Counter())
    rows = [[name, *(share(c[part], c[whole]) for part, whole in COLUMNS.values())] for name, c in counts.items() if c]
    print(markdown(["Gallery", *COLUMNS], rows))


if __name__ == "__main__":
    main()
