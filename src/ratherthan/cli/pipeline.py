"""The commands that lead from images to a gallery: demo, run, finetune, index, upgrade and layers."""

import argparse
from typing import TYPE_CHECKING, Any

import ratherthan
from ratherthan.cli.options import (
    MODEL_HELP,
    Commands,
    add_command,
    add_device,
    add_gallery,
    add_map,
    add_model_options,
    add_overwrite,
    add_seed,
    add_table_options,
    model_options,
    open_gallery,
    table_options,
)
from ratherthan.terminal import printable

if TYPE_CHECKING:
    from ratherthan.running import Run

_IMAGES_HELP = "a folder with one subfolder for each class, or a CSV or Parquet table of paths and labels"


def register(commands: Commands) -> None:
    demo = add_command(commands, "demo", _demo, "Try everything on teapots and vases that ratherthan draws.")
    demo.add_argument("--out", default="ratherthan-demo", metavar="DIR", help="default: ratherthan-demo")

    run = add_command(commands, "run", _run, "Fine-tune, index the held-out images, explain some, and report.")
    run.add_argument("data", metavar="DATA", help=f"{_IMAGES_HELP}; with or without train/test splits")
    run.add_argument("--out", required=True, metavar="DIR", help="gets model, gallery and report.html")

    finetune = add_command(commands, "finetune", _finetune, "Give a pretrained model a head for your classes.")
    finetune.add_argument("images", metavar="IMAGES", help=_IMAGES_HELP)
    finetune.add_argument("--model", required=True, help=MODEL_HELP)
    finetune.add_argument("--out", required=True, metavar="MODEL", help="the model folder to write")
    finetune.add_argument("--epochs", type=int, default=20, help="at most so many (default: 20)")

    index = add_command(commands, "index", _index, "Index labelled images, or bring a gallery up to date.")
    index.add_argument("images", nargs="+", metavar="IMAGES", help=f"{_IMAGES_HELP}; or several")
    index.add_argument("--model", required=True, help=MODEL_HELP)
    index.add_argument("--out", required=True, metavar="GALLERY", help="the gallery folder")
    add_map(index)
    index.add_argument("--concepts-from", metavar="GALLERY", help="take this gallery's parts, names and marks")
    index.add_argument("--regroup", action="store_true", help="fit the concepts again; their ids change")
    index.add_argument("--batch-size", type=int, metavar="N", help="default: 32 on a CPU, 128 on a GPU")
    index.add_argument("--ray", metavar="ADDRESS", help="run on this Ray cluster")

    upgrade = add_command(commands, "upgrade", _upgrade, "Give a gallery of an earlier release its parts.")
    add_gallery(upgrade)
    upgrade.add_argument("--no-names", action="store_true", help="do not name the parts")
    add_seed(upgrade)

    layers = add_command(commands, "layers", _layers, "List the layers that can hold concepts.")
    layers.add_argument("--model", required=True, help=MODEL_HELP)

    for parser in (demo, run):
        parser.add_argument("--model", default="vgg16", help=f"{MODEL_HELP} (default: vgg16)")
        parser.add_argument("--method", choices=("verified", "paper"), default="verified", help="default: verified")
        parser.add_argument("--no-evaluate", action="store_true", help="leave out the paper's study")
    for parser in (run, finetune):
        parser.add_argument("--all-layers", action="store_true", help="train the features too")
        parser.add_argument(
            "--crop", action="store_true", help="crop as the model's library does (default: whole photos)"
        )
    for parser in (run, finetune, index):
        add_table_options(parser)
    for parser in (index, layers):
        parser.add_argument("--prompt", metavar="TEXT", help='for CLIP or SigLIP (default: "a photo of a {}")')
    for parser in (demo, run, index):
        parser.add_argument("--layer", metavar="NAME", help="the concept layer (default: chosen for you)")
        parser.add_argument("--relevance", choices=("lrp", "gradient"), help="default: lrp")
        parser.add_argument("--no-names", action="store_true", help="do not name the concepts")
        parser.add_argument("--naming-model", metavar="NAME", help="the image-text model that names them")
        parser.add_argument("--vocabulary", metavar="FILE", help="more words to name them with, one a line")
    for parser in (demo, run, finetune, index):
        add_overwrite(parser)
        add_seed(parser)
        add_device(parser)
    for parser in (run, finetune, index, layers):
        add_model_options(parser)


def _shared(options: argparse.Namespace) -> dict[str, Any]:
    return {
        "out": options.out,
        "overwrite": options.overwrite,
        "seed": options.seed,
        "device": options.device,
    }


def _indexing(options: argparse.Namespace) -> dict[str, Any]:
    return _shared(options) | {
        "layer": options.layer,
        "relevance": options.relevance,
        "names": not options.no_names,
        "naming_model": options.naming_model,
        "vocabulary": options.vocabulary,
    }


def _running(options: argparse.Namespace) -> dict[str, Any]:
    return _indexing(options) | {
        "model": options.model,
        "method": options.method,
        "evaluate": not options.no_evaluate,
    }


def _print_run(run: "Run") -> None:
    print(run.training)
    for explanation in run.explanations:
        print(f"\n{printable(explanation.contrast.image or '')}\n{explanation}")
    print(f"\n{printable(str(run.report))}")


def _demo(options: argparse.Namespace) -> None:
    _print_run(ratherthan.demo(**_running(options)))


def _run(options: argparse.Namespace) -> None:
    _print_run(
        ratherthan.run(
            options.data,
            all_layers=options.all_layers,
            crop=options.crop,
            **_running(options),
            **model_options(options),
            **table_options(options),
        )
    )


def _finetune(options: argparse.Namespace) -> None:
    settings = {
        "all_layers": options.all_layers,
        "epochs": options.epochs,
        "crop": options.crop,
        **table_options(options),
        **_shared(options),
        **model_options(options),
    }
    print(ratherthan.finetune(options.model, options.images, **settings))
    print(printable(f"Model: {options.out}"))


def _index(options: argparse.Namespace) -> None:
    gallery = ratherthan.index(
        options.model,
        options.images,
        class_map=dict(options.map),
        concepts_from=options.concepts_from,
        regroup=options.regroup,
        batch_size=options.batch_size,
        ray=options.ray,
        prompt=options.prompt,
        **table_options(options),
        **_indexing(options),
        **model_options(options),
    )
    skipped = f" ({len(gallery.skipped)} skipped)" if gallery.skipped else ""
    print(f"{len(gallery)} images{skipped}, {gallery.accuracy:.1%} classified correctly.")
    print(printable(f"{gallery.concepts}.\nGallery: {options.out}"))


def _upgrade(options: argparse.Namespace) -> None:
    gallery = ratherthan.upgrade(open_gallery(options), names=not options.no_names, seed=options.seed)
    print(printable(f"{gallery.concepts}.\nGallery: {options.gallery}"))


def _layers(options: argparse.Namespace) -> None:
    layers = ratherthan.layers(options.model, prompt=options.prompt, **model_options(options))
    width = max(len(layer.name) for layer in layers) + 2
    print(f"{'layer':{width}}channels  positions")
    for layer in layers:
        remark = "default" if layer.is_default else "" if layer.cuts else "in a branch: a swap may not flip"
        print(printable(f"{layer.name:{width}}{layer.channels:8}  {layer.positions:9}  {remark}".rstrip()))
