"""Reconciliation of the patient ids in paths with those in file headers."""

from collections import defaultdict
from collections.abc import Sequence

from octlearn.scans.discovery.vocabulary import has_patient_prefix
from octlearn.scans.names import normalize_patient_id
from octlearn.scans.table import ScanRow
from octlearn.utils.text import format_truncated_list


def merge_patient_ids(rows: Sequence[ScanRow], path_ids: Sequence[str], notes: list[str]) -> str:
    """Set each row's patient from its header and from its id in `path_ids`.

    Returns:
        A description of the conflict if the two disagree and neither is clearly right, else "".
    """
    header_ids_by_path_id: dict[str, set[str]] = defaultdict(set)
    path_ids_by_header_id: dict[str, set[str]] = defaultdict(set)
    keys = {path_id: normalize_patient_id(path_id) for path_id in set(path_ids)}
    for row, path_id in zip(rows, path_ids, strict=True):
        if path_id and row["patient"]:
            header_ids_by_path_id[keys[path_id]].add(row["patient"])
            path_ids_by_header_id[row["patient"]].add(keys[path_id])
    has_split_patient = any(len(ids) > 1 for ids in header_ids_by_path_id.values())
    has_shared_header = any(len(ids) > 1 for ids in path_ids_by_header_id.values())
    are_explicit = all(map(has_patient_prefix, filter(None, keys)))

    is_header_constant = len(path_ids_by_header_id) == 1 and has_shared_header
    prefers_path = is_header_constant or has_split_patient and are_explicit and not has_shared_header
    conflict = ""
    if prefers_path:
        cause = "all headers have one id" if is_header_constant else "the header ids change within a patient"
        notes.append(f"patient ids are taken from the paths, since {cause}")
    elif has_split_patient or has_shared_header and are_explicit:
        disputed = {key for key, ids in header_ids_by_path_id.items() if len(ids) > 1}
        disputed = disputed.union(*(ids for ids in path_ids_by_header_id.values() if len(ids) > 1))
        names = format_truncated_list(sorted(name for name, key in keys.items() if key in disputed), 3)
        conflict = f"the patient ids in the file headers do not match {names} one to one"

    for row, path_id in zip(rows, path_ids, strict=True):
        header_ids = header_ids_by_path_id.get(keys[path_id], set())
        # Files without a header take the header id of the other files of their patient.
        header_id = row["patient"] or (next(iter(header_ids)) if len(header_ids) == 1 else "")
        preferred, other = (path_id, header_id) if prefers_path else (header_id, path_id)
        row["patient"], row["patient_alias"] = preferred or other, other
    return conflict
