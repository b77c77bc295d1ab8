"""Conversion of a scan table into the rows of a label sheet."""

import os
from pathlib import Path

import pandas as pd

from octlearn.scans.sheets.columns import get_header_role
from octlearn.scans.table import mask_missing_slices

_REQUIRED_COLUMNS = ["path", "label", "patient"]
_OPTIONAL_COLUMNS = ["slice", "volume", "eye", "visit", "status", "scanner", "drawn"]


def convert_to_sheet(table: pd.DataFrame, directory: Path) -> pd.DataFrame:
    """Return the sheet columns of `table`, with paths relative to `directory`, where the sheet will be written."""
    real_directory = directory.resolve()

    def make_relative(path: str) -> str:
        if path.startswith(f"{directory}{os.sep}"):
            return os.path.relpath(path, directory).replace(os.sep, "/")
        # `..` is relative to the real directory, not to a link to it.
        is_on_same_drive = Path(path).anchor == real_directory.anchor
        return (os.path.relpath(path, real_directory) if is_on_same_drive else path).replace(os.sep, "/")

    columns = _REQUIRED_COLUMNS + [name for name in _OPTIONAL_COLUMNS if table[name].any()]
    if table.label_of.isin(["volume", "eye"]).any():
        columns.append("label_of")
    volumes = {name: make_relative(name) if os.path.isabs(name) else name for name in set(table.volume)}
    paths, slices = table.path.map(make_relative), mask_missing_slices(table.slice)
    return table.assign(path=paths, volume=table.volume.map(volumes), slice=slices)[columns]


def append_user_columns(sheet: pd.DataFrame, user_columns: pd.DataFrame) -> pd.DataFrame:
    """Append columns that had no role. One that would gain a role when the sheet is read is renamed."""

    def rename_column(header: str) -> str:
        role = get_header_role(header)
        is_shadowed = role is None or role in sheet and header.casefold() != role
        return header if is_shadowed else f"original {header}"

    return sheet.join(user_columns.rename(columns=rename_column))
