"""What a model was trained on. It contains patient ids, so it is stored next to the model directory, not in it."""

import base64
import itertools
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, ValidationError

from octlearn.errors import OctlearnError
from octlearn.prepare import fingerprint
from octlearn.scans.names import normalize_patient_id
from octlearn.utils.paths import get_sidecar_path

RECORD_SUFFIX = ".record.json"
_PUBLIC_FILE_NAME = re.compile(r"(?:CNV|DME|DRUSEN|NORMAL)(-\d+)-\d+|(?:amd|dme|erm|no|rao|rvo|vid)(_\d{7})_\d+")


def get_public_patient(path: str) -> str:
    """Return the patient in a file name of OCT2017 or OCTDL, with the separator that tells them apart, or ""."""
    match = _PUBLIC_FILE_NAME.fullmatch(Path(path).stem)
    return match[1] or match[2] if match else ""


class DatasetManifest(BaseModel):
    """Identifies a set of scans.

    Attributes:
        patients: The patient ids.
        digests: A hash of each scan's pixels.
        fingerprints: The concatenated fingerprints, in base64.
        public_patients: The patients of public data sets, as `get_public_patient` names them.
        has_missing_ids: Whether some of the scans had no patient id.
    """

    patients: list[str] = []
    digests: list[str] = []
    fingerprints: str = ""
    public_patients: list[str] = []
    has_missing_ids: bool = False

    @classmethod
    def from_table(cls, table: pd.DataFrame) -> Self:
        """Create the manifest of rows from an `ImageStore`."""
        return cls(
            patients=sorted(set(table.patient) - {""}),
            digests=list(table.digest),
            fingerprints=base64.b64encode(b"".join(row.tobytes() for row in table.fingerprint)).decode(),
            has_missing_ids=bool((table.patient == "").any()),
        )

    @property
    def has_all_ids(self) -> bool:
        return not self.has_missing_ids and (bool(self.patients) or not self.fingerprints)

    def merge(self, other: "DatasetManifest") -> "DatasetManifest":
        content = base64.b64decode(self.fingerprints) + base64.b64decode(other.fingerprints)
        return DatasetManifest(
            patients=sorted({*self.patients, *other.patients}),
            digests=self.digests + other.digests,
            fingerprints=base64.b64encode(content).decode(),
            public_patients=sorted({*self.public_patients, *other.public_patients}),
            has_missing_ids=not (self.has_all_ids and other.has_all_ids),
        )

    def contains_patients(self, patients: Iterable[str]) -> np.ndarray:
        known = set(map(normalize_patient_id, self.patients))
        return np.array([bool(patient) and normalize_patient_id(patient) in known for patient in patients], bool)

    def contains_scans(self, table: pd.DataFrame) -> np.ndarray:
        """Return a mask of the rows that show one of these scans, even renamed, resized, mirrored or saved again."""
        is_contained = table.digest.isin(self.digests).to_numpy(copy=True)
        known = np.frombuffer(base64.b64decode(self.fingerprints), np.uint8).reshape(-1, fingerprint.SIZE)
        queries = np.array(list(table.fingerprint), np.uint8).reshape(-1, fingerprint.SIZE)
        flips = itertools.product((False, True), repeat=2)
        flipped = np.concatenate([fingerprint.flip_fingerprints(queries, horizontal=h, vertical=v) for h, v in flips])
        is_contained[fingerprint.match_fingerprints(flipped, known)[:, 0] % max(1, len(queries))] = True
        if self.public_patients:
            is_contained |= table.path.map(get_public_patient).isin(self.public_patients).to_numpy(bool)
        return is_contained


class TrainingRecord(BaseModel):
    """The content of `MODEL.record.json`.

    Attributes:
        model: The checksums in the model's card, which tie the record to that model.
        labeled: The user's scans whose labels were read.
        unlabeled: The user's scans that were seen without labels, in this run or by a source model.
        source: The scans of `--source`, or those that a source model learned from. Their ids are another site's.
        pretraining: The public scans that the bundled encoder learned, if the model is built on it.
        inherited_patients: The ids of the patients whose labels a source model learned.
        has_unknown_source: Whether a source model lacked its record, so that these manifests are incomplete.
        labels: The user's labels as rows of a sheet with absolute paths, so that `review` can train on them again.
        has_source: Whether the run had a `--source`, of scans or a model.
        history: The loss and accuracy of each step.
    """

    format: int = 1
    model: list[str]
    labeled: DatasetManifest
    unlabeled: DatasetManifest
    source: DatasetManifest
    pretraining: DatasetManifest = DatasetManifest()
    inherited_patients: DatasetManifest = DatasetManifest()
    has_unknown_source: bool = False
    labels: list[dict[str, str]] = []
    has_source: bool = False
    history: list[dict[str, Any]]

    @property
    def learned_patients(self) -> DatasetManifest:
        """The ids of all patients of the user's site whose labels shaped the model, without their scans."""
        has_all_ids = self.labeled.has_all_ids and self.inherited_patients.has_all_ids
        patients = sorted({*self.labeled.patients, *self.inherited_patients.patients})
        return DatasetManifest(patients=patients, has_missing_ids=not has_all_ids)

    @cached_property
    def learned_scans(self) -> DatasetManifest:
        """All scans whose labels shaped the model."""
        return self.labeled.merge(self.source).merge(self.pretraining)


def read_record(model_directory: Path, checksums: Iterable[str]) -> TrainingRecord | None:
    """Return the model's training record, or None if there is no such file."""
    path = get_sidecar_path(model_directory, RECORD_SUFFIX)
    if not path.exists():
        return None
    remedy = "Copy it again from where the model was trained, or delete it to go on without the overlap check."
    try:
        record = TrainingRecord.model_validate_json(path.read_bytes())
        for manifest in (record.labeled, record.unlabeled, record.source, record.pretraining):
            np.frombuffer(base64.b64decode(manifest.fingerprints), np.uint8).reshape(-1, fingerprint.SIZE)
    except (OSError, ValidationError, ValueError):
        raise OctlearnError(f"{path}: the training record is truncated or damaged. {remedy}") from None
    if set(record.model) != set(checksums):
        raise OctlearnError(f"{path}: the training record belongs to another model. {remedy}")
    return record
