"""Sheets that have a 0/1 column for each finding."""

from collections.abc import Sequence

from octlearn.errors import OctlearnError
from octlearn.scans.discovery.vocabulary import is_finding_name
from octlearn.scans.findings import join_findings
from octlearn.scans.names import is_blank, is_healthy, normalize_name
from octlearn.scans.sheets.columns import normalize_header

HEALTHY_LABEL = "NORMAL"
_PRESENT = {"1", "1/0", "1,0", "yes", "y", "true", "x", "present", "ja", "oui", "wahr", "✓"}
_ABSENT = {"0", "0/0", "0,0", "no", "n", "false", "absent", "nein", "non", "falsch"}


def find_finding_columns(header: Sequence[str], stated: str | None) -> list[int]:
    """Return the columns that `--column findings=A,B` names or, without it, those named after two or more diagnoses."""
    if stated is None:
        indices = [index for index, name in enumerate(header) if is_finding_name(name)]
    else:
        keys = set(map(normalize_header, stated.split(",")))
        indices = [index for index, name in enumerate(header) if normalize_header(name) in keys - {""}]
    return indices if len(indices) > 1 else []


def is_indicator_column(values: Sequence[str]) -> bool:
    keys = {normalize_name(value) for value in values if not is_blank(value)}
    return bool(keys) and keys <= _PRESENT | _ABSENT


def read_finding_labels(
    header: Sequence[str], indices: list[int], body: list[tuple[int, list[str]]], path: str
) -> list[str]:
    """Return each row's label. With no finding a row is healthy, and with no cell filled it is unlabeled."""
    # In a column that only marks what is present, an empty cell means absent.
    has_absent = {index: any(normalize_name(cells[index]) in _ABSENT for _, cells in body) for index in indices}
    healthy, labels = next((header[index] for index in indices if is_healthy(header[index])), None), []
    for number, cells in body:
        values = {index: "" if is_blank(cells[index]) else normalize_name(cells[index]) for index in indices}
        for index, value in values.items() if any(values.values()) else ():
            if value not in _PRESENT | _ABSENT and (value or has_absent[index]):
                raise OctlearnError(
                    f"{path}, row {number}: {header[index]} is {cells[index]!r}. Write 1 or 0 for every finding, or "
                    "leave all of them empty."
                )
        label = join_findings(header[index] for index, value in values.items() if value in _PRESENT)
        labels.append(label or (HEALTHY_LABEL if any(values.values()) and not healthy else ""))
    return labels
