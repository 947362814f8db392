"""The explain command."""

import argparse
import json
from pathlib import Path

from ratherthan.cli.options import Commands, add_command, add_gallery, add_label, open_gallery
from ratherthan.errors import RatherthanError
from ratherthan.files import check_not_stored
from ratherthan.report.paths import shareable
from ratherthan.terminal import note, printable, working


def register(commands: Commands) -> None:
    parser = add_command(commands, "explain", _explain, "Say why the model chose its class rather than another.")
    parser.add_argument("images", nargs="+", metavar="IMAGE", help="image files")
    add_gallery(parser)
    add_label(parser)
    parser.add_argument(
        "--rather-than", metavar="CLASS", help="default: the true class of a mistake, else the runner-up"
    )
    parser.add_argument("--method", choices=("verified", "paper"), default="verified", help="default: verified")
    parser.add_argument(
        "--range", default="very_strong", help="for the paper's method: very_strong, strong, low or very_low"
    )
    parser.add_argument("--near-miss", metavar="PATH", help="the counter-example (default: the gallery's closest)")
    parser.add_argument(
        "--concepts", choices=("parts", "groups", "channels"), help="default: parts, if the gallery has them"
    )
    parser.add_argument(
        "--views",
        type=int,
        default=2,
        metavar="N",
        help="mild views, 0 to 4, that must flip too (default: 2)",
    )
    parser.add_argument(
        "--max-concepts", type=int, metavar="N", help="the longest list to accept (default: 5 parts or 16 groups)"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")
    parser.add_argument(
        "--out", metavar="FILE", help="also draw it, as FILE.html or FILE.png; several images give FILE-1.png and so on"
    )


def _outputs(options: argparse.Namespace) -> list[Path]:
    """The files that --out stands for: one page, or a PNG for each image."""
    from ratherthan.api.explanation import output_kind

    out, images = Path(options.out).expanduser(), len(options.images)
    paths = [out]
    if output_kind(out) == "png" and images > 1:
        paths = [out.with_stem(f"{out.stem}-{number:0{len(str(images))}}") for number in range(1, images + 1)]
    check_not_stored(out)
    inputs = [Path(name) for name in (*options.images, options.near_miss) if name and Path(name).exists()]
    for path in filter(Path.exists, paths):
        if any(map(path.samefile, inputs)):
            raise RatherthanError(f"--out would overwrite {path}, which is one of the images. Choose another name.")
    return paths


def _explain(options: argparse.Namespace) -> None:
    from ratherthan.api.explanation import save_report

    outputs = [] if options.out is None else _outputs(options)
    explanations = open_gallery(options).explain_each(
        options.images,
        rather_than=options.rather_than,
        method=options.method,
        range=options.range,
        near_miss=options.near_miss,
        concepts=options.concepts,
        label=options.label,
        threshold=options.threshold,
        views=options.views,
        max_concepts=options.max_concepts,
    )
    kept, failed = [], list[str]()
    for place in range(len(options.images)):
        with working("Explaining"):
            explanation = next(explanations)
        if isinstance(explanation, RatherthanError):
            if len(options.images) == 1:
                raise explanation
            note(f"{options.images[place]}: {explanation}")
            name = options.images[place]
            failed.append(f"{shareable(name)}. {str(explanation).replace(name, shareable(name))}")
            continue
        if options.json:
            print(json.dumps(explanation.to_dict(), allow_nan=False), flush=True)
        else:
            heading = "\n" * bool(place) + f"{printable(options.images[place])}\n" * (len(options.images) > 1)
            print(f"{heading}{explanation}", flush=True)
        if len(outputs) == len(options.images):
            note(f"Wrote {explanation.save(outputs[place])}")
        elif outputs:
            kept.append(explanation)
    if kept:
        save_report(kept, outputs[0], title=f"{len(kept)} explanations", left_out=failed)
        note(f"Wrote {outputs[0]}")
    if failed:
        raise RatherthanError(
            f"{len(failed)} of {len(options.images)} images could not be explained. See above for why."
        )
