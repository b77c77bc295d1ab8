"""The scan table that every command works on, and the report of what was left out of it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NotRequired, TypedDict

import numpy as np
import pandas as pd

from octlearn.errors import OctlearnError
from octlearn.scans.names import EXCLUDED_STATUSES, normalize_patient_id
from octlearn.utils.text import format_count, format_counts, format_truncated_list

OPTIC_DISC = "optic disc"
# The value of `drawn` for a label that was given with a model's prediction in view.
REVIEWED = "prediction shown"


class ScanRow(TypedDict):
    """One B-scan. Unknown text values are "".

    Attributes:
        frame: Index within the file, from 0.
        slice: Index within the volume, from 1, or 0 for a scan that is in no volume.
        label_of: The unit that the label was given for: "slice", "volume" or "eye".
        drawn: The strategy by which `label` sampled the scan.
        anatomy: `OPTIC_DISC` if the file header says that the scan is not of the macula.
        patient_alias: The id in the path or header that `patient` superseded. Used for joining sheets, then dropped.
        cells: The sheet row that matched the scan, by header. Not a column of the table, since it may contain names.
    """

    path: str
    frame: int
    slice: int
    volume: str
    eye: str
    visit: str
    patient: str
    label: str
    label_of: str
    status: str
    split: str
    scanner: str
    drawn: str
    anatomy: str
    patient_alias: NotRequired[str]
    cells: NotRequired[Mapping[str, str]]


NUMBER_COLUMNS = ("frame", "slice")
TEXT_COLUMNS = tuple(
    name for name in ScanRow.__annotations__ if name in ScanRow.__required_keys__ and name not in NUMBER_COLUMNS
)
_BLANK_ROW = dict.fromkeys(TEXT_COLUMNS, "") | dict.fromkeys(NUMBER_COLUMNS, 0)


def create_row(**values: Any) -> ScanRow:
    """Return a row with the given column values, and defaults for the rest."""
    return _BLANK_ROW | values  # type: ignore[return-value]


def update_row(row: ScanRow, values: Mapping[str, Any]) -> None:
    """Set columns whose names are only known at run time."""
    row.update(values)  # type: ignore[typeddict-item]


def create_table(rows: Iterable[ScanRow]) -> pd.DataFrame:
    table = pd.DataFrame(list(rows), columns=list(_BLANK_ROW), dtype=object)
    return table.astype(dict.fromkeys(NUMBER_COLUMNS, int))


@dataclass
class LoadReport:
    """What was found while listing scans, apart from the scans.

    Attributes:
        unreadable: The cause and remedy for each file that could not be listed.
        skipped_counts: The number of files or records that are not B-scans, by kind.
        notes: What was inferred, one line each.
        sheet_headers: The headers of the label sheet that was used.
        user_columns: The sheet's columns that have no role, aligned with the table as loaded. Only `split` writes them.
    """

    unreadable: dict[str, str] = field(default_factory=dict)
    skipped_counts: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    sheet_headers: list[str] = field(default_factory=list)
    user_columns: pd.DataFrame = field(default_factory=pd.DataFrame)

    def raise_if_unreadable(self) -> None:
        if self.unreadable:
            raise OctlearnError(format_unreadable(self.unreadable))


@dataclass(frozen=True)
class Scans:
    """A data set.

    Attributes:
        name: The DATA argument as the user gave it, for messages.
        table: One row per B-scan, with the required columns of `ScanRow`.
        report: What was left out of the table.
        arrays: Pixels of scans that were passed in memory, by their `frame`.
    """

    name: str
    table: pd.DataFrame
    report: LoadReport = field(default_factory=LoadReport)
    arrays: Mapping[int, np.ndarray] | None = None

    def __len__(self) -> int:
        return len(self.table)

    def filter_rows(self, mask: Any) -> "Scans":
        return replace(self, table=self.table[np.asarray(mask)].reset_index(drop=True))

    def select_rows(self, indices: Any) -> "Scans":
        return replace(self, table=self.table.iloc[indices].reset_index(drop=True))

    def format_summary(self) -> str:
        table = self.table
        label_counts = table.label.value_counts().sort_index()
        classes = format_truncated_list((f"{name} {count:,}" for name, count in label_counts.items() if name), 12)
        patients = format_count(_count_distinct(table.patient), "patient")
        if unidentified_count := int((table.patient == "").sum()):
            patients += f" ({format_count(unidentified_count, 'scan')} with no patient id)"
        volumes = format_count(_count_distinct(table.volume), "volume")
        lines = [
            f"{self.name}: {format_count(len(table), 'scan')}, {volumes}, {patients}",
            f"  classes: {classes or 'none'}" + (f"; unlabeled {label_counts['']:,}" if "" in label_counts else ""),
        ]
        if self.report.skipped_counts:
            lines.append(f"  skipped: {format_counts(self.report.skipped_counts)}")
        return "\n".join(lines + [f"  {note}" for note in self.report.notes])


def format_unreadable(causes: Mapping[str, str]) -> str:
    """Format the cause and remedy for each unreadable path."""
    lines = format_truncated_list((f"{path}: {cause}" for path, cause in causes.items()), 10, "\n")
    return f"{format_count(len(causes), 'file')} can't be read:\n{lines}"


def get_patient_keys(table: pd.DataFrame) -> pd.Series:
    """Return a key for each row's patient. Without an id, each volume or single scan counts as its own patient."""
    scan_keys = "scan:" + table.path + ":" + table.frame.astype(str)
    fallback_keys = scan_keys.where(table.volume == "", "volume:" + table.volume)
    keys = {patient: f"patient:{normalize_patient_id(patient)}" for patient in set(table.patient)}
    return fallback_keys.where(table.patient == "", table.patient.map(keys))


def encode_patient_ids(table: pd.DataFrame) -> np.ndarray:
    """Return each row's patient as an integer from 0."""
    return np.asarray(pd.factorize(get_patient_keys(table))[0])


def is_excluded(table: pd.DataFrame) -> pd.Series:
    """Return a mask of the rows whose status keeps them out of training and evaluation."""
    return table.status.isin(EXCLUDED_STATUSES)


def has_volume_label(table: pd.DataFrame) -> pd.Series:
    """Return a mask of the slices whose label was given for their whole volume or eye."""
    return table.label_of.isin(["volume", "eye"]) & (table.volume != "")


def has_selection_bias(table: pd.DataFrame) -> bool:
    """Return whether any labeled scan was selected for its content, instead of sampled at random."""
    return bool((~table.drawn.isin(["", "random"]) & (table.label != "")).any())


def mask_missing_slices(slices: pd.Series) -> pd.Series:
    """Convert slice numbers for output, where 0 becomes an empty cell."""
    return slices.astype("Int64").where(slices > 0)


def format_scan_name(row: Any) -> str:
    return f"{row.path} (slice {row.slice})" if row.frame else str(row.path)


def _count_distinct(column: pd.Series) -> int:
    return int(column[column != ""].nunique())
