"""Options that several commands share."""

import argparse
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from ratherthan.errors import RatherthanError

if TYPE_CHECKING:
    from ratherthan.api.gallery import Gallery

Commands: TypeAlias = "argparse._SubParsersAction[Any]"

MODEL_HELP = "a timm or hub name, a model folder, a .pt2 file, or module:factory"


def add_command(
    commands: Commands, name: str, handler: Callable[[argparse.Namespace], None], help: str
) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = commands.add_parser(name, help=help, description=help)
    parser.set_defaults(handler=handler)
    return parser


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="auto (CUDA if it is there), cpu, cuda or mps")


def add_seed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=_natural, default=0, help="the seed of everything random (default: 0)")


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier result at --out")


def add_gallery(parser: argparse.ArgumentParser, *, required: bool = True) -> None:
    parser.add_argument("--gallery", required=required, help="the folder that `index` wrote")
    parser.add_argument("--model", help="the gallery's model, if it could not be stored")
    parser.add_argument("--weights", metavar="FILE", help="that model's weights")
    add_device(parser)


def add_only(parser: argparse.ArgumentParser) -> None:
    help = "take only the images of these folders or splits"
    parser.add_argument("--only", nargs="+", action="extend", default=[], metavar="SUBSET", help=help)


def add_label(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--label", metavar="NAME", help="for a multi-label model: the label in question")
    add_threshold(parser)


def add_threshold(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threshold", type=float, metavar="P", help="the probability from which a label counts (default: 0.5)"
    )


def add_table_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for a table")
    group.add_argument("--paths", metavar="COLUMN", help='the column of paths, or a pattern such as "leaf/{id}.jpg"')
    group.add_argument(
        "--labels", nargs="+", metavar="COLUMN", help="the column of classes, or one of 0 and 1 for each label"
    )
    group.add_argument(
        "--codes", nargs="+", action="extend", type=_mapping, metavar="CODE=CLASS", help="name the classes' codes"
    )
    group.add_argument(
        "--multi-label", action=argparse.BooleanOptionalAction, help="whether a cell may list several labels"
    )


def table_options(options: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in ("paths", "labels", "multi_label")} | {
        "codes": dict(options.codes or ())
    }


def open_gallery(options: argparse.Namespace) -> "Gallery":
    from ratherthan.api.gallery import load

    return load(options.gallery, model=options.model, weights=options.weights, device=options.device)


def _natural(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def _mapping(text: str) -> tuple[str, str]:
    label, equals, name = text.rpartition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not LABEL=CLASS")
    return label, name


def add_map(parser: argparse.ArgumentParser) -> None:
    help = "match a label to a class by hand"
    parser.add_argument(
        "--map", nargs="+", action="extend", type=_mapping, default=[], metavar="LABEL=CLASS", help=help
    )


def add_model_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for a model of your own")
    group.add_argument("--weights", metavar="FILE", help="safetensors or a state dict, for a factory or a name")
    group.add_argument(
        "--classes", nargs="+", metavar="NAME", help="the outputs' names in order, or a file with one a line"
    )
    group.add_argument("--size", nargs="+", metavar="N", help="input size: 224, or height and width as 224x320")
    group.add_argument("--resize", type=int, metavar="N", help="the shorter side before the centre crop")
    group.add_argument("--stretch", action="store_true", help="stretch the image to the size")
    group.add_argument("--mean", nargs="+", metavar="X", help="the mean of each channel, on a scale of 0 to 1")
    group.add_argument("--std", nargs="+", metavar="X", help="the deviation of each channel")
    group.add_argument("--bits", type=int, metavar="N", help="how many bits the values of 16-bit files use")
    group.add_argument("--grey", "--gray", action="store_true", help="the model takes one channel")


def _numbers(option: str, words: list[str] | None, kind: Callable[[str], Any]) -> list[Any] | None:
    try:
        return words and [kind(word) for word in " ".join(words).replace(",", " ").replace("x", " ").split()]
    except ValueError as error:
        raise RatherthanError(f"{option} takes numbers, not {' '.join(words or ())!r}.") from error


def _classes(words: list[str] | None) -> list[str] | None:
    from pathlib import Path

    from ratherthan.data.tables import read_lines

    if not words or len(words) > 1:
        return words
    return (
        read_lines(words[0])
        if "," not in words[0] or Path(words[0]).is_file()
        else [w.strip() for w in words[0].split(",")]
    )


def model_options(options: argparse.Namespace) -> dict[str, Any]:
    size = _numbers("--size", options.size, int)
    if size is not None and len(size) not in (1, 2):
        raise RatherthanError("Give --size one number, or a height and a width.")
    return {
        "weights": options.weights,
        "classes": _classes(options.classes),
        "size": size and (size[0], size[-1]),
        "resize": options.resize,
        "stretch": options.stretch,
        "mean": _numbers("--mean", options.mean, float),
        "std": _numbers("--std", options.std, float),
        "grey": options.grey,
        "bits": options.bits,
    }
