"""What the first release calls each part. It knows only sets of channels, so it is given those that carry the part."""

import json

import released
from common import WORK, gallery_for, images_of

_PROGRAM = """
import json, sys, ratherthan
from ratherthan.concepts import naming
job = json.load(open(sys.argv[1]))
train, test = ([*map(tuple, job[split])] for split in ("train", "test"))
ratherthan.finetune(job["model"], train, out=job["out"] + "/model", overwrite=True)
catalogue = ratherthan.index(job["out"] + "/model", test, names=False).concepts.catalogue
encoder, parts = naming.Encoder(catalogue.names.recipe().model, catalogue.store.device), [*map(tuple, job["parts"])]
sights = naming.look_at(catalogue, encoder, parts)
namer = naming.Namer(catalogue.store, encoder, [*sights.values()], naming.usual_sight([*sights.values()]))
names = [naming.if_confident(namer.name(sights[part])) if part in sights else None for part in parts]
print(json.dumps([name and name.text for name in names]))
"""


def part_names(model, domain):
    """By id, with None where it withholds a name."""
    parts, images = gallery_for(model, domain).concepts.all(kind="parts"), images_of(domain)
    folder = WORK / f"{model}-{domain}"
    if not (known := folder / "released-names.json").exists():
        job = {
            "model": model,
            **{name: [(str(one.image), one.label) for one in images.subset(at)] for name, at in images.splits.items()},
            "out": str(folder / "released"),
            "parts": [part.channels for part in parts],
        }
        (folder / "released-job.json").write_text(json.dumps(job))
        known.write_text(released.python(released.source(), "-c", _PROGRAM, folder / "released-job.json"))
    return dict(zip((part.id for part in parts), json.loads(known.read_text()), strict=True))
