"""A label sheet's rows, by role."""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from octlearn.errors import OctlearnError
from octlearn.scans.names import (
    EXCLUDED_STATUSES,
    is_blank,
    is_placeholder_id,
    normalize_name,
    parse_eye,
    parse_split,
    parse_status,
)
from octlearn.scans.sheets import columns as column_rules
from octlearn.scans.sheets.columns import normalize_header
from octlearn.scans.sheets.finding_columns import find_finding_columns, is_indicator_column, read_finding_labels
from octlearn.scans.sheets.io import iter_table_candidates
from octlearn.scans.sheets.paths import PathResolver
from octlearn.utils.text import format_truncated_list

_MAX_ROWS_ABOVE_HEADER = 50
_SAMPLE_SIZE = 50
_OCTDL_HEADER = {"filename", "disease", "subcategory", "condition"}
_NEH_HEADER = {"patientid", "class", "bscan", "label", "directory"}
# Columns of the tables that `predict` and `train` write.
_OUTPUT_HEADERS = {"prediction", "lookslike"}
_USABLE_STATUSES = {"ok", "good", "gradable", "gradeable", "included", "include", "accepted", "valid", "enrolled"}
_USABLE_STATUSES |= {"done", "complete", "completed", "final", "graded", "labeled", "labelled", "reviewed", "confirmed"}


class NotALabelSheet(OctlearnError):
    """The file is a table of something other than scans or labels."""


@dataclass
class SheetRow:
    """One row of a sheet. A role that the sheet lacks is "".

    Attributes:
        number: The row's number, as a spreadsheet shows it.
        cells: All cells, by header.
        requires_eye: Whether the row came from a per-eye label column, and so matches only scans of that eye.
    """

    number: int
    path: str = ""
    label: str = ""
    patient: str = ""
    eye: str = ""
    visit: str = ""
    volume: str = ""
    slice: str = ""
    status: str = ""
    split: str = ""
    scanner: str = ""
    label_of: str = ""
    drawn: str = ""
    cells: Mapping[str, str] = field(default_factory=dict)
    requires_eye: bool = False


@dataclass(frozen=True)
class Sheet:
    """A parsed label sheet.

    Attributes:
        roles: The header that each role was read from.
        unused: The other headers.
        disabled_roles: The roles that the user said no column has.
        adds_findings: Whether two rows for one scan give two findings, rather than a conflict.
    """

    path: str
    rows: list[SheetRow]
    headers: list[str]
    roles: dict[str, str]
    unused: list[str]
    disabled_roles: set[str]
    adds_findings: bool = False

    @property
    def is_octlearn_output(self) -> bool:
        return not _OUTPUT_HEADERS.isdisjoint(map(normalize_header, self.unused))

    def get_values(self, header: str) -> list[str]:
        """Return the non-empty cells of a column."""
        return [row.cells[header] for row in self.rows if not is_blank(row.cells[header])]

    def format_columns(self) -> str:
        used = ", ".join(role if role == header else f"{role}={header}" for role, header in self.roles.items())
        return f"columns: {used}" + (f"; unused: {format_truncated_list(self.unused, 30)}" if self.unused else "")


class _Table(NamedTuple):
    tab_name: str
    header_number: int
    header: list[str]
    body: Iterator[list[str]]
    is_complete: bool


def read_sheet(path: Path, columns: Mapping[str, str] | None = None, *, labels: bool = True) -> Sheet:
    """Parse a label sheet.

    Args:
        path: A CSV, TSV, Excel or OpenDocument file.
        columns: The user's header for a role, as `--column` gives it.
        labels: If false, the label, split and status columns are not validated, since the caller does not use them.
    """
    columns = columns or {}
    table = _find_table(path, columns)
    header = name_columns(table.header)
    indices = column_rules.assign_roles(table.header, columns)
    keys = [normalize_header(cell) for cell in table.header]
    for index in indices.values():
        if keys.count(keys[index]) > 1:
            raise OctlearnError(f"{path}: two columns are named {table.header[index]}. Remove or rename one.")
    body = list(_iter_data_rows(table, path))
    eye_indices = {} if "label" in indices else column_rules.find_eye_label_columns(table.header)
    finding_indices = (
        [] if "label" in indices or eye_indices else _select_finding_columns(header, body, path, columns, labels)
    )
    finding_labels = read_finding_labels(header, finding_indices, body, str(path)) if labels else []
    _infer_key_column(indices, header, [cells for _, cells in body[:_SAMPLE_SIZE]], path, columns)

    rows = []
    for row_index, (number, cells) in enumerate(body):
        values = {role: "" if is_blank(cells[index]) else cells[index] for role, index in indices.items()}
        if not any(values.values()):
            continue
        if finding_indices and labels:
            values["label"] = finding_labels[row_index]
        elif _NEH_HEADER.issubset(keys):
            # Its ids restart in each class, and each file is already one slice.
            patient = f"{cells[keys.index('class')].upper()}-{values.get('patient')}"
            values |= {"patient": patient, "slice": "", "label": values.get("label", "").upper()}
        elif _OCTDL_HEADER.issubset(keys) and values.get("label") == "NO":
            values["label"] = "NORMAL"
        variants = [values | {"eye": eye, "label": cells[index]} for eye, index in eye_indices.items()]
        for variant in variants or [values]:
            row = SheetRow(number, **variant, cells=dict(zip(header, cells, strict=True)), requires_eye=bool(variants))
            rows.append(_standardize_row(row, f"{path}, row {number}", labels))
    roles = {role: header[indices[role]] for role in column_rules.ROLES if role in indices}
    if label_indices := [*eye_indices.values(), *finding_indices]:
        roles["label"] = " and ".join(header[index] for index in label_indices)
    used = {*indices.values(), *label_indices}
    unused = [name for i, name in enumerate(header) if i not in used and (keys[i] or any(c[i] for _, c in body))]
    disabled_roles = {role for role, name in columns.items() if not name}
    return Sheet(str(path), rows, header, roles, unused, disabled_roles, bool(columns.get(column_rules.FINDINGS_ROLE)))


def _select_finding_columns(
    header: list[str], body: list[tuple[int, list[str]]], path: Path, columns: Mapping[str, str], needs_labels: bool
) -> list[int]:
    """Return the 0/1 columns of a sheet with no label column. All or none of them must look like findings."""
    stated = columns.get(column_rules.FINDINGS_ROLE, "" if columns.get("label") == "" else None)
    indices = find_finding_columns(header, stated)
    if stated is not None or not needs_labels:
        return indices
    roles = column_rules.assign_roles(header, columns).values()
    indicators = [
        i for i in range(len(header)) if i not in roles and is_indicator_column([cells[i] for _, cells in body])
    ]
    if len(indicators) > 1 and not set(indicators) <= set(indices) or indices and not indicators:
        names = ",".join(header[index] for index in indicators or indices)
        raise OctlearnError(
            f"{path}: it has no label column, and it is unclear which of {names} are findings. Name them, as in "
            f"--column 'findings={names}', or add --column findings= if none is."
        )
    return indices


def _find_table(path: Path, columns: Mapping[str, str]) -> _Table:
    tables, first_rows = [], []
    for tab_name, rows in iter_table_candidates(path):
        head = list(itertools.islice(rows, _MAX_ROWS_ABOVE_HEADER))
        first_rows += [[cell for cell in cells if cell] for cells in head[:5]]
        scores = [_score_header(cells, columns) for cells in head]
        if any(scores):
            index = scores.index(max(scores))
            body = itertools.chain(head[index + 1 :], rows)
            tables.append(_Table(tab_name, index + 1, head[index], body, scores[index] > 1))
    if not tables:
        widest: list[str] = max(first_rows, key=len, default=[])
        found = format_truncated_list(widest, 12) or "nothing"
        raise NotALabelSheet(
            f"{path}: no header row names a `path` column, or `patient` and `label` columns (found: {found}). "
            "Add a first row such as path,label,patient, or name the columns with --column ROLE=HEADER."
        )
    tables = [table for table in tables if table.is_complete] or tables
    if len(tables) > 1 and tables[0].tab_name:
        names = format_truncated_list(table.tab_name for table in tables)
        raise OctlearnError(f"{path}: several tabs hold labels ({names}). Keep one.")
    return max(tables, key=lambda table: (len(column_rules.assign_roles(table.header, columns)), len(table.header)))


def _score_header(cells: list[str], columns: Mapping[str, str]) -> int:
    """Return 2 for a row that names the roles needed to join a sheet, 1 for one that may, and 0 for any other."""
    roles = column_rules.assign_roles(cells, columns).keys()
    has_label = "label" in roles or bool(column_rules.find_eye_label_columns(cells))
    has_label = has_label or bool(find_finding_columns(cells, columns.get(column_rules.FINDINGS_ROLE)))
    if "path" in roles or has_label and "patient" in roles:
        return 2
    return int((has_label or "patient" in roles) and sum(map(bool, cells)) > 1)


def name_columns(header: list[str]) -> list[str]:
    """Give empty and repeated headers distinct names."""
    return [
        name if name and name not in header[:index] else f"{name} column {index + 1}".strip()
        for index, name in enumerate(header)
    ]


def _iter_data_rows(table: _Table, path: Path) -> Iterator[tuple[int, list[str]]]:
    width = len(table.header)
    for number, cells in enumerate(table.body, table.header_number + 1):
        if any(cells[width:]) or any("\n" in cell and _contains_rows(cell, width) for cell in cells):
            raise OctlearnError(f"{path}, row {number}: its cells don't fit the header. Check commas and quotes.")
        cells = [cell.replace("\n", " ") for cell in cells[:width]] + [""] * (width - len(cells))
        is_comment = cells[0].startswith("#") and not any(cells[1:])
        if any(cells) and cells != table.header and not is_comment:
            yield number, cells


def _contains_rows(cell: str, width: int) -> bool:
    """Return whether an unclosed quotation mark has pulled the following rows into `cell`."""
    return any(line.count(delimiter) == width - 1 > 0 for line in cell.splitlines()[1:] for delimiter in ",;\t")


def _infer_key_column(
    indices: dict[str, int], header: list[str], sample: list[list[str]], path: Path, columns: Mapping[str, str]
) -> None:
    """Add a path or patient column to `indices`, by its values, if no header names one."""
    if "path" in indices:
        return
    unused = {i: [row[i] for row in sample if row[i]] for i in range(len(header)) if i not in indices.values()}
    resolver = PathResolver(str(path.parent))
    paths = [index for index, values in unused.items() if column_rules.looks_like_path_column(values)]
    if not paths and "patient" not in indices:
        paths = [index for index, values in unused.items() if values and all(map(resolver.names_file, values))]
    ids = [i for i in unused if column_rules.has_identifier_header(header[i]) and "name" not in header[i].casefold()]
    if len(paths) == 1 and columns.get("path") != "":
        indices["path"] = paths[0]
    elif "patient" not in indices and len(ids) == 1 and not paths and columns.get("patient") != "":
        indices["patient"] = ids[0]
    elif "patient" not in indices:
        raise OctlearnError(
            f"{path}: no column says which scans a row is for (headers: {', '.join(header)}). "
            "Name one with --column path=HEADER or --column patient=HEADER."
        )


def _standardize_row(row: SheetRow, location: str, validates_labels: bool) -> SheetRow:
    eye = parse_eye(row.eye)
    if not eye and normalize_header(row.eye) not in ("", "0", "ou", "both", "unknown"):
        raise OctlearnError(f"{location}: eye {row.eye!r} is not known. Write OD or OS, or leave it empty.")
    row.eye = eye
    if row.slice:
        if not re.fullmatch(r"\d{1,9}([.,]0*)?", row.slice):
            raise OctlearnError(f"{location}: slice {row.slice!r} is not an integer. Correct it.")
        row.slice = str(int(re.split("[.,]", row.slice)[0]))
    if re.fullmatch(r"\d([.,]\d+)?E\+\d+", row.patient, re.IGNORECASE):
        raise OctlearnError(
            f"{location}: patient id {row.patient} was rounded by a spreadsheet, so different patients may share it. "
            "Format the column as text, and enter the ids again."
        )
    # pandas writes a numeric column that has a gap as 17.0.
    row.patient, row.label = (re.sub(r"^(\d+)\.0+$", r"\1", text) for text in (row.patient, row.label))
    row.patient = "" if is_placeholder_id(row.patient) else row.patient
    row.label = "" if is_blank(row.label) else row.label
    row.drawn, row.label_of = row.drawn.casefold(), row.label_of.casefold()

    split, status, split_status = parse_split(row.split), parse_status(row.status), parse_status(row.split)
    is_pool = normalize_name(row.split) in ("", "unlabeled", "unlabelled", "pool")
    if validates_labels and not (split or is_pool or split_status in EXCLUDED_STATUSES):
        raise OctlearnError(
            f"{location}: split {row.split!r} is not known. Write train, val or test, "
            "or ignore the column with --column split=."
        )
    if validates_labels and not status and normalize_name(row.status) not in {"", *_USABLE_STATUSES}:
        raise OctlearnError(
            f"{location}: status {row.status!r} is not known. Write ungradable or excluded, leave it empty, "
            "or ignore the column with --column status=."
        )
    row.split, row.status = split, split_status or status
    return row
