"""The review page's own HTTP routes."""

from typing import Annotated, Literal

from fastapi import Depends, FastAPI
from fastapi.responses import Response
from pydantic import BaseModel

from octlearn.labeling.review.session import ReviewSession
from octlearn.labeling.server.app import AsciiJSONResponse, build_base_app, create_index_validator, respond_with_image
from octlearn.labeling.server.auth import TokenAuthenticator


class ReviewRequest(BaseModel):
    """`was` is the stored label or status that the page showed."""

    label: str = ""
    status: Literal["", "ungradable"] = ""
    was: str = ""


def build_review_app(session: ReviewSession, authenticator: TokenAuthenticator, unit_count: int) -> FastAPI:
    app = build_base_app(session, authenticator, "review.html")
    validate_row, validate_unit = map(create_index_validator, (len(session.scans), unit_count))

    @app.get("/units")
    def list_units(selection: str = "", search: str = "") -> Response:
        return AsciiJSONResponse(session.list_units(selection, search) | session.get_state())

    @app.get("/units/{index}")
    def get_unit(index: Annotated[int, Depends(validate_unit)]) -> Response:
        return AsciiJSONResponse(session.get_unit(index))

    @app.post("/units/{index}")
    def annotate_unit(index: Annotated[int, Depends(validate_unit)], request: ReviewRequest) -> Response:
        return AsciiJSONResponse({"message": session.annotate_unit(index, request.label, request.status, request.was)})

    @app.get("/scans/{index}/unit")
    def get_unit_of_scan(index: Annotated[int, Depends(validate_row)]) -> Response:
        return AsciiJSONResponse(session.get_unit(session.get_unit_index(index)))

    @app.get("/scans/{index}/heatmap")
    def get_heatmap(index: Annotated[int, Depends(validate_row)]) -> Response:
        return respond_with_image(session.get_overlay(index))

    @app.post("/undo")
    def undo_annotation() -> Response:
        return AsciiJSONResponse({"unit": session.undo()})

    return app
