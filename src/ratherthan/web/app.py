"""The explorer as an ASGI application. Every refusal is one line: as JSON under /api, else on a page."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Scope

from ratherthan.api.browsing import NotFound
from ratherthan.api.gallery import Gallery
from ratherthan.data.decode import ImageTooLarge, UnreadableImage
from ratherthan.errors import Outdated, RatherthanError
from ratherthan.web import routes, views
from ratherthan.web.guard import Access, BodyLimit, Guard
from ratherthan.web.shared import MAX_UPLOAD, Explorer
from ratherthan.web.wording import invalid_request, refusal_for_browser

_STATUSES = {
    ImageTooLarge: 413,
    UnreadableImage: 415,
    NotFound: 404,
    Outdated: 409,
    RatherthanError: 400,
    ClientDisconnect: 400,
}


class _Scripts(StaticFiles):
    """Windows' registry may call a .js file plain text, which browsers do not run."""

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        if path.endswith(".js"):
            response.headers["Content-Type"] = "text/javascript; charset=utf-8"
        return response


def _described(error: Exception) -> tuple[int, str]:
    if isinstance(error, HTTPException):
        return error.status_code, "There is nothing at this address." if error.status_code == 404 else error.detail
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        return 422, f"{'.'.join(map(str, first['loc']))}: {first['msg']}."
    if isinstance(error, OSError):
        return 500, f"The gallery cannot be read or changed ({error.strerror}). Check its permissions and the disk."
    return next(status for kind, status in _STATUSES.items() if isinstance(error, kind)), str(error)


async def _refuse(request: Request, error: Exception) -> Response:
    status, detail = _described(error)
    is_api = request.url.path.startswith("/api/")
    # The pages' own scripts send a header that a browser's address bar and most programs do not.
    if not is_api or "explorer-page" in request.headers:
        detail = invalid_request(error) if isinstance(error, RequestValidationError) else refusal_for_browser(detail)
    if is_api:
        return JSONResponse({"detail": detail.encode(errors="backslashreplace").decode()}, status)
    return views.page("problem.html", request.app.state.explorer, status, detail=detail)


def create_app(gallery: Gallery, access: Access | None = None, *, threshold: float | None = None) -> FastAPI:
    """By default it answers under loopback names only."""
    explorer = Explorer(gallery, threshold)

    @asynccontextmanager
    async def running(app: FastAPI) -> AsyncIterator[None]:
        explorer.warm_up()
        yield
        explorer.close()

    # FastAPI's own documentation pages load their scripts from another host.
    app = FastAPI(
        title="ratherthan explorer",
        version=version("ratherthan"),
        docs_url=None,
        redoc_url=None,
        lifespan=running,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.explorer = explorer
    app.include_router(routes.router)
    app.include_router(views.router)
    app.mount("/static", _Scripts(packages=[("ratherthan.web", "static")]))
    for kind in (RatherthanError, HTTPException, RequestValidationError, ClientDisconnect, OSError):
        app.add_exception_handler(kind, _refuse)
    app.add_middleware(BodyLimit, limits={"/api/uploads": MAX_UPLOAD})
    app.add_middleware(Guard, access=access or Access())
    return app
