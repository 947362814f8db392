"""The serve command."""

import argparse
import os
from contextlib import suppress

from ratherthan.cli.options import Commands, add_command, add_gallery, add_only, add_threshold, open_gallery
from ratherthan.terminal import note


def register(commands: Commands) -> None:
    parser = add_command(commands, "serve", _serve, "Explore a gallery in the browser.")
    add_gallery(parser)
    add_only(parser)
    add_threshold(parser)
    parser.add_argument("--port", type=int, default=8000, metavar="N", help="0 takes any free one (default: 8000)")
    parser.add_argument("--host", default="127.0.0.1", help="any but a loopback address needs a token")
    parser.add_argument("--token", help="the secret that visitors must give (default: $RATHERTHAN_TOKEN)")
    parser.add_argument(
        "--allow-host", action="append", default=[], metavar="NAME", help="another name that leads to this server"
    )


def _serve(options: argparse.Namespace) -> None:
    from ratherthan.web.guard import Access
    from ratherthan.web.server import home_address, listen, server_for

    token = os.environ.get("RATHERTHAN_TOKEN") or None if options.token is None else options.token
    access = Access(options.host, token, options.allow_host)
    with listen(access, options.port) as listener:
        from ratherthan.web.app import create_app

        server = server_for(create_app(open_gallery(options).only(*options.only), access, threshold=options.threshold))
        with suppress(KeyboardInterrupt):
            note("Open this address in a browser. Ctrl-C stops the server.")
            print(home_address(access, listener), flush=True)
            server.run([listener])
