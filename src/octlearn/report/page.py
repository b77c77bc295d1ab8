"""One self-contained HTML page of headings, paragraphs, tables and figures. All text is escaped."""

import base64
import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class ScanFigure(NamedTuple):
    """A scan as a JPEG file. `key` is from `compute_scan_key`, and lets the labeling page link to the scan."""

    caption: str
    details: str
    jpeg: bytes
    key: str


@dataclass
class Section:
    """One heading with its content. `figures` is keyed by caption."""

    title: str
    paragraphs: list[str] = field(default_factory=list)
    table: pd.DataFrame | None = None
    figures: dict[str, "Figure"] = field(default_factory=dict)
    scans: list[ScanFigure] = field(default_factory=list)


def compute_scan_key(path: str, frame: int) -> str:
    """Identify a scan without revealing its path."""
    return hashlib.sha256(os.fsencode(f"{os.path.realpath(path)}\n{frame}")).hexdigest()[:16]


def render_page(title: str, sections: Sequence[Section]) -> str:
    templates = Environment(loader=PackageLoader("octlearn.report", ""), autoescape=True, undefined=StrictUndefined)
    return templates.get_template("page.html").render(title=title, sections=sections, data_url=_create_data_url)


def _create_data_url(image: "Figure | bytes") -> str:
    from octlearn.report.plots import render_png

    subtype, content = ("jpeg", image) if isinstance(image, bytes) else ("png", render_png(image))
    return f"data:image/{subtype};base64,{base64.b64encode(content).decode()}"
