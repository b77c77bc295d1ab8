"""CSV, TSV and Excel files as rows of text, and tables as CSV in which a spreadsheet runs no formula."""

import csv
import datetime
import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd

from octlearn.errors import OctlearnError, UnreadableScan
from octlearn.scans.formats.limits import MAX_SHEET_ROWS, MAX_TEXT_BYTES, check_size
from octlearn.utils.atomic import write_bytes

# A leading apostrophe makes a spreadsheet take the rest as text.
_FORMULA_START = r"'*[=+\-@\t\r]"
_NEEDS_ESCAPE = re.compile(f"^(?={_FORMULA_START})")
_ESCAPE = re.compile(f"^'(?={_FORMULA_START})")


def iter_table_candidates(path: Path) -> Iterator[tuple[str, Iterator[list[str]]]]:
    """Yield each way to read the file as a table, with its name: a workbook's tabs, or text per delimiter."""
    try:
        check_size(path.stat().st_size, MAX_TEXT_BYTES)
        if path.suffix.lower() in (".csv", ".tsv", ".txt"):
            text = path.read_text(encoding="utf-8-sig")
            if text.count("\n") > MAX_SHEET_ROWS:
                raise OctlearnError(f"{path}: it has more rows than the limit of {MAX_SHEET_ROWS:,}. Split it.")
            for delimiter in ",;\t|":
                yield (
                    "",
                    _iter_text_rows(path, csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)),
                )
        else:
            for name, rows in _iter_worksheets(path):
                yield name, _iter_text_rows(path, rows)
    except UnicodeDecodeError:
        raise OctlearnError(f'{path}: it is not UTF-8 text. Save it as "CSV UTF-8" or as .xlsx.') from None
    except (OSError, UnreadableScan) as error:
        raise OctlearnError(f"{path}: can't be read ({getattr(error, 'strerror', None) or error}).") from None


def write_sheet(table: pd.DataFrame, path: Path) -> None:
    """Write `table` atomically, as TSV if `path` ends in .tsv and as CSV otherwise."""
    write_bytes(path, serialize_sheet(table, path))


def serialize_sheet(table: pd.DataFrame, path: Path) -> bytes:
    """Return the content that `write_sheet` writes to `path`, with formulas escaped."""
    escaped = table.map(_escape_formula).rename(columns=_escape_formula)
    text = escaped.to_csv(index=False, float_format="%.6f", lineterminator="\n", sep=_get_delimiter(path))
    # Excel reads accents correctly only after a byte-order mark, which simpler readers do not expect.
    return text.encode("utf-8" if text.isascii() else "utf-8-sig", errors="backslashreplace")


def _escape_formula(cell: object) -> object:
    return _NEEDS_ESCAPE.sub("'", cell) if isinstance(cell, str) else cell


def _get_delimiter(path: Path) -> str:
    return "\t" if path.suffix.lower() == ".tsv" else ","


def _iter_worksheets(path: Path) -> Iterator[tuple[str, Iterable[list]]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                check_size(sum(member.file_size for member in archive.infolist()), 4 * MAX_TEXT_BYTES)
        with CalamineWorkbook.from_path(path) as workbook:
            for name in workbook.sheet_names:
                supports_merged_cells = path.suffix.lower() != ".ods"
                tab = workbook.get_sheet_by_name(name, load_merged_cells=supports_merged_cells)
                if tab.end and tab.end[0] >= MAX_SHEET_ROWS:
                    raise OctlearnError(f"{path}: it has more rows than the limit of {MAX_SHEET_ROWS:,}. Split it.")
                rows = tab.to_python(skip_empty_area=False)
                # A cell that is merged over several rows applies to each of them.
                for (top, column), (bottom, _) in (tab.merged_cell_ranges or []) if supports_merged_cells else []:
                    for row in rows[top + 1 : bottom + 1]:
                        row[column : column + 1] = rows[top][column : column + 1]
                yield name, rows
    except (CalamineError, zipfile.BadZipFile):
        raise OctlearnError(f"{path}: the workbook is damaged or has a password. Save it again without.") from None


def _iter_text_rows(path: Path, rows: Iterable[list]) -> Iterator[list[str]]:
    try:
        for row in rows:
            yield [_format_cell(cell) for cell in row]
    except csv.Error as error:
        raise OctlearnError(f"{path}: it is not valid CSV ({error}). Check its quotation marks.") from None


def _format_cell(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return cell.date().isoformat()
    text = str(cell).strip()
    return _ESCAPE.sub("", text) if text[:1] == "'" else text
