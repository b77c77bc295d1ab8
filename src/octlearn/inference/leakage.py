"""The check that keeps a model's training data out of its evaluation."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from octlearn.errors import OctlearnError
from octlearn.model.record import RECORD_SUFFIX, TrainingRecord
from octlearn.scans.table import encode_patient_ids
from octlearn.utils.text import format_count, format_truncated_list

PRETRAINED_REMEDY = (
    "The bundled encoder learned these public scans, or their patients. To measure on them, train from ImageNet "
    "weights, with --method self-training --backbone convnext_tiny.fb_in22k"
)


class Overlap(NamedTuple):
    """The rows that may be scored, the `overlap` object of the JSON output, and notes for the user."""

    table: pd.DataFrame
    summary: dict[str, Any]
    notes: list[str]


def check_overlap(
    record: TrainingRecord | None, table: pd.DataFrame, data_name: str, skip_trained: bool, other_site: bool
) -> Overlap:
    """Refuse, or with `skip_trained` drop, the patients in `table` whose labels or scans the model learned.

    Args:
        record: The model's training record.
        table: Rows from an `ImageStore`.
        data_name: The DATA argument, for messages.
        skip_trained: Whether to drop those patients instead of raising.
        other_site: Whether equal patient ids denote different people.
    """
    if not record:
        note = f"Overlap with training was not checked: this model's record (MODEL{RECORD_SUFFIX}) is not beside it."
        return Overlap(table, {"checked": False}, [note])
    is_pretrained = record.pretraining.contains_scans(table)
    is_repeated = is_pretrained | record.labeled.merge(record.source).contains_scans(table)
    has_same_id = record.learned_patients.contains_patients(table.patient) & (not other_site)
    patients = encode_patient_ids(table)
    is_trained = np.isin(patients, patients[is_repeated | has_same_id])
    counts = f"{format_count(len(set(patients[is_trained])), 'patient')} ({format_count(is_trained.sum(), 'scan')})"
    if is_trained.any() and not skip_trained:
        causes, remedy = [], "Add --skip-trained to score only the rest"
        if has_same_id.any():
            causes.append(f"ids {format_truncated_list(sorted(set(table.patient[has_same_id])))}")
            remedy += ", or --other-site if these ids are another site's"
        if is_repeated.any():
            causes.append(f"the same scans, such as {format_truncated_list(table.path[is_repeated], 1)}")
        if is_pretrained.any():
            remedy += f". {PRETRAINED_REMEDY}"
        raise OctlearnError(
            f"{data_name}: the model was trained on labels of {counts} here: {'; '.join(causes)}. "
            f"Scoring them would overstate its accuracy. {remedy}."
        )

    has_ids = bool((table.patient != "").all()) and record.learned_patients.has_all_ids
    is_seen = record.unlabeled.contains_scans(table) & ~is_trained
    is_related = record.unlabeled.contains_patients(table.patient) & ~is_trained & ~is_seen & (not other_site)
    conditions = {
        f"Not scored: {counts} whose labels were trained on.": is_trained.any(),
        f"Training saw {is_seen.sum():,} of these scans unlabeled. New scans may score lower.": is_seen.any(),
        f"Training saw unlabeled scans of the patients of {format_count(is_related.sum(), 'other scan')}.": (
            is_related.any()
        ),
        "Overlap of patients with training was not checked in full, since patient ids are missing here or in the "
        "training record. Repeated scans were looked for.": not (has_ids or other_site),
        "Overlap with the source model's training data was not checked, since it had no record.": (
            record.has_unknown_source
        ),
    }
    checks = {
        "scans_checked": not record.has_unknown_source,
        "patients_checked": other_site or has_ids and not record.has_unknown_source,
    }
    summary = {"checked": all(checks.values()), **checks}
    return Overlap(
        table[~is_trained].reset_index(drop=True),
        summary | {"skipped": int(is_trained.sum()), "seen_unlabeled": int(is_seen.sum())},
        [note for note, applies in conditions.items() if applies],
    )
