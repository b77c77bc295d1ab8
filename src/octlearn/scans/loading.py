"""Conversion of DATA, in any form that users give it, into one scan table."""

import copy
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from octlearn.errors import OctlearnError
from octlearn.scans.discovery.layout import Ambiguity, apply_layout
from octlearn.scans.discovery.listing import SHEET_SUFFIXES, list_scans, walk_directory
from octlearn.scans.discovery.pattern import apply_pattern
from octlearn.scans.findings import canonicalize_findings
from octlearn.scans.formats import get_suffix
from octlearn.scans.memory import load_arrays
from octlearn.scans.names import EXCLUDED_STATUSES, normalize_class_name, parse_status
from octlearn.scans.sheets.columns import normalize_header, validate_column_headers, validate_column_roles
from octlearn.scans.sheets.join import check_unused_patient_column, join_sheet, note_unmatched
from octlearn.scans.sheets.parser import NotALabelSheet, Sheet, read_sheet
from octlearn.scans.sheets.paths import PathResolver
from octlearn.scans.table import TEXT_COLUMNS, LoadReport, ScanRow, Scans, create_table
from octlearn.utils.logging import log_info
from octlearn.utils.paths import StrPath, get_common_directory, to_absolute_path
from octlearn.utils.text import format_truncated_list

ScanSource = StrPath | np.ndarray | Image.Image | Iterable[StrPath | np.ndarray | Image.Image]
Columns = Mapping[str, str] | None

_MAX_SHEET_DEPTH = 2
_INFERRED_ROLES = ("label", "patient")


def load_scans(
    data: ScanSource,
    pattern: str | None = None,
    columns: Columns = None,
    *,
    labels: bool = True,
    patients: bool = True,
    group_by: str | None = None,
    requires_columns: bool = True,
) -> Scans:
    """List the scans of a file, a directory, a label sheet or arrays, and log what was found.

    Args:
        data: The DATA argument.
        pattern: The `--pattern` option, which replaces all inference from paths.
        columns: The `--column` options, as the header for each role.
        labels: Whether the caller uses labels. If not, they are dropped, and their ambiguity is no error.
        patients: Whether the caller uses patient ids. If not, their ambiguity is no error.
        group_by: A column of the sheet or the table, to be copied into the column `group`.
        requires_columns: Whether a header in `columns` that the sheet lacks is an error.
    """
    validate_column_roles(columns or {})
    if isinstance(data, Image.Image) or not isinstance(data, str | os.PathLike | Iterable):
        data = [data]
    items = [data] if isinstance(data, str | os.PathLike) else data if isinstance(data, np.ndarray) else list(data)
    paths = [] if isinstance(items, np.ndarray) else [item for item in items if isinstance(item, str | os.PathLike)]
    if not paths or len(paths) < len(items):
        return load_arrays(items)

    name = str(paths[0]) if len(paths) == 1 else f"{len(paths):,} paths"
    loader = _Loader(pattern, columns or {}, labels, patients)
    rows, report = loader.load_paths(paths), loader.report
    if requires_columns:
        validate_column_headers(columns or {}, report.sheet_headers)
    if not rows:
        report.raise_if_unreadable()
        reasons = format_truncated_list([*report.notes, *report.skipped_counts], separator="; ")
        raise OctlearnError(
            f"{name}: no OCT scans found{f' ({reasons})' if reasons else ''}. "
            "Give a scan, a volume, a directory that contains them, or a label sheet."
        )
    table = _finalize_table(create_table(rows), labels)
    cells = [row.get("cells", {}) for row in rows]
    if group_by is not None:
        table["group"] = _get_group_column(table, cells, group_by, name)
    report.user_columns = pd.DataFrame(cells if loader.unused_headers else [], columns=loader.unused_headers).fillna("")
    scans = Scans(name, table, report)
    log_info(scans.format_summary())
    return scans


@dataclass
class _Loader:
    pattern: str | None
    columns: Mapping[str, str]
    needs_labels: bool
    needs_patients: bool
    report: LoadReport = field(default_factory=LoadReport)
    unused_headers: list[str] = field(default_factory=list)

    def load_paths(self, given: list[StrPath]) -> list[ScanRow]:
        paths = [str(to_absolute_path(path)) for path in given]
        for original, path in zip(given, paths, strict=True):
            if not os.path.exists(path):
                raise OctlearnError(f"{original}: no such file or directory. Check the path.")
        if len(paths) == 1 and os.path.isdir(paths[0]):
            return self._load_directory(paths[0])
        if len(paths) == 1 and get_suffix(paths[0]) in SHEET_SUFFIXES | {".txt"}:
            return self._load_sheet(self._read_sheet(paths[0]))
        files = list(dict.fromkeys(file for path in paths for file in self._expand_path(path)))
        rows, ambiguities = self._list_rows(files, get_common_directory(files))
        self._raise_if_ambiguous(ambiguities)
        return rows

    def _expand_path(self, path: str) -> list[str]:
        if os.path.isdir(path):
            return list(walk_directory(path, self.report))
        if get_suffix(path) == ".xml":
            from octlearn.scans.formats.heidelberg_xml import read_export_index

            return [path, *(os.path.join(os.path.dirname(path), name) for name in read_export_index(path))]
        return [path]

    def _list_rows(
        self, files: list[str], root: str, sheet: Sheet | None = None
    ) -> tuple[list[ScanRow], list[Ambiguity]]:
        rows = list_scans(files, self.report)
        if self.pattern:
            apply_pattern(rows, self.pattern, root, self.report)
            return rows, []
        labels, patients = (
            {getattr(row, role) for row in sheet.rows} - {""} if sheet else set() for role in _INFERRED_ROLES
        )
        return rows, apply_layout(rows, root, self.report.notes, labels, patients)

    def _raise_if_ambiguous(self, ambiguities: list[Ambiguity], supplied: Iterable[str] = ()) -> None:
        needed = {
            role
            for role, is_needed in zip(_INFERRED_ROLES, (self.needs_labels, self.needs_patients), strict=True)
            if is_needed
        }
        for ambiguity in ambiguities:
            if (needed - set(supplied)) & set(ambiguity.columns):
                raise OctlearnError(ambiguity.message)

    def _load_directory(self, directory: str) -> list[ScanRow]:
        files = list(walk_directory(directory, self.report))
        sheets = self._find_sheets(files, directory)
        rows, ambiguities = self._list_rows(files, directory, sheets[0] if len(sheets) == 1 else None)
        supplied: set[str] = set()
        if len(sheets) > 1:
            self._check_redundant_sheets(rows, sheets)
        elif sheets and rows:
            self.report.notes.append(f"using the sheet {sheets[0].path}")
            matched = self._join_sheet(rows, sheets[0])
            note_unmatched(rows, matched, sheets[0], self.report)
            if len(matched) == len(rows):
                supplied = _get_supplied_roles(sheets[0])
        self._raise_if_ambiguous(ambiguities, supplied)
        return rows

    def _find_sheets(self, files: list[str], directory: str) -> list[Sheet]:
        sheets = []
        for file in files:
            if get_suffix(file) not in SHEET_SUFFIXES or file.count(os.sep, len(directory)) > _MAX_SHEET_DEPTH:
                continue
            try:
                sheet = self._read_sheet(file)
            except OctlearnError as error:
                if not isinstance(error, NotALabelSheet) and (self.needs_labels or self.needs_patients):
                    raise
                self.report.notes.append(f"not used: {error}")
                continue
            if "label" not in sheet.roles and sheet.is_octlearn_output:
                self.report.skipped_counts["other file"] += 1
            elif sheet.rows:
                sheets.append(sheet)
        return [sheet for sheet in sheets if "label" in sheet.roles] or sheets

    def _check_redundant_sheets(self, rows: list[ScanRow], sheets: list[Sheet]) -> None:
        """Raise unless the columns that the caller needs are the same with each of several sheets as with none."""

        def get_needed_values(row: ScanRow) -> tuple[str, ...]:
            labels = (normalize_class_name(row["label"]), row["split"], row["status"]) if self.needs_labels else ()
            return (*labels, row["patient"] if self.needs_patients else "")

        names = format_truncated_list(sheet.path for sheet in sheets)
        for sheet in sheets if self.needs_labels or self.needs_patients else ():
            joined = [copy.copy(row) for row in rows]
            join_sheet(joined, sheet, LoadReport(), labels=self.needs_labels)
            if list(map(get_needed_values, joined)) != list(map(get_needed_values, rows)):
                raise OctlearnError(f"{names}: there are several label sheets. Give one of them as DATA.")
        self.report.notes.append(f"several label sheets, so none is used: {names}")

    def _load_sheet(self, sheet: Sheet) -> list[ScanRow]:
        if not sheet.rows:
            raise OctlearnError(f"{sheet.path}: it has no rows below its header. Add a row for each scan.")
        root, by_path = os.path.dirname(sheet.path), "path" in sheet.roles
        files: dict[str, None] = {}
        for path, row in {row.path if by_path else root: row for row in sheet.rows}.items():
            if os.path.isdir(path):
                files.update(dict.fromkeys(walk_directory(path, self.report)))
            elif os.path.exists(path):
                files[path] = None
            elif path:
                self.report.unreadable[path] = f"no such file; restore it, or correct row {row.number} of {sheet.path}"
        if not all(file.startswith(root + os.sep) for file in files):
            root = get_common_directory(files)
        rows, ambiguities = self._list_rows(list(files), root, sheet)
        # Only the sheet determines labels and splits, whatever the directories are named.
        for scan in rows:
            scan["label"] = scan["label_of"] = scan["split"] = ""
        matched = self._join_sheet(rows, sheet)
        self._raise_if_ambiguous(ambiguities, {"label", *_get_supplied_roles(sheet)})
        if by_path:
            return [scan for index, scan in enumerate(rows) if index in matched]
        if not matched:
            raise OctlearnError(
                f"{sheet.path}: no row matches the patient, eye and visit of a scan in its directory. "
                "Put the sheet in the scans' directory, and add a `path` column or use --pattern."
            )
        note_unmatched(rows, matched, sheet, self.report)
        return rows

    def _read_sheet(self, path: str) -> Sheet:
        sheet = read_sheet(Path(path), self.columns, labels=self.needs_labels)
        resolver = PathResolver(os.path.dirname(path))
        for row in sheet.rows:
            try:
                row.path = row.path and resolver.resolve_path(row.path)
            except OctlearnError as error:
                raise OctlearnError(f"{path}, row {row.number}: {error}") from None
        return sheet

    def _join_sheet(self, rows: list[ScanRow], sheet: Sheet) -> set[int]:
        self.report.notes.append(sheet.format_columns())
        self.report.sheet_headers, self.unused_headers = sheet.headers, sheet.unused
        matched = join_sheet(rows, sheet, self.report, labels=self.needs_labels)
        if self.needs_patients:
            check_unused_patient_column(rows, sheet)
        return matched


def _get_supplied_roles(sheet: Sheet) -> set[str]:
    """Return the roles for which the sheet makes inference from paths unnecessary."""
    has_patients = "path" in sheet.roles and any(row.patient for row in sheet.rows)
    return {"label"} & sheet.roles.keys() | ({"patient"} if has_patients else set())


def _get_group_column(table: pd.DataFrame, cells: list[Mapping[str, str]], name: str, data_name: str) -> list[str]:
    key = normalize_header(name)
    if key in TEXT_COLUMNS and table[key].any():
        return list(table[key])
    headers = {normalize_header(header): header for header in max(cells, key=len)}
    if key not in headers:
        known = {column for column in TEXT_COLUMNS if table[column].any()}.union(headers.values()) - {"label_of"}
        choices = format_truncated_list(sorted(known), 30)
        raise OctlearnError(f"--by {name}: {data_name} has no such column. Choose from {choices}.")
    return [row.get(headers[key], "") for row in cells]


def _finalize_table(table: pd.DataFrame, labels: bool) -> pd.DataFrame:
    # A label or a class directory such as `ungradable` is a status.
    statuses = table.label.map({label: parse_status(label) for label in set(table.label)})
    is_status = statuses.isin(EXCLUDED_STATUSES)
    table.loc[is_status, "status"], table.loc[is_status, "label"] = statuses[is_status], ""
    table["label"] = table.label.map(canonicalize_findings(table.label.tolist())).astype(object) if labels else ""
    table["label_of"] = table.label_of.where(table.label_of.isin(["volume", "eye"]), "slice").astype(object)
    in_volume = table[table.volume != ""]
    if len(in_volume):
        # One name on the scans of several patients, eyes or visits denotes several volumes.
        owner = in_volume.patient + "#" + in_volume.eye + "#" + in_volume.visit
        is_shared = owner.groupby(in_volume.volume).transform("nunique") > 1
        table.loc[is_shared.index[is_shared], "volume"] = (in_volume.volume + "#" + owner)[is_shared]
        volumes = table[table.volume != ""].groupby("volume", sort=False)
        is_unnumbered = volumes.slice.transform("max") == 0
        table.loc[is_unnumbered.index[is_unnumbered], "slice"] = (volumes.cumcount() + 1)[is_unnumbered]
        # A label that is on every slice only says that the volume has it, unless the labeling page wrote it.
        is_uniform = (volumes.label.transform("nunique") == 1) & (volumes.label.transform("size") > 1)
        is_uniform &= (table.drawn[is_uniform.index] == "") & (table.label_of[is_uniform.index] == "slice")
        table.loc[is_uniform.index[is_uniform], "label_of"] = "volume"
    table.loc[table.label == "", "label_of"] = ""
    return table
