"""A report's tables as CSV files and its plots as SVG files, for a manuscript."""

import re
from collections.abc import Sequence
from pathlib import Path

from octlearn.report.output_path import get_attachment_directory
from octlearn.report.page import Section
from octlearn.report.plots import render_svg
from octlearn.scans.discovery.listing import MAPS_MARKER
from octlearn.scans.sheets.io import serialize_sheet
from octlearn.utils.atomic import write_bytes


def write_attachments(report_path: Path, sections: Sequence[Section]) -> None:
    """Replace those of an earlier report. The marker file lists them, so that no other file is removed."""
    directory, files = get_attachment_directory(report_path), {}
    for section in sections:
        if section.table is not None:
            files[f"{_make_stem(section.title)}.csv"] = serialize_sheet(section.table, Path("table.csv"))
        files |= {f"{_make_stem(caption)}.svg": render_svg(figure) for caption, figure in section.figures.items()}
    marker = directory / MAPS_MARKER
    outdated = set(marker.read_text("utf-8").split()) - files.keys() if marker.exists() else set()
    write_bytes(marker, "\n".join(files).encode())
    for name, content in files.items():
        write_bytes(directory / name, content)
    for path in [path for path in directory.iterdir() if path.name in outdated]:
        path.unlink()


def _make_stem(title: str) -> str:
    return "-".join(re.findall(r"\w+", title.partition(":")[0].lower())[:5])
