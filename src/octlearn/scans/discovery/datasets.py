"""Naming rules of the public data sets. Each applies only if the whole tree has that data set's shape."""

import os
import re
from dataclasses import dataclass

from octlearn.scans.discovery.vocabulary import has_patient_prefix, looks_like_year
from octlearn.scans.table import ScanRow


@dataclass(frozen=True)
class DatasetRule:
    """A data set's shape, as a regular expression for the end of a path with the groups `label` and `patient`.

    Attributes:
        name: The data set, for the summary.
        has_volumes: Whether the numbered files of a directory are the slices of one volume.
    """

    name: str
    expression: re.Pattern[str]
    has_volumes: bool = False


def _compile(expression: str) -> re.Pattern[str]:
    return re.compile(f"/{expression}$", re.IGNORECASE)


_COPY_SUFFIX = r"(?: ?\(\d+\))?\.\w+"
NEH = DatasetRule(
    "NEH",
    _compile(r"(?P<group>CNV|DRUSEN|NORMAL)/(?P<patient>\d+)/(?:O[DS]/)?\d{3}_(?P<label>normal|drusen|cnv)\.\w+"),
    has_volumes=True,
)
_RULES = (
    DatasetRule("Kermany", _compile(rf"(?:CNV|DME|DRUSEN|NORMAL)-(?P<patient>\d{{3,}})-\d+{_COPY_SUFFIX}")),
    DatasetRule("OCTDL", _compile(rf"(?:amd|dme|erm|no|rao|rvo|vid)_(?P<patient>\d{{6,}})_\d+{_COPY_SUFFIX}")),
    DatasetRule("Duke", _compile(r"(?P<patient>(?P<label>AMD|DME|NORMAL)\d+)/TIFFs/(?:8bitTIFFs/)?[^/]+"), True),
    DatasetRule("Noor", _compile(r"(?P<patient>(?P<label>AMD|DME|NORMAL) ?\(\d+\))(?:\.E2E)?/(?:[^/]+/)?[^/]+"), True),
    NEH,
    DatasetRule("OCTID", _compile(r"(?P<label>NORMAL|AMRD|CSR|DR|MH)\d+\.jpe?g")),
)


def match_dataset(rows: list[ScanRow], root: str) -> tuple[DatasetRule, list[dict[str, str]]] | None:
    """Return the rule that most rows follow, and for each row the fields that it gives, which may be none."""
    paths = [row["path"].replace(os.sep, "/") for row in rows]
    for rule in _RULES:
        matches = [rule.expression.search(path) for path in paths]
        fields = [match.groupdict() if match else {} for match in matches]
        if 2 * sum(map(bool, fields)) < len(rows):
            continue
        has_only_years = all(looks_like_year(found.get("patient", "")) for found in fields if found)
        directories = {name for row in rows for name in os.path.dirname(row["path"][len(root) :]).split(os.sep)}
        if not has_only_years and not any(map(has_patient_prefix, directories)):
            return rule, fields
    return None
