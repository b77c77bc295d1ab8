"""The rows of the labeling page's sheet, as they are in the file."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

from octlearn.errors import OctlearnError
from octlearn.scans.sheets.columns import normalize_header
from octlearn.scans.sheets.io import iter_table_candidates
from octlearn.scans.sheets.parser import name_columns, read_sheet

Cells = dict[str, str]
# A file, a slice of it, and the series within it.
RowKey = tuple[str, str, str]
COLUMNS = ("path", "label", "patient", "slice", "volume", "eye", "visit", "status", "label_of", "drawn", "entry")
_SIGNATURE_BLOCK_BYTES = 2**16


def get_row_key(row: Mapping[str, str]) -> RowKey:
    series = re.search(r"#\d+$", row.get("volume", ""))
    return os.path.normpath(row["path"].replace("\\", "/")), row.get("slice", ""), series[0] if series else ""


def read_rows(path: Path) -> tuple[list[str], dict[RowKey, Cells]]:
    """Return the sheet's header, with octlearn's columns in their standard spelling, and its rows."""
    if not path.stat().st_size:
        return [], {}
    standard_names = {normalize_header(name): name for name in COLUMNS}
    for _, lines in iter_table_candidates(path):
        header = [standard_names.get(normalize_header(cell), cell) for cell in next(lines, [])]
        if {"path", "label"} <= set(header):
            break
    else:
        raise OctlearnError(
            f"{path}: its first row does not name `path` and `label`. Fix that, or choose another --out."
        )
    # The standard parser raises, with the cause, if the sheet is malformed.
    read_sheet(path, labels=False)
    header, rows = name_columns(header), dict[RowKey, Cells]()
    for number, cells in enumerate(lines, 2):
        row = dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
        if not any(cells) or row["path"].casefold() == "path":
            continue
        if not row["path"] or rows.setdefault(get_row_key(row), row) != row:
            raise OctlearnError(f"{path}, row {number}: its path is empty or repeated. Correct or remove the row.")
    return header, rows


def compute_file_signature(path: str) -> str:
    """Hash a file's size and three blocks of it, to recognize it after a move. Returns "" if it is unreadable."""
    try:
        size = os.path.getsize(path)
        digest = hashlib.sha256(str(size).encode())
        with open(path, "rb") as stream:
            for offset in (0, size // 2, max(0, size - _SIGNATURE_BLOCK_BYTES)):
                stream.seek(offset)
                digest.update(stream.read(_SIGNATURE_BLOCK_BYTES))
    except OSError:
        return ""
    return digest.hexdigest()[:24]
