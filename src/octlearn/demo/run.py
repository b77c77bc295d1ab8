"""`demo`: adapt from one synthetic scanner to another, then predict and evaluate."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from octlearn.api.train import train
from octlearn.demo.clinic import write_clinic
from octlearn.errors import OctlearnError
from octlearn.scans.sheets.io import write_sheet
from octlearn.scans.synthetic import CLASSES, SCANNER_A, SCANNER_B, Scanner, generate_scan
from octlearn.utils.atomic import check_writable
from octlearn.utils.logging import log_info

_MARKER_FILE = "SYNTHETIC.txt"


def run_demo(out: str | os.PathLike[str], clinic: bool = False) -> str:
    """Write the demo's files into `out`, and return its report. With `clinic`, write only the tutorial's export."""
    directory = Path(out)
    if (
        directory.exists()
        and not (directory / _MARKER_FILE).exists()
        and (directory.is_file() or any(directory.iterdir()))
    ):
        raise OctlearnError(f"{directory}: it holds other files. Choose an empty or new directory for --out.")
    check_writable(directory / _MARKER_FILE)
    (directory / _MARKER_FILE).write_text(
        "Every scan here was drawn by `octlearn demo`, which replaces these files when rerun.\n"
    )

    rng = np.random.default_rng(0)
    if clinic:
        write_clinic(directory, rng)
        return f"Wrote a synthetic clinic's DICOM volumes and its sheet, grading.xlsx, to {directory}."
    log_info("Drawing synthetic scans from two simulated scanners.")
    source_sheet = _write_dataset(directory, "public", SCANNER_A, rng, count=120, labeled_count=120)
    target_sheet = _write_dataset(directory, "clinic", SCANNER_B, rng, count=120, labeled_count=12)
    test_sheet = _write_dataset(directory, "new", SCANNER_B, rng, count=90, labeled_count=90)
    model = train(
        target_sheet,
        directory / "model",
        source=source_sheet,
        overwrite=True,
    )
    model.predict(test_sheet, directory / "predictions.csv")
    return (
        f"{model.evaluate(test_sheet)}\n\nThese scans are synthetic, and say nothing of the accuracy on real ones.\n"
        f"The scans, sheets, model and predictions are in {directory}. To go on:\n"
        f"  octlearn train YOUR_SCANS --out model\n  octlearn predict model NEW_SCANS --out predictions.csv"
    )


def _write_dataset(
    directory: Path, name: str, scanner: Scanner, rng: np.random.Generator, count: int, labeled_count: int
) -> Path:
    (directory / name).mkdir(exist_ok=True)
    rows = []
    for index in range(count):
        label, path = CLASSES[index % len(CLASSES)], f"{name}/synthetic-{index:03}.png"
        Image.fromarray(generate_scan(label, rng, scanner)).save(directory / path, compress_level=1)
        rows.append({"path": path, "label": label if index < labeled_count else "", "patient": f"{name}-{index:03}"})
    write_sheet(pd.DataFrame(rows), directory / f"{name}.csv")
    return directory / f"{name}.csv"
