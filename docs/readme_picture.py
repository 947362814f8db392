"""Draw docs/explanation.png from the folder that `ratherthan demo` wrote: the teapot with the most named reasons."""

import sys
from pathlib import Path

import ratherthan


def named(why):
    names = [reason.concept.name for reason in why.contrast.reasons]
    return sum(map(bool, names)) / len(names), len(names), -len(why.contrast.notes)


gallery = ratherthan.load(Path(sys.argv[1]) / "gallery")
teapots = gallery.explain_many(gallery.store.table.correct(gallery.class_number("teapot")))
print(max(teapots, key=named).save(Path(__file__).with_name("explanation.png")))
