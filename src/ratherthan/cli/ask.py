"""The ask and compare commands, which can fail a build."""

import argparse
import json
import math
from collections.abc import Callable
from pathlib import Path

import ratherthan
from ratherthan.cli.options import (
    Commands,
    add_command,
    add_device,
    add_gallery,
    add_label,
    add_only,
    add_overwrite,
    add_seed,
    open_gallery,
)
from ratherthan.errors import CheckFailed, RatherthanError
from ratherthan.files import check_not_stored, write_atomically
from ratherthan.terminal import note


def _share(text: str) -> float:
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = math.nan
    # A bare 10 is most likely meant as 10%, and would let everything pass.
    if not 0 <= share <= (math.inf if text.endswith("%") else 1):
        raise argparse.ArgumentTypeError(f"{text!r} is no share. Write 0.1 or 10%")
    return share


def register(commands: Commands) -> None:
    ask = add_command(commands, "ask", _ask, "Say whether the model relies on something, such as snow.")
    ask.add_argument("words", nargs="*", metavar="WORDS", help="what to ask about")
    add_gallery(ask)
    ask.add_argument("--like", nargs="+", action="extend", default=[], metavar="IMAGE", help="images that show it")
    ask.add_argument("--out", metavar="FILE", help="also draw the answer, as FILE.html")

    compare = add_command(commands, "compare", _compare, "Say what changed between two galleries' models.")
    compare.add_argument("old", metavar="OLD_GALLERY")
    compare.add_argument("new", metavar="NEW_GALLERY")
    compare.add_argument("--out", metavar="DIR", help="gets report.html and compare.json")
    compare.add_argument(
        "--explain", nargs="+", action="extend", default=[], metavar="IMAGE", help="a path, an index, fixed or broken"
    )
    add_device(compare)
    add_overwrite(compare)
    limits = "the reliance", "the share of broken images, or the reliance on a concept marked as spurious,"
    for parser, sample, limit in zip((ask, compare), (24, 12), limits, strict=True):
        parser.add_argument(
            "--sample", type=int, default=sample, metavar="N", help=f"images to edit (default: {sample})"
        )
        parser.add_argument("--json", action="store_true", help="print one JSON object")
        parser.add_argument("--fail-above", type=_share, metavar="SHARE", help=f"exit with 1 if {limit} is above this")
        add_only(parser)
        add_label(parser)
        add_seed(parser)


def _check(failure: Callable[[float], str | None], limit: float | None) -> None:
    if limit is not None and (reason := failure(limit)):
        raise CheckFailed(reason)


def _ask(options: argparse.Namespace) -> None:
    if (out := options.out and Path(options.out).expanduser()) is not None:
        if not out or out.suffix.lower() != ".html" or out.is_dir():
            raise RatherthanError("Give --out a file that ends in .html.")
        check_not_stored(out)
    gallery, words = open_gallery(options).only(*options.only), " ".join(options.words) if options.words else None
    answer = gallery.ask(
        words,
        like=options.like,
        label=options.label,
        threshold=options.threshold,
        sample=options.sample,
        seed=options.seed,
    )
    print(json.dumps(answer.to_dict(), allow_nan=False) if options.json else answer)
    if out:
        write_atomically(out, answer.to_html().encode())
        note(f"Wrote {out}")
    _check(answer.failure, options.fail_above)


def _compare(options: argparse.Namespace) -> None:
    old, new = (ratherthan.load(folder, device=options.device) for folder in (options.old, options.new))
    settings = {
        name: getattr(options, name) for name in ("out", "explain", "label", "threshold", "sample", "seed", "overwrite")
    }
    comparison = ratherthan.compare(old.only(*options.only), new, **settings)
    print(json.dumps(comparison.to_dict(), allow_nan=False) if options.json else comparison)
    _check(comparison.failure, options.fail_above)
