"""The HTTP application behind both pages: authentication, assets, scans' images, classes and training."""

import json
import re
from collections.abc import Awaitable, Callable
from importlib.resources import files
from typing import Annotated, Any

import numpy as np
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import HTMLResponse, JSONResponse, Response
from pydantic import BaseModel

from octlearn.errors import OctlearnError
from octlearn.labeling.server.auth import TokenAuthenticator
from octlearn.labeling.server.base_session import BaseSession, Conflict
from octlearn.report.rendering import encode_image, resize_to_fit

_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; connect-src 'self'; form-action 'none'; base-uri 'none'; frame-ancestors 'none'",
}
_THUMBNAIL_WIDTH = 320
_ASSET_TYPES = dict.fromkeys(("common.js", "page.js", "review.js"), "text/javascript")
_ASSET_TYPES |= dict.fromkeys(("page.css", "review.css"), "text/css")


class ClassRequest(BaseModel):
    """Adds the class `name` or, with `old_name`, renames that class. An empty `name` then removes it."""

    name: str
    old_name: str | None = None


class AsciiJSONResponse(JSONResponse):
    """Escapes the lone surrogates that undecodable file names contain, which UTF-8 can't encode."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()


def create_index_validator(count: int) -> Callable[[int], int]:
    def validate_index(index: int) -> int:
        if not 0 <= index < count:
            raise HTTPException(404, "No such scan.")
        return index

    return validate_index


def respond_with_image(pixels: np.ndarray | None, is_thumbnail: bool = False) -> Response:
    if pixels is None:
        raise HTTPException(404, "This scan can't be read.")
    # BMP is lossless, and over loopback faster than any compression.
    content = encode_image(resize_to_fit(pixels, _THUMBNAIL_WIDTH) if is_thumbnail else pixels, ".bmp")
    return Response(content, media_type="image/bmp")


def build_base_app(session: BaseSession, authenticator: TokenAuthenticator, page_name: str) -> FastAPI:
    app, validate_row = FastAPI(openapi_url=None), create_index_validator(len(session.scans))

    @app.middleware("http")
    async def authenticate_request(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        response = authenticator.intercept_request(request) or await call_next(request)
        response.headers.update(_HEADERS)
        return response

    @app.exception_handler(OctlearnError)
    def handle_error(request: Request, error: OctlearnError) -> Response:
        return AsciiJSONResponse({"detail": str(error)}, 409 if isinstance(error, Conflict) else 400)

    @app.get("/")
    def get_page() -> Response:
        return HTMLResponse(_read_asset(page_name).replace("TOKEN", authenticator.token))

    @app.get("/static/{name}")
    def get_asset(name: str) -> Response:
        if name not in _ASSET_TYPES:
            raise HTTPException(404, "No such file.")
        return Response(_read_asset(name).replace("TOKEN", authenticator.token), media_type=_ASSET_TYPES[name])

    @app.get("/state")
    def get_state() -> Response:
        return AsciiJSONResponse(session.get_state())

    @app.get("/scans/{index}/picture")
    def get_image(index: Annotated[int, Depends(validate_row)], small: bool = False) -> Response:
        return respond_with_image(session.images.get_pixels(index), small)

    @app.post("/classes")
    def change_class(request: ClassRequest) -> Response:
        if request.old_name is None:
            session.add_class(request.name)
        else:
            session.rename_class(request.old_name, request.name)
        return get_state()

    @app.post("/train")
    def start_training() -> Response:
        session.start_training()
        return get_state()

    @app.get("/report")
    def get_report() -> Response:
        path = session.training_job.find_report() if session.training_job else None
        if not path:
            raise HTTPException(404, "There is no report yet.")
        return HTMLResponse(_link_report(path.read_text("utf-8"), session.get_rows_by_scan_key(), authenticator.token))

    return app


def _link_report(report: str, rows_by_key: dict[str, int], token: str) -> str:
    """Add a link back to the page, and one from each scan in the report to its label."""

    def format_link(match: re.Match[str]) -> str:
        row = rows_by_key.get(match[1])
        return "" if row is None else f'<a href="/?token={token}&amp;scan={row}">Check this label</a>'

    report = report.replace("</h1>", f'</h1><p><a href="/?token={token}">Back to the scans</a></p>', 1)
    return re.sub(r"<!--scan:(\w+)-->", format_link, report)


def _read_asset(name: str) -> str:
    return files("octlearn.labeling.server").joinpath("static", name).read_text(encoding="utf-8")
