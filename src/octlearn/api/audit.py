"""`audit`: find leaks, duplicates, broken scans and shortcuts."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

import pandas as pd

from octlearn.auditing.duplicates import COMPARISON_CONFIG, find_duplicate_groups
from octlearn.auditing.findings import Audit, collect_findings
from octlearn.errors import OctlearnError
from octlearn.prepare.store import ImageStore
from octlearn.report.contact_sheet import render_contact_sheet
from octlearn.scans.findings import canonicalize_findings
from octlearn.scans.loading import Columns, load_scans
from octlearn.scans.sheets.columns import validate_column_headers
from octlearn.utils.atomic import write_bytes
from octlearn.utils.paths import StrPath


def audit(
    *data: StrPath, pattern: str | None = None, columns: Columns = None, contact_sheet: StrPath | None = None
) -> Audit:
    """Examine data for problems that would distort a result.

    Args:
        *data: Files, directories or label sheets. Each of several is a split, unless it has splits of its own.
        pattern: A naming scheme for the paths, which replaces all inference from them.
        columns: The sheet's header for a role, such as `{"patient": "Hospital No"}`.
        contact_sheet: A new PNG file, in which to show scans beside their crops.

    Returns:
        The findings, each with its meaning and remedy.
    """
    if not data or not all(isinstance(path, str | PathLike) for path in data):
        raise OctlearnError("Give `audit` one or more files, directories or label sheets.")
    if contact_sheet is not None and (Path(contact_sheet).suffix.lower() != ".png" or Path(contact_sheet).exists()):
        raise OctlearnError(f"--contact-sheet {contact_sheet}: give the name of a new file that ends in .png.")
    datasets = [load_scans(path, pattern, columns, requires_columns=False) for path in data]
    validate_column_headers(columns or {}, [header for scans in datasets for header in scans.report.sheet_headers])
    if len(datasets) > 1:
        datasets = [replace(scans, table=scans.table.replace({"split": {"": scans.name}})) for scans in datasets]
    store = ImageStore(COMPARISON_CONFIG)
    results = [store.add_scans(scans) for scans in datasets]
    table = pd.concat([result.table for result in results], ignore_index=True)
    table["label"] = table.label.map(canonicalize_findings(table.label.tolist()))
    unreadable = {path: cause for result in results for path, cause in result.unreadable.items()}
    if contact_sheet is not None and len(table):
        write_bytes(Path(contact_sheet), render_contact_sheet(table, store))
    return collect_findings(table, find_duplicate_groups(table, store), unreadable)
