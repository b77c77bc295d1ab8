"""The kinds of findings that `audit` reports, with the meaning and remedy of each."""

import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from octlearn.auditing.shortcuts import find_shortcuts
from octlearn.prepare.preprocessing import BLANK_CONTRAST
from octlearn.prepare.retina import WHOLE_SCAN
from octlearn.scans.names import normalize_patient_id
from octlearn.scans.table import format_scan_name
from octlearn.utils.text import format_count, format_truncated_list

_IMBALANCE_RATIO = 3
_CHECK_CROPS = "Nothing, if `octlearn audit --contact-sheet FILE.png` shows the retina in each crop."
# For each kind: the unit that is counted, the meaning, and the remedy.
_KINDS = {
    "shared-patients": (
        "patient",
        "Each is in more than one split, so a test on them overstates the accuracy on new patients.",
        "Split again with `octlearn split`. `train` leaves out the patients of a test split by itself.",
    ),
    "duplicates": (
        "group",
        "Each group is one scan, copied, saved again, resized, cropped or mirrored. It counts more than once.",
        "Keep one of each. `octlearn split` keeps a group on one side.",
    ),
    "duplicates-across-splits": (
        "group",
        "The same scan is in more than one split, so a model is tested on what it was trained on.",
        "Split again with `octlearn split`.",
    ),
    "duplicates-across-patients": (
        "group",
        "The same scan is filed under several patient ids, so a split by id alone can leak.",
        "Give each person one id, or split with `octlearn split`.",
    ),
    "conflicting-labels": (
        "group",
        "The same scan has different labels, so at least one is wrong or incomplete.",
        "Have the scan graded again, and keep one label.",
    ),
    "class-imbalance": (
        "class",
        f"Each has under 1/{_IMBALANCE_RATIO} of the scans of the largest class. Plain accuracy hides errors on them.",
        "Judge by balanced accuracy, and label more of these. The default method already samples classes evenly.",
    ),
    "broken": ("file", "They can't be read, and `train` stops at them.", "Copy or export them again, or remove them."),
    "blank": ("scan", "They show nothing.", "Remove them, or give them the status `ungradable` in the sheet."),
    "no-retina": (
        "scan",
        "No retina was found, so they are used whole. They may be poor scans, or no B-scans at all.",
        "Look at them, and remove those that are not macular B-scans.",
    ),
    "cropped": ("scan", "Each is part of a larger image, and only its panel is used.", _CHECK_CROPS),
    "inverted": ("scan", "They are dark on bright, and are inverted before use.", _CHECK_CROPS),
    "flipped": ("scan", "They are upside down, and are flipped before use.", _CHECK_CROPS),
    "several-b-scans": (
        "scan",
        "Each image holds more than one B-scan, and only the largest is used.",
        "Export one B-scan per image.",
    ),
    "shortcuts": (
        "cue",
        "It predicts the class with no look at the retina. A model can learn it, and then fail elsewhere.",
        "Collect and export every class in the same way, and test on scans from another source.",
    ),
    "missing-patient-ids": (
        "scan",
        "Their patient is unknown, so one person's scans may land on both sides of a split unnoticed.",
        "Add a `patient` column to a sheet, or describe the file names with --pattern.",
    ),
}


@dataclass(frozen=True)
class Finding:
    kind: str
    items: list[dict[str, Any]]

    @property
    def count(self) -> int:
        return len(self.items)

    def to_dict(self) -> dict[str, Any]:
        _, meaning, remedy = _KINDS[self.kind]
        return {"kind": self.kind, "count": self.count, "meaning": meaning, "remedy": remedy, "items": self.items}

    def __str__(self) -> str:
        unit, meaning, remedy = _KINDS[self.kind]
        lines = ("; ".join(f"{key}: {_format_value(value)}" for key, value in item.items()) for item in self.items)
        body = f"{meaning}\nWhat to do: {remedy}\n" + textwrap.indent(format_truncated_list(lines, 5, "\n"), "- ")
        return f"{self.kind}: {format_count(self.count, unit)}\n{textwrap.indent(body, '  ')}"


@dataclass(frozen=True, repr=False)
class Audit:
    scans: int
    patients: int
    classes: dict[str, int]
    findings: list[Finding]

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"findings": [finding.to_dict() for finding in self.findings]}

    def __repr__(self) -> str:
        summary = f"{format_count(len(self.findings), 'finding')} in {format_count(self.scans, 'scan')}."
        hint = " --json lists every item." if self.findings else ""
        return "\n\n".join([summary + hint, *map(str, self.findings)])


def collect_findings(table: pd.DataFrame, duplicates: list[list[int]], unreadable: Mapping[str, str]) -> Audit:
    """Examine rows from an `ImageStore`, given the row indices of each group of `duplicates`."""
    is_blank = table.contrast < BLANK_CONTRAST
    counts = table.label[table.label != ""].value_counts()
    items = {
        "shared-patients": list(_find_shared_patients(table)),
        **_describe_duplicates(table, duplicates),
        "class-imbalance": [
            {"class": name, "scans": n} for name, n in counts.items() if n * _IMBALANCE_RATIO < counts.max()
        ],
        "broken": [{"file": path, "cause": cause} for path, cause in unreadable.items()],
        "blank": _list_scan_names(table[is_blank]),
        "no-retina": _list_scan_names(table[(table.region == WHOLE_SCAN) & ~is_blank]),
        "cropped": _list_scan_names(
            table.loc[[row.panel.box != (0, 0, row.width, row.height) for row in table.itertuples()]]
        ),
        "inverted": _list_scan_names(table.loc[[panel.is_inverted for panel in table.panel]]),
        "flipped": _list_scan_names(table.loc[[panel.is_flipped for panel in table.panel]]),
        "several-b-scans": _list_scan_names(table.loc[[panel.count > 1 for panel in table.panel]]),
        "shortcuts": [shortcut._asdict() for shortcut in find_shortcuts(table)],
        "missing-patient-ids": _list_scan_names(table[table.patient == ""]),
    }
    findings = [Finding(kind, found) for kind, found in items.items() if found]
    return Audit(len(table), len(set(table.patient) - {""}), counts.sort_index().to_dict(), findings)


def _find_shared_patients(table: pd.DataFrame) -> Iterator[dict[str, Any]]:
    identified = table[(table.patient != "") & (table.split != "")]
    patient_splits = identified.assign(key=identified.patient.map(normalize_patient_id)).drop_duplicates(
        ["key", "split"]
    )
    for _, rows in patient_splits[patient_splits.duplicated("key", keep=False)].groupby("key"):
        yield {"patient": rows.patient.iloc[0], "splits": sorted(rows.split)}


def _describe_duplicates(table: pd.DataFrame, duplicates: list[list[int]]) -> dict[str, list[dict[str, Any]]]:
    rows = list(table.itertuples())
    groups = [[rows[index] for index in group] for group in duplicates]
    items: dict[str, list[dict[str, Any]]] = {
        "duplicates": [
            {"scans": list(map(format_scan_name, g)), "exact": len({row.digest for row in g}) == 1} for g in groups
        ]
    }
    kind_by_column = {
        "split": "duplicates-across-splits",
        "patient": "duplicates-across-patients",
        "label": "conflicting-labels",
    }
    for column, kind in kind_by_column.items():
        values = (sorted({getattr(row, column) for row in group} - {""}) for group in groups)
        items[kind] = [
            {"scans": list(map(format_scan_name, group)), f"{column}s": differing}
            for group, differing in zip(groups, values, strict=True)
            if len(differing) > 1
        ]
    return items


def _list_scan_names(table: pd.DataFrame) -> list[dict[str, Any]]:
    return [{"scan": format_scan_name(row)} for row in table.itertuples()]


def _format_value(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return (
        format_truncated_list(value)
        if isinstance(value, list)
        else f"{value:.0%}"
        if isinstance(value, float)
        else str(value)
    )
