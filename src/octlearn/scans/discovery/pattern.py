"""A user's own naming scheme, such as `{label}/{patient}_{eye}_*.png`. It is the whole specification of a layout."""

import os
import re
from collections import defaultdict
from typing import Any

from octlearn.errors import OctlearnError
from octlearn.scans.names import is_placeholder_id, parse_eye, parse_split
from octlearn.scans.table import LoadReport, ScanRow, update_row
from octlearn.utils.text import format_count, format_truncated_list

_FIELDS = {
    **dict.fromkeys(("label", "patient", "visit", "volume", "split"), r"[^/]+?"),
    "eye": r"od|os|(?:right|left)(?:[-_ ]?eye)?|re|le|r|l",
    "slice": r"\d+",
}
# In `{label}{patient}`, the label is the text before the number, and the whole name is the patient id.
_LABEL_AND_PATIENT = r"(?P<patient>(?P<label>[^/\d]+?)[-_ (]*\d[^/]*?)"
_MAX_WILDCARDS = 12
_MAX_WILDCARDS_PER_NAME = 8


def compile_pattern(pattern: str) -> list[tuple[int, re.Pattern[str]]]:
    """Compile each `|`-separated alternative into its depth and a regular expression for the end of a path."""
    alternatives = pattern.replace("\\", "/").split("|")
    return [(alternative.count("/"), _compile_alternative(alternative, pattern)) for alternative in alternatives]


def _compile_alternative(alternative: str, pattern: str) -> re.Pattern[str]:
    pieces = re.split(r"(\{label\}\{patient\}|\{[^{}]*\}|\*+)", alternative)
    fields = re.findall(r"\{([^{}]*)\}", "".join(pieces[1::2]))
    per_name = max(name.count("*") + name.count("{") for name in alternative.split("/"))
    has_valid_fields = len(fields) == len(_FIELDS.keys() & fields)
    if (
        not alternative
        or not has_valid_fields
        or len(pieces) // 2 > _MAX_WILDCARDS
        or per_name > _MAX_WILDCARDS_PER_NAME
    ):
        names = ", ".join(f"{{{name}}}" for name in _FIELDS)
        raise OctlearnError(
            f"--pattern {pattern}: use the fields {names}, each at most once, and * for anything else. The limit is "
            f"{_MAX_WILDCARDS} fields and wildcards, and {_MAX_WILDCARDS_PER_NAME} within one name."
        )
    expressions = {f"{{{name}}}": f"(?P<{name}>{expression})" for name, expression in _FIELDS.items()}
    expressions["{label}{patient}"] = _LABEL_AND_PATIENT
    pieces[::2] = map(re.escape, pieces[::2])
    pieces[1::2] = [expressions.get(piece, "[^/]*?") for piece in pieces[1::2]]
    return re.compile("/" + "".join(pieces) + r"(?:\.[a-z]\w*(?:\.gz)?)?$", re.IGNORECASE)


def apply_pattern(rows: list[ScanRow], pattern: str, root: str, report: LoadReport) -> None:
    """Set the fields of `pattern` in `rows`. An alternative that spans a file's whole path below `root` comes first."""
    alternatives = compile_pattern(pattern)
    unmatched = []
    volumes: dict[str, list[ScanRow]] = defaultdict(list)
    for row in rows:
        path, depth = row["path"].replace(os.sep, "/"), row["path"].count(os.sep, len(root)) - 1
        ordered = sorted(alternatives, key=lambda alternative: alternative[0] != depth)
        match = next(filter(None, (expression.search(path) for _, expression in ordered)), None)
        if not match:
            unmatched.append(row["path"])
            continue
        fields = _parse_fields(match, pattern)
        is_volume_file = row["volume"].startswith(row["path"]) and row["slice"] > 0
        volume, slice_number = fields.pop("volume", None), fields.pop("slice", None)
        update_row(row, fields)
        if (volume or slice_number is not None) and not is_volume_file:
            parts = (os.path.dirname(row["path"]), row["patient"], row["eye"], row["visit"], volume)
            row["volume"], row["slice"] = "#".join(filter(None, parts)), slice_number or 0
            if slice_number is not None:
                volumes[row["volume"]].append(row)
    for slices in volumes.values():
        # Slices count from 1, and file names may count from 0.
        if min(row["slice"] for row in slices) == 0:
            for row in slices:
                row["slice"] += 1
    if unmatched and len(unmatched) == len(rows):
        raise OctlearnError(f"--pattern {pattern} matches no scan, such as {unmatched[0]}. Correct the pattern.")
    if unmatched:
        count, examples = format_count(len(unmatched), "scan"), format_truncated_list(unmatched, 3)
        report.notes.append(f"the pattern does not match {count}: {examples}")


def _parse_fields(match: re.Match[str], pattern: str) -> dict[str, Any]:
    fields: dict[str, Any] = match.groupdict()
    for name, parse in (("eye", parse_eye), ("split", parse_split), ("slice", int)):
        if name in fields:
            fields[name] = parse(fields[name])
    if fields.get("split") == "":
        raise OctlearnError(
            f"--pattern {pattern}: {{split}} is {match['split']!r} in {match.string}. "
            "Name the splits train, val and test, or use * there."
        )
    if is_placeholder_id(fields.get("patient", "")):
        fields.pop("patient", None)
    return fields
