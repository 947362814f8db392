"""The evaluate command."""

import argparse
import json
from pathlib import Path

import ratherthan
from ratherthan.cli.options import Commands, add_command, add_gallery, add_overwrite, add_seed, open_gallery
from ratherthan.terminal import note


def register(commands: Commands) -> None:
    parser = add_command(commands, "evaluate", _evaluate, "Run the paper's study, and compare the two methods.")
    add_gallery(parser, required=False)
    parser.add_argument("--from-lengths", metavar="FILE", help="instead of a gallery: redo the tests on a lengths.csv")
    parser.add_argument("--out", metavar="DIR", help="gets the tables, the figures and report.html")
    parser.add_argument("--fact", metavar="CLASS", help="the queries' class (default: first of the most confused pair)")
    parser.add_argument("--foil", metavar="CLASS", help="the near misses' class")
    parser.add_argument("--paper-only", action="store_true", help="only the paper's tests and their controls: quick")
    parser.add_argument(
        "--alterations",
        nargs="+",
        action="extend",
        metavar="KIND:STRENGTH",
        help="such as rotate:45 or blur:2 (default: paper, which stands for rotate:180 noise:0.1 rotate:10)",
    )
    sweep = parser.add_mutually_exclusive_group()
    sweep.add_argument(
        "--sweep",
        nargs="+",
        action="extend",
        metavar="KIND[:A,B,...]",
        help="rotate, noise, brightness, colour, blur, occlusion or jpeg (default: all, at four strengths each)",
    )
    sweep.add_argument("--no-sweep", action="store_true", help="leave out the sweep over strength")
    parser.add_argument("--queries", type=int, metavar="N", help="use a seeded sample of N queries (default: all)")
    parser.add_argument("--views", type=int, default=2, metavar="N", help="the verified method's views (default: 2)")
    parser.add_argument(
        "--tolerance", type=float, default=0.1, metavar="X", help="the change that counts as stable (default: 0.1)"
    )
    parser.add_argument("--batch-size", type=int, default=32, metavar="N", help="lower it to save memory (default: 32)")
    parser.add_argument("--json", action="store_true", help="print the statistics as one JSON object")
    add_seed(parser)
    add_overwrite(parser)


def _evaluate(options: argparse.Namespace) -> None:
    evaluation = ratherthan.evaluate(
        open_gallery(options) if options.gallery else None,
        out=options.out,
        fact=options.fact,
        foil=options.foil,
        from_lengths=options.from_lengths,
        paper_only=options.paper_only,
        alterations=options.alterations,
        sweep=False if options.no_sweep else options.sweep,
        queries=options.queries,
        views=options.views,
        tolerance=options.tolerance,
        seed=options.seed,
        batch_size=options.batch_size,
        overwrite=options.overwrite,
    )
    print(json.dumps(evaluation.statistics, allow_nan=False) if options.json else evaluation)
    note(f"Report: {Path(options.out, 'report.html')}" if options.out else "--out DIR saves the figures and a report.")
