"""Draw docs/explanation.png from the folder that `ratherthan demo` wrote."""

import sys
from pathlib import Path

import ratherthan

demo = Path(sys.argv[1])
why = ratherthan.load(demo / "gallery").explain(demo / "drawn/images/test/teapot/teapot_036.png")
print(why, why.save(Path(__file__).with_name("explanation.png")), sep="\n")
