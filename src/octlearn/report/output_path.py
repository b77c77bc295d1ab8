"""Validation of the path that a report is written to."""

from pathlib import Path

from octlearn.errors import OctlearnError
from octlearn.scans.discovery.listing import MAPS_MARKER
from octlearn.utils.atomic import check_writable

_GENERATOR_TAG = b'<meta name="generator" content="octlearn">'


def validate_report_path(path: Path) -> None:
    """Raise if writing a report would replace a file other than an earlier report."""
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise OctlearnError(f"{path}: a report is an HTML page. Give a file name that ends in .html.")
    if path.exists():
        with path.open("rb") as stream:
            if (start := stream.read(1024)) and _GENERATOR_TAG not in start:
                raise OctlearnError(f"{path}: this file is not an octlearn report, and would be lost. Move it first.")
    check_writable(path)


def get_attachment_directory(report_path: Path) -> Path:
    """Return the directory for a report's tables and plots, or raise if that would mix them with other files."""
    directory = report_path.with_suffix(".files")
    if (
        directory.is_file()
        or directory.exists()
        and any(directory.iterdir())
        and not (directory / MAPS_MARKER).exists()
    ):
        raise OctlearnError(f"{directory}: the report's tables go here, but it holds other files. Move it first.")
    return directory
