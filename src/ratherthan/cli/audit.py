"""The audit and suppress commands."""

import argparse

import ratherthan
from ratherthan.cli.options import (
    Commands,
    add_command,
    add_gallery,
    add_label,
    add_map,
    add_only,
    add_overwrite,
    add_seed,
    add_table_options,
    open_gallery,
    table_options,
)


def _id_or_words(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def register(commands: Commands) -> None:
    audit = add_command(commands, "audit", _audit, "Report what the model relies on across the whole gallery.")
    add_gallery(audit)
    audit.add_argument("--out", required=True, metavar="DIR", help="gets report.html and audit.json")
    audit.add_argument(
        "--pair", nargs=2, action="append", metavar=("FACT", "FOIL"), help="audit these two classes too; repeatable"
    )
    audit.add_argument("--top", type=int, default=3, metavar="N", help="so many most confused pairs (default: 3)")
    audit.add_argument(
        "--sample", type=int, default=64, metavar="N", help="images to edit for a pair, and mistakes (default: 64)"
    )
    add_only(audit)
    add_label(audit)

    suppress = add_command(commands, "suppress", _suppress, "Train a new model that does without some concepts.")
    suppress.add_argument("images", metavar="IMAGES", help="the training images; a test or val split is held out")
    add_gallery(suppress)
    suppress.add_argument(
        "--concept",
        nargs="+",
        action="extend",
        type=_id_or_words,
        metavar="ID",
        help='ids, or words such as "snow" (default: those marked as spurious)',
    )
    suppress.add_argument("--fingerprint", metavar="FIT", help="refuse the ids unless the concepts are still these")
    suppress.add_argument("--out", required=True, metavar="MODEL", help="the model folder to write")
    suppress.add_argument(
        "--all-layers",
        action=argparse.BooleanOptionalAction,
        help="train the features too (default: as far as is quick)",
    )
    suppress.add_argument("--epochs", type=int, default=20, help="at most so many (default: 20)")
    suppress.add_argument("--label", metavar="NAME", help="for a multi-label model: the label to compare")
    add_map(suppress)
    add_table_options(suppress)
    for parser in (audit, suppress):
        add_overwrite(parser)
        add_seed(parser)


def _audit(options: argparse.Namespace) -> None:
    settings = {
        name: getattr(options, name) for name in ("out", "label", "threshold", "top", "sample", "seed", "overwrite")
    }
    print(ratherthan.audit(open_gallery(options).only(*options.only), pairs=options.pair or (), **settings))


def _suppress(options: argparse.Namespace) -> None:
    names = ("out", "label", "fingerprint", "all_layers", "epochs", "seed", "overwrite")
    settings = {name: getattr(options, name) for name in names}
    print(
        ratherthan.suppress(
            open_gallery(options),
            options.images,
            options.concept,
            class_map=dict(options.map),
            **settings,
            **table_options(options),
        )
    )
