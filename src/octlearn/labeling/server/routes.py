"""The labeling page's own HTTP routes."""

from typing import Annotated, Any, Literal

from fastapi import Depends, FastAPI
from fastapi.responses import Response
from pydantic import BaseModel

from octlearn.labeling.server.app import AsciiJSONResponse, build_base_app, create_index_validator
from octlearn.labeling.server.auth import TokenAuthenticator
from octlearn.labeling.server.session import Session


class AnnotationRequest(BaseModel):
    """`was` is the label and the status that the page showed."""

    label: str = ""
    status: Literal["", "skipped", "ungradable"] = ""
    whole_volume: bool = False
    was: tuple[str, str] = ("", "")


def build_app(session: Session, authenticator: TokenAuthenticator) -> FastAPI:
    app, validate_row = build_base_app(session, authenticator, "page.html"), create_index_validator(len(session.scans))

    def respond_with_state(**fields: Any) -> Response:
        return AsciiJSONResponse(fields | session.get_state())

    @app.get("/next")
    def get_next_scan() -> Response:
        return respond_with_state(scan=session.get_next_scan())

    @app.get("/scans/{index}")
    def get_scan(index: Annotated[int, Depends(validate_row)]) -> dict[str, Any]:
        return session.get_scan(index)

    @app.get("/scans/{index}/hints")
    def get_hints(index: Annotated[int, Depends(validate_row)]) -> Response:
        return AsciiJSONResponse(session.get_hints(index))

    @app.post("/scans/{index}")
    def annotate_scan(index: Annotated[int, Depends(validate_row)], request: AnnotationRequest) -> Response:
        message = session.annotate_scan(index, request.label, request.status, request.whole_volume, request.was)
        return respond_with_state(message=message, scan=session.get_next_scan())

    @app.post("/undo")
    def undo_annotation() -> Response:
        return respond_with_state(scan=session.undo())

    @app.get("/gallery")
    def list_gallery(search: str = "") -> list[dict[str, Any]]:
        return session.list_gallery(search)

    @app.get("/progress")
    def measure_progress() -> Response:
        return AsciiJSONResponse(session.measure_progress())

    return app
