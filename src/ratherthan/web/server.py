"""Listening for browsers. Nothing here imports PyTorch, so a wrong address is refused at once."""

import errno
import socket
from typing import TYPE_CHECKING
from urllib.parse import urlencode

import uvicorn

from ratherthan.errors import RatherthanError
from ratherthan.web.guard import Access

if TYPE_CHECKING:
    from fastapi import FastAPI


def listen(access: Access, port: int) -> socket.socket:
    """Port 0 takes any free one."""
    if port not in range(2**16):
        raise RatherthanError(f"There is no port {port}. Give --port a number from 0 to 65535.")
    try:
        listener = socket.create_server(
            (access.host, port), family=socket.AF_INET6 if ":" in access.host else socket.AF_INET
        )
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise RatherthanError(
                f"Port {port} is in use. Choose another with --port, or 0 for any free one."
            ) from error
        raise RatherthanError(
            f"Cannot listen on {access.host!r}, port {port} ({error.strerror}). Check --host and --port."
        ) from error
    # Connections inherit this. Without it, a small answer waits 40 ms for the browser's acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def home_address(access: Access, listener: socket.socket) -> str:
    host = socket.gethostname() if access.host in ("0.0.0.0", "::") else access.host
    query = "" if access.token is None else f"?{urlencode({'token': access.token})}"
    return f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/{query}"


def server_for(app: "FastAPI") -> uvicorn.Server:
    """Start it with `run([listener])`. It keeps no log of requests, where a token would show."""
    settings = uvicorn.Config(app, log_level="warning", access_log=False, ws="none", proxy_headers=False)
    return uvicorn.Server(settings)
