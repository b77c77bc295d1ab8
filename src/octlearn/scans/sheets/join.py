"""Application of a sheet's rows to the scans that they refer to: by path or, without one, by patient and eye."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from octlearn.errors import OctlearnError
from octlearn.scans.findings import join_findings, split_findings
from octlearn.scans.names import create_pseudonym, normalize_class_name, normalize_name, normalize_patient_id
from octlearn.scans.sheets.columns import looks_like_eye_column, looks_like_patient_column, looks_like_visit_column
from octlearn.scans.sheets.dates import parse_date_candidates
from octlearn.scans.sheets.parser import Sheet, SheetRow
from octlearn.scans.table import LoadReport, ScanRow, update_row
from octlearn.utils.text import format_count, format_truncated_list

_ALWAYS_COPIED = ("status", "split", "scanner")
_COPIED_BY_PATH = ("patient", "eye", "visit", "drawn")


class Match(NamedTuple):
    row: SheetRow
    scan_indices: list[int]


def join_sheet(scans: list[ScanRow], sheet: Sheet, report: LoadReport, *, labels: bool = True) -> set[int]:
    """Fill `scans` from the sheet, whose paths must be absolute, and return the indices of the matched scans."""
    by_path = "path" in sheet.roles
    matches = list(match_paths(scans, sheet.rows, sheet.path) if by_path else _match_patients(scans, sheet))
    if labels:
        _check_label_scope(scans, matches, sheet)
    if sheet.adds_findings:
        matches = _merge_findings(matches)
    matches_by_scan: dict[int, list[Match]] = defaultdict(list)
    for match in matches:
        for index in match.scan_indices:
            matches_by_scan[index].append(match)
    conflicts = dict.fromkeys(filter(None, (_find_conflict(found, labels) for found in matches_by_scan.values())))
    if conflicts:
        remedy = "Keep one of each."
        if not sheet.adds_findings and any("one scan label" in conflict for conflict in conflicts):
            remedy += f" If a scan can have several findings, add --column 'findings={sheet.roles['label']}'."
        raise OctlearnError(f"{sheet.path}: conflicting rows: {format_truncated_list(conflicts, 10, '; ')}. {remedy}")

    if "label" in sheet.roles:
        for index in matches_by_scan:
            scans[index]["label"] = scans[index]["label_of"] = ""
    frame_counts = Counter(scan["path"] for scan in scans)
    # A row for one slice overrides a row for its whole volume.
    for row, indices in sorted(matches, key=lambda match: -len(match.scan_indices)):
        unit = row.label_of or _get_label_unit([scans[index] for index in indices], row)
        for index in indices:
            _apply_row(scans[index], row, unit, by_path, frame_counts[scans[index]["path"]] > 1)

    matched_numbers = {row.number for row, indices in matches if indices or row.path in report.unreadable}
    if unmatched := sorted({row.number for row in sheet.rows} - matched_numbers):
        count = format_count(len(unmatched), "row")
        report.notes.append(
            f"{os.path.basename(sheet.path)}: no scan for {count}: {format_truncated_list(unmatched, 20)}"
        )
    return set(matches_by_scan)


def _merge_findings(matches: list[Match]) -> list[Match]:
    """Give the rows that match the same scans the union of their labels."""
    findings: dict[tuple[int, ...], list[str]] = defaultdict(list)
    for row, indices in matches:
        findings[tuple(indices)] += split_findings(row.label)
    return [Match(replace(row, label=join_findings(findings[tuple(indices)])), indices) for row, indices in matches]


def note_unmatched(scans: list[ScanRow], matched: set[int], sheet: Sheet, report: LoadReport) -> None:
    if paths := dict.fromkeys(scan["path"] for index, scan in enumerate(scans) if index not in matched):
        count = format_count(len(paths), "file")
        report.notes.append(f"{os.path.basename(sheet.path)}: no row for {count}: {format_truncated_list(paths, 10)}")


def check_unused_patient_column(scans: Sequence[ScanRow], sheet: Sheet) -> None:
    """Raise if matched scans have no patient id while an unused column looks like one."""
    if "patient" in {*sheet.roles, *sheet.disabled_roles} or all(s["patient"] for s in scans if "cells" in s):
        return
    for header in sheet.unused:
        if looks_like_patient_column(header, sheet.get_values(header)):
            raise OctlearnError(
                f"{sheet.path}: there are no patient ids, but the unused column {header!r} looks like them. "
                f"Add --column 'patient={header}' if it is, or --column patient= if the sheet has none."
            )


def _check_label_scope(scans: list[ScanRow], matches: list[Match], sheet: Sheet) -> None:
    """Raise if a label would cover both eyes or several visits while an unused column could tell them apart."""
    checks: dict[str, tuple[str, Callable[[str, Sequence[str]], bool]]] = {
        "eye": ("both eyes", looks_like_eye_column),
        "visit": ("several visits", looks_like_visit_column),
    }
    for role, (scope, looks_like_role) in checks.items():
        if role in sheet.disabled_roles:
            continue
        spanning = [
            row
            for row, indices in matches
            if row.label and len({scans[index].get(role) for index in indices} - {""}) > 1
        ]
        for header in sheet.unused if spanning else ():
            row = next((row for row in spanning if row.cells[header]), None)
            if row and looks_like_role(header, sheet.get_values(header)):
                raise OctlearnError(
                    f"{sheet.path}, row {row.number}: its label would apply to {scope}, and the column {header!r} is "
                    f"unused. Add --column '{role}={header}', or --column {role}= if the label holds for {scope}."
                )


def _get_label_unit(scans: list[ScanRow], row: SheetRow) -> str:
    volumes = {scan["volume"] for scan in scans}
    if len(scans) < 2:
        return "slice"
    if not row.slice and (len(volumes) > 1 or "" in volumes) and all(scan["eye"] and scan["patient"] for scan in scans):
        return "eye"
    return "slice" if row.slice else "volume"


def _apply_row(scan: ScanRow, row: SheetRow, unit: str, by_path: bool, is_multiframe: bool) -> None:
    scan["cells"] = row.cells
    names = _ALWAYS_COPIED + (_COPIED_BY_PATH if by_path else ())
    update_row(scan, {name: value for name in names if (value := getattr(row, name))})
    if row.volume and row.path == scan["path"] and not is_multiframe:
        scan["volume"], scan["slice"] = row.volume, int(row.slice or 0)
    if row.label:
        scan["label"], scan["label_of"] = row.label, "slice" if unit == "volume" and not scan["volume"] else unit


def _find_conflict(matches: list[Match], labels: bool) -> str:
    if len(matches) < 2:
        return ""
    keys: dict[str, Callable[[str], str]] = {"patient": normalize_patient_id, "eye": str}
    if labels:
        keys |= {"label": lambda label: join_findings(map(normalize_class_name, split_findings(label))), "split": str}
    for name, key in keys.items():
        first_rows: dict[int, SheetRow] = {}
        for row, indices in matches:
            if value := getattr(row, name):
                first = first_rows.setdefault(len(indices) if name == "label" else 0, row)
                if key(getattr(first, name)) != key(value):
                    return (
                        f"rows {first.number} and {row.number} give one scan {name} {getattr(first, name)} and {value}"
                    )
    return ""


def match_paths(scans: Sequence[ScanRow], rows: Sequence[SheetRow], sheet_path: str) -> Iterator[Match]:
    """Yield, for each row, the scans in the file or directory at its absolute path."""
    by_path: dict[str, list[int]] = defaultdict(list)
    by_slice: dict[tuple[str, int], list[int]] = defaultdict(list)
    directories = {row.path for row in rows} - {scan["path"] for scan in scans}
    for index, scan in enumerate(scans):
        for path in (scan["path"], *_iter_listed_parents(scan["path"], directories)):
            by_path[path].append(index)
            by_slice[path, scan["slice"]].append(index)

    is_same_visit = _VisitMatcher(scans, rows, sheet_path)
    for row in rows:
        indices = by_path.get(row.path, [])
        if len(indices) > 1 and row.slice:
            slice_count, indices = len(indices), by_slice.get((row.path, int(row.slice)), [])
            if not indices:
                raise OctlearnError(
                    f"{sheet_path}, row {row.number}: {row.path} has no slice {row.slice}. "
                    f"Its {slice_count} slices count from 1."
                )
        if series := re.search(r"#\d+$", row.volume):
            indices = [index for index in indices if scans[index]["volume"].endswith(series[0])] or indices
        if row.eye and (len(indices) > 1 or row.requires_eye):
            indices = [index for index in indices if scans[index]["eye"] in ("", row.eye)]
        if row.visit and len({scans[index]["visit"] for index in indices}) > 1:
            indices = [index for index in indices if is_same_visit(row, scans[index]["visit"])]
        yield Match(row, indices)


def _iter_listed_parents(path: str, directories: set[str]) -> Iterator[str]:
    while directories and path != os.path.dirname(path):
        path = os.path.dirname(path)
        if path in directories:
            yield path


def _match_patients(scans: list[ScanRow], sheet: Sheet) -> Iterator[Match]:
    by_id: dict[str, list[int]] = defaultdict(list)
    by_alias: dict[str, list[int]] = defaultdict(list)
    for index, scan in enumerate(scans):
        by_id[scan["patient"]].append(index)
        by_alias[scan.get("patient_alias", "")].append(index)
    lookups = [_PatientLookup(by_id), _PatientLookup(by_alias)]
    is_same_visit = _VisitMatcher(scans, sheet.rows, sheet.path)
    for row in sheet.rows:
        candidates = next(filter(None, (lookup.find_scans(row, sheet.path) for lookup in lookups)), [])
        indices = [
            index
            for index in candidates
            if row.eye in ("", scans[index]["eye"])
            and row.slice in ("", str(scans[index]["slice"]))
            and is_same_visit(row, scans[index]["visit"])
        ]
        yield Match(row, indices)


class _PatientLookup:
    def __init__(self, indices_by_id: dict[str, list[int]]) -> None:
        self._indices = {patient: indices for patient, indices in indices_by_id.items() if patient}
        self._ids_by_key: dict[str, set[str]] = defaultdict(set)
        for patient in self._indices:
            self._ids_by_key[normalize_patient_id(patient)].add(patient)

    def find_scans(self, row: SheetRow, sheet_path: str) -> list[int]:
        exact = {row.patient, create_pseudonym(row.patient)} & self._indices.keys()
        ids = exact or self._ids_by_key.get(normalize_patient_id(row.patient), set())
        if len(ids) > 1:
            raise OctlearnError(
                f"{sheet_path}, row {row.number}: {row.patient} could be {format_truncated_list(sorted(ids))}. "
                "Write it in full."
            )
        return [index for patient in ids for index in self._indices[patient]]


class _VisitMatcher:
    def __init__(self, scans: Sequence[ScanRow], rows: Sequence[SheetRow], sheet_path: str) -> None:
        self._sheet_path = sheet_path
        self._sheet_dates = parse_date_candidates(row.visit for row in rows)
        self._scan_dates = parse_date_candidates(scan["visit"] for scan in scans)

    def __call__(self, row: SheetRow, visit: str) -> bool:
        if not row.visit or not visit or normalize_name(row.visit) == normalize_name(visit):
            return True
        sheet_dates, scan_dates = self._sheet_dates[row.visit], self._scan_dates[visit]
        if sheet_dates & scan_dates and len(sheet_dates | scan_dates) > 1:
            raise OctlearnError(
                f"{self._sheet_path}, row {row.number}: visit {row.visit} may or may not be the scan's {visit}, as the "
                "day or the month could come first. Write dates as YYYY-MM-DD."
            )
        return bool(sheet_dates & scan_dates)
