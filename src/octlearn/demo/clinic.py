"""A synthetic clinic's export for the tutorial: a DICOM volume for each eye and visit, and an Excel sheet."""

from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
from pydicom import Dataset, FileMetaDataset, uid

from octlearn.scans.synthetic import Scanner, generate_scan

_NUM_PATIENTS, _NUM_RETURNING_PATIENTS, _NUM_SLICES = 24, 4, 7
_LABELS = ("NORMAL", "DME", "DRUSEN", "NORMAL", "DME; DRUSEN")
_SCANNER = Scanner(186, 288, speckle=0.15, background=0.06, gamma=0.9)


def write_clinic(directory: Path, rng: np.random.Generator) -> None:
    rows = []
    for index in range(_NUM_PATIENTS):
        patient = {"Patient ID": f"S{index + 1:03}", "Age": int(rng.integers(50, 90)), "Sex": rng.choice(["F", "M"])}
        for visit in [date(2024, 1, 1 + index), date(2024, 7, 1 + index)][: 1 + (index < _NUM_RETURNING_PATIENTS)]:
            for side, eye in enumerate(("OD", "OS")):
                label = _LABELS[(2 * index + side) % len(_LABELS)]
                path = directory / str(patient["Patient ID"]) / f"{visit}_{eye}.dcm"
                _write_volume(path, _generate_volume(label, rng), str(patient["Patient ID"]), eye, visit)
                findings = {name: int(name.upper() in label) for name in ("DME", "Drusen")}
                rows.append({**patient, "Eye": eye, "Visit date": visit, **findings})
    pd.DataFrame(rows).to_excel(directory / "grading.xlsx", index=False)


def _generate_volume(label: str, rng: np.random.Generator) -> np.ndarray:
    """A disease shows on the three central slices."""
    offsets = np.abs(np.arange(_NUM_SLICES) - _NUM_SLICES // 2)
    return np.stack([generate_scan(label if offset <= 1 else "NORMAL", rng, _SCANNER) for offset in offsets])


def _write_volume(path: Path, volume: np.ndarray, patient: str, eye: str, visit: date) -> None:
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.set_pixel_data(volume, "MONOCHROME2", 8)
    dataset.SOPClassUID, dataset.Modality, dataset.Manufacturer = (
        uid.OphthalmicTomographyImageStorage,
        "OPT",
        "Synthetic",
    )
    dataset.PatientID, dataset.ImageLaterality, dataset.StudyDate = (
        patient,
        {"OD": "R", "OS": "L"}[eye],
        f"{visit:%Y%m%d}",
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
