"""The predictions file, which is replaced only if nobody has edited it."""

from pathlib import Path

import pandas as pd

from octlearn.errors import OctlearnError
from octlearn.model.saved import compute_checksum
from octlearn.scans.sheets.io import serialize_sheet
from octlearn.utils.atomic import check_writable, write_bytes, write_text
from octlearn.utils.paths import StrPath


def validate_predictions_path(path: Path, input_path: StrPath | None = None) -> None:
    """Raise unless `path` is free, or is exactly as `write_predictions` left it."""
    if path.suffix.lower() not in (".csv", ".tsv") or path.is_dir():
        raise OctlearnError(f"--out {path}: predictions are written as CSV. Give a file name that ends in .csv.")
    if path.exists() and path.stat().st_size and compute_checksum(path.read_bytes()) not in _read_checksums(path):
        raise OctlearnError(
            f"--out {path}: this file holds something other than predictions, or may have been edited since they were "
            "written. Choose another --out, or delete it."
        )
    if input_path and path.exists() and Path(input_path).exists() and path.samefile(input_path):
        raise OctlearnError(f"--out {path}: as the input, it holds something other than predictions. Choose another.")
    check_writable(path)


def write_predictions(table: pd.DataFrame, path: Path) -> None:
    """Write the table, and its checksum into a hidden file next to it."""
    # The file may have been edited while the scans were predicted.
    validate_predictions_path(path)
    content = serialize_sheet(table, path)
    # The current file's checksum stays valid, in case the next write fails.
    versions = [content, path.read_bytes()] if path.exists() else [content]
    write_text(_get_checksum_path(path), "\n".join(map(compute_checksum, versions)))
    write_bytes(path, content)


def _get_checksum_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.sha256")


def _read_checksums(path: Path) -> list[str]:
    checksum_path = _get_checksum_path(path)
    return checksum_path.read_text(errors="replace").split() if checksum_path.is_file() else []
