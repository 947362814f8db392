"""Draw docs/explanation.png from the folder that `ratherthan demo` wrote."""

import sys
from pathlib import Path

import ratherthan

demo = Path(sys.argv[1])
teapots = sorted((demo / "drawn/images/test/teapot").glob("*.png"))[:24]
explanations = ratherthan.load(demo / "gallery").explain_many(teapots)
edited = [why for why in explanations if why.proof == "photo" and why.fact == "teapot"]
# The plainest: no cautions, something to erase, as close to two parts as there is, and small edits.
why = min(
    edited, key=lambda why: (len(why.contrast.notes), not why.contains, abs(len(why.edits()) - 2), why.edited_area)
)
print(why, why.save(Path(__file__).with_name("explanation.png")), sep="\n")
