"""The concepts commands: list, name, export and import."""

import argparse
import json
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ratherthan.cli.options import Commands, add_command, add_gallery, open_gallery
from ratherthan.errors import RatherthanError
from ratherthan.terminal import note, printable

if TYPE_CHECKING:
    from ratherthan.concepts.basis import Kind
    from ratherthan.concepts.names import Concept


def register(commands: Commands) -> None:
    help = "List, name, export or import a gallery's concepts."
    parent = commands.add_parser("concepts", help=help, description=help)
    actions = parent.add_subparsers(title="actions", metavar="ACTION", required=True)

    listing = add_command(actions, "list", _list, "List the concepts and their names.")
    listing.add_argument("--json", action="store_true", help="print one JSON object a line")

    name = add_command(actions, "name", _name, "Give a concept a name, or have concepts named automatically.")
    name.usage = "%(prog)s --gallery GALLERY [--channel] (ID NAME | --auto [ID ...])"
    name.add_argument("words", nargs="*", metavar="ID NAME", help='an empty name, "", takes the manual one away')
    name.add_argument(
        "--auto", action="store_true", help="name these ids, or all parts and groups, or the channels that matter"
    )
    name.add_argument("--naming-model", metavar="NAME", help="a SigLIP or CLIP model (default: as last time)")
    name.add_argument("--vocabulary", metavar="FILE", help="more words, one a line (default: as last time)")
    name.add_argument(
        "--vlm", metavar="URL", help="send crops to a vision-language model at this OpenAI-compatible address"
    )
    name.add_argument("--vlm-model", metavar="NAME", help="that model's name there")

    export = add_command(actions, "export", _export, "Write the names as CSV, to be edited in a spreadsheet.")
    export.add_argument("file", nargs="?", metavar="FILE", help="default: standard output")

    load = add_command(actions, "import", _import, "Set manual names from a table, all of them or none.")
    load.add_argument("file", metavar="FILE", help="CSV with the columns id and name, as `export` writes it")
    load.add_argument("--overwrite", action="store_true", help="also replace names that were given after the export")

    for parser in (listing, name):
        parser.add_argument("--channel", "--channels", action="store_true", help="single channels, as in the paper")
    for parser in (listing, name, export, load):
        add_gallery(parser)


def _kind(options: argparse.Namespace) -> "Kind | None":
    return "channels" if options.channel else None


def _print(concepts: Sequence["Concept"]) -> None:
    print("   id  kind     channels  confidence  name")
    for concept in concepts:
        name = concept.name
        confidence = "" if name is None else "manual" if name.confidence is None else f"{name.confidence:.2f}"
        text = (name.text if name else "-") + "  (spurious)" * concept.spurious
        print(printable(f"{concept.id:5}  {concept.kind[:-1]:7}  {len(concept.channels):8}  {confidence:>10}  {text}"))


def _list(options: argparse.Namespace) -> None:
    concepts = open_gallery(options).concepts.all(kind=_kind(options))
    if options.json:
        print("\n".join(json.dumps(concept.to_dict(), allow_nan=False) for concept in concepts))
    else:
        _print(concepts)


def _id(word: str) -> int:
    if not word.isdecimal():
        raise RatherthanError(f"{word!r} is not an id. Give a number from `ratherthan concepts list`.")
    return int(word)


def _name(options: argparse.Namespace) -> None:
    settings = {"model": options.naming_model} | {
        key: getattr(options, key) for key in ("vocabulary", "vlm", "vlm_model")
    }
    if options.auto:
        ids = [*map(_id, options.words)]
        _print(open_gallery(options).concepts.name_automatically(ids or None, kind=_kind(options), **settings))
    elif any(settings.values()):
        raise RatherthanError("--naming-model, --vocabulary and --vlm are for automatic names. Add --auto.")
    elif len(options.words) < 2:
        raise RatherthanError("Give an id and a name, such as: 7 spout. Or pass --auto.")
    else:
        id, name = _id(options.words[0]), " ".join(options.words[1:])
        _print([open_gallery(options).concepts.rename(id, name, kind=_kind(options))])


def _export(options: argparse.Namespace) -> None:
    concepts = open_gallery(options).concepts
    if options.file not in (None, "-"):
        concepts.export_names(options.file)
        note(f"Wrote {options.file}. Edit its name column, then run `ratherthan concepts import`.")
        return
    with tempfile.TemporaryDirectory() as folder:
        concepts.export_names(path := Path(folder) / "names.csv")
        if sys.stdout.isatty():
            print(printable(path.read_text(encoding="utf-8-sig")), end="")
        else:
            sys.stdout.buffer.write(path.read_bytes())


def _import(options: argparse.Namespace) -> None:
    changes = open_gallery(options).concepts.import_names(options.file, overwrite=options.overwrite)
    cleared = list(changes.values()).count(None)
    print(f"Manual names: {len(changes) - cleared} set, {cleared} cleared.")
