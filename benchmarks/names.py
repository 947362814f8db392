"""The names in explanations: birds by the data set's own attributes, the rest by model-labelled judgements.

Mentions without a judgement are drawn into benchmarks/work/names-DOMAIN.jpg and listed in names-to-judge.csv.
"""

import csv
import math
import re
import sys
from pathlib import Path

import bird_names
import names_released
from common import MODELS, WORK, gallery_for, in_parallel, markdown
from edits import HELD_OUT, TUNED_ON, queries
from PIL import Image, ImageDraw

from ratherthan.data.outlines import close_up, square_round

JUDGEMENTS = Path(__file__).with_name("name_judgements.csv")
NAMED_MODELS = ("ResNet-50", "ViT-S")
BIRDS = (*TUNED_ON[:3], *HELD_OUT[:3])
# The first release names the parts of ResNet-50's explanations of the photos that were not tuned on.
RELEASED = "0.1.0"
QUERIES = 12
# They were set aside, but the errors on two were then studied.
UNSEEN_BIRDS, STUDIED_BIRDS = ("albatrosses",), ("auklets", "warblers")
KEY = ("model", "domain", "image", "part", "name")


def mentions(case):
    """A row for each part of each explanation, with a close-up of its region in the image that has it."""
    model, domain = case
    gallery, rows = gallery_for(MODELS[model], domain), []
    gallery.concepts.name_automatically()
    earlier = names_released.part_names(MODELS[model], domain) if model == "ResNet-50" and domain in HELD_OUT else {}
    for index in queries(gallery.store, QUERIES):
        why = gallery.explain(index)
        for reason, edit in zip(why.contrast.reasons, why.edits(), strict=True) if why.proof == "photo" else ():
            source, id = reason.region.source, reason.concept.id
            rgb = edit.source.rgb if source else gallery.store.parts.scene(why.pair.query).rgb
            mask = edit.source_mask if source else edit.mask
            for namer, name in (
                {model: reason.concept.title} | ({RELEASED: earlier[id] or ""} if earlier else {})
            ).items():
                row = dict(zip(KEY, map(str, (namer, domain, index, id, name)), strict=True))
                row |= {"named": bool(name) and not re.search(r"\bpatch (at the|in the|further)", name)}
                if domain in BIRDS:
                    classes = (why.foil, why.fact) if source else (why.fact, why.foil)
                    holder = source.index if source else index
                    row["bird"] = bird_names.judge(name, *classes, gallery.store, holder, mask) if name else None
                else:
                    row["picture"] = close_up(Image.fromarray(rgb), mask, square_round(mask))
                rows.append(row)
    return rows


def ask_for_judgements(rows, side=156):
    with (WORK / "names-to-judge.csv").open("w", newline="") as file:
        csv.writer(file).writerows([row[key] for key in KEY] for row in rows)
    for domain in {row["domain"] for row in rows}:
        some = [row for row in rows if row["domain"] == domain]
        sheet = Image.new("RGB", (10 * side, (side + 32) * math.ceil(len(some) / 10)), "white")
        for place, row in enumerate(some):
            left, top = place % 10 * side, place // 10 * (side + 32)
            sheet.paste(row["picture"].resize((side - 2, side - 2)), (left, top))
            text = f"{place} {row['name']}"
            ImageDraw.Draw(sheet).text(
                (left, top + side - 2), f"{text[:21]}\n{text[21:]}", "black", font_size=14, spacing=0
            )
        sheet.save(WORK / f"names-{domain}.jpg", quality=92)


def counted(hits):
    hits = list(hits)
    return f"{sum(hits) / len(hits):.0%} of {len(hits)}" if hits else "–"


def bird_line(title, rows):
    sentences = {}
    for row in rows:
        key = row["model"], row["domain"], row["image"]
        sentences[key] = sentences.get(key, False) or bool(row["bird"] and row["bird"][1])
    named, whole = counted(row["named"] for row in rows), counted(bool(row["bird"]) for row in rows)
    return [title, named, whole, counted(row["bird"][0] for row in rows if row["bird"]), counted(sentences.values())]


def tables(rows):
    with JUDGEMENTS.open(newline="") as file:
        true = {tuple(row[key] for key in KEY): row["true"] == "yes" for row in csv.DictReader(file)}
    others = [row for row in rows if row["domain"] not in BIRDS]
    for row in others:
        row["true"] = true.get(tuple(row[key] for key in KEY)) if row["name"] else False
    if unjudged := [row for row in others if row["true"] is None]:
        ask_for_judgements(unjudged)
        print(f"{len(unjudged)} mentions have no judgement, and are left out.", file=sys.stderr)

    def of(*domains, models=NAMED_MODELS):
        return [row for row in rows if row["domain"] in domains and row["model"] in models]

    def line(title, domains):
        parts = (of(*domains), *(of(*domains, models=[model]) for model in (*NAMED_MODELS, RELEASED)))
        return [title, *(counted(row["true"] for row in some if row["true"] is not None) for some in parts)]

    birds, rest = [], []
    for title, domains in (("not tuned on: albatrosses", UNSEEN_BIRDS), ("tuned on", (*TUNED_ON[:3], *STUDIED_BIRDS))):
        birds += [
            bird_line(f"**{title}**", of(*domains)),
            *(bird_line(one, of(one)) for one in domains if len(domains) > 1),
        ]
    for model, by in (("ResNet-50", ""), (RELEASED, ", named by 0.1.0")):
        birds.append(bird_line(f"albatrosses, auklets and warblers, ResNet-50{by}", of(*HELD_OUT[:3], models=[model])))
    for title, domains in (("**looked at before**", HELD_OUT[3:]), ("**tuned on**", TUNED_ON[3:])):
        rest += [line(title, domains), *(line(one, [one]) for one in domains)]
    header = [
        "birds",
        "mentions with a name",
        "with a look and a part",
        "of those, right",
        "sentences with a field mark",
    ]
    return markdown(header, birds), markdown(
        ["name true of the region", "both models", *NAMED_MODELS, "ResNet-50, named by 0.1.0"], rest
    )


def main():
    cases = [(model, domain) for domain in (*HELD_OUT, *TUNED_ON) for model in NAMED_MODELS]
    print(*tables([row for rows in in_parallel(mentions, cases) for row in rows]), sep="\n\n")


if __name__ == "__main__":
    main()
