"""Who may ask: the Host, the Origin, the token and the size of each request."""

import hashlib
import ipaddress
import secrets
import socket
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ratherthan.errors import RatherthanError

_SMALL_BODY = 2**20
# It says nothing of the gallery, since anyone may see it.
_SIGN_IN = """<!doctype html><html lang="en"><meta charset="utf-8"><meta name="color-scheme" content="light dark">
<meta name="viewport" content="width=device-width, initial-scale=1"><title>Token needed · ratherthan</title>
<body style="font: 16px/1.5 system-ui, sans-serif; max-width: 30rem; margin: 3rem auto; padding: 1rem">
<h1>This explorer needs its token</h1><p>Open the address that the server printed, or ask whoever started it.</p>
<form><label>Token <input name="token" type="password" required autofocus></label> <button>Open</button></form>"""
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    # Another gallery may be served at the same address tomorrow, and names change.
    "Cache-Control": "no-store",
}


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    """Without asking a name server, whose answer may change."""
    address = _address(host)
    return host.lower() == "localhost" if address is None else address.is_loopback


@dataclass(frozen=True)
class Access:
    """`host` is the address to listen on. `aliases` are other names under which browsers reach the server."""

    host: str = "127.0.0.1"
    token: str | None = None
    aliases: Collection[str] = ()

    def __post_init__(self) -> None:
        if self.token is not None and not (self.token and all("!" <= char <= "~" for char in self.token)):
            raise RatherthanError("The token is empty or has odd characters. Use ASCII letters, digits and signs.")
        for host in (self.host, *self.aliases):
            if self.token is None and not is_loopback(host):
                raise RatherthanError(
                    f"At {host!r} other machines could read the gallery and change its names. "
                    "Give a secret with --token or RATHERTHAN_TOKEN, or serve on loopback."
                )

    def answers_to(self, name: str) -> bool:
        """A foreign site can point its own name at this server, but it cannot do that with an address."""
        if is_loopback(name) or name in (known.lower() for known in (self.host, *self.aliases)):
            return True
        address = _address(self.host)
        on_all = address is not None and address.is_unspecified
        return on_all and (_address(name) is not None or name == socket.gethostname().lower())


def _host_name(header: str) -> str:
    try:
        parts = urlsplit(f"//{header}")
        return (parts.hostname or "") if parts.netloc == header and "@" not in header and parts.port != 0 else ""
    except ValueError:
        return ""


def _same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())


def _refusal(status: int, detail: str) -> Response:
    return JSONResponse({"detail": detail}, status, {"WWW-Authenticate": "Bearer"} if status == 401 else None)


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self.app, self.access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        answer = self._instead(Request(scope)) if scope["type"] == "http" else None
        await (answer or self.app)(scope, receive, send_with_headers)

    def _instead(self, request: Request) -> Response | None:
        """The answer to a request that may not pass as it is."""
        headers = request.headers
        host = headers.get("host", "").lower()
        if not self.access.answers_to(_host_name(host)):
            return _refusal(403, "This server does not answer to that Host. Use its own address, or --allow-host.")
        # Browsers send no Origin for an image or a script, but say where its page is from.
        embedded = headers.get("sec-fetch-site") in ("cross-site", "same-site") and (
            headers.get("sec-fetch-dest") != "document"
        )
        if embedded or headers.get("origin", f"http://{host}").lower() not in (f"http://{host}", f"https://{host}"):
            return _refusal(403, "Requests from another Origin are refused. Use the explorer's own pages.")
        return None if self.access.token is None else _signing_in(request, self.access.token)


def _signing_in(request: Request, token: str) -> Response | None:
    # Cookies are shared between the ports of a host, so each server has its own.
    cookie, proof = f"ratherthan-{request.url.port}", hashlib.sha256(token.encode()).hexdigest()
    if _same(request.query_params.get("token", ""), token):
        if request.url.path.startswith("/api/"):
            return None
        address = request.url.remove_query_params("token")
        response = RedirectResponse("/" + address.path.lstrip("/\\") + f"?{address.query}".removesuffix("?"), 303)
        response.set_cookie(cookie, proof, httponly=True, samesite="lax")
        return response
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if (scheme.lower() == "bearer" and _same(given, token)) or _same(request.cookies.get(cookie, ""), proof):
        return None
    if "text/html" in request.headers.get("accept", ""):
        return HTMLResponse(_SIGN_IN, 401, {"WWW-Authenticate": "Bearer"})
    return _refusal(401, "This server needs its token. Add ?token=TOKEN, or send it as a Bearer authorization.")


class BodyLimit:
    """Stops reading a body at the limit for its path, whether or not its length was declared."""

    def __init__(self, app: ASGIApp, limits: Mapping[str, int]) -> None:
        self.app, self.limits = app, limits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        limit, seen = self.limits.get(scope.get("path", ""), _SMALL_BODY), 0

        def check(length: int) -> None:
            if length > limit:
                raise HTTPException(413, f"The request is over the limit of {limit // 2**20} MiB. Send a smaller one.")

        async def receive_within_limit() -> Message:
            nonlocal seen
            check(int(Headers(scope=scope).get("content-length", 0)))
            message = await receive()
            check(seen := seen + len(message.get("body", b"")))
            return message

        await self.app(scope, receive_within_limit if scope["type"] == "http" else receive, send)
