"""The command line: a thin shell over the API. Nothing heavy is imported until a command runs."""

import argparse
import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from ratherthan.errors import CheckFailed, RatherthanError
from ratherthan.terminal import note, working

# Each module has `register(commands)`, which adds its commands and sets their `handler`.
_COMMANDS = ("pipeline", "explain", "concepts", "evaluate", "ask", "audit", "serve")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise RatherthanError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="ratherthan",
        description="Why did my image classifier say teapot rather than vase?",
        epilog="Start with `ratherthan demo`. Each command has its own --help.",
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in _COMMANDS:
        import_module(f"{__name__}.{name}").register(commands)
    return parser


def run_command(arguments: Sequence[str]) -> int:
    """The exit status: 0, 1 for a failed --fail-above, 2 for a mistake that the user can mend, 130 for Ctrl-C."""
    try:
        options = _parser().parse_args(arguments or ["--help"])
        with working("Starting"):
            import_module("ratherthan.api.gallery")
        options.handler(options)
    except RatherthanError as error:
        note(f"ratherthan: {' '.join(str(error).splitlines())}")
        return 2
    except CheckFailed as failure:
        note(f"ratherthan: {failure}")
        return 1
    except BrokenPipeError:
        # The reader has seen enough, as with `| head`. Python would complain when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        cause = str(error).partition("\n")[0][:300]
        note(f"ratherthan: {cause}. Check the path, its permissions and the free disk space, then run it again.")
        return 2
    except KeyboardInterrupt:
        note("ratherthan: Interrupted. What was saved is whole, and `index` resumes when run again.")
        return 130
    return 0


def main() -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("LANCE_LOG", "error")
    status = run_command(sys.argv[1:])
    # On its way out, Python would spend a second looking for garbage among PyTorch's modules.
    gc.freeze()
    sys.exit(status)
