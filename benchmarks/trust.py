"""The review of an unseen disease, and the detection of flipped labels.

python benchmarks/trust.py DATA TWIN
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measure import record_result

import octlearn


def measure_flipped_labels(draw: Path, twin: str, scratch: Path) -> None:
    rng, table = np.random.default_rng(int(draw.name)), pd.read_csv(draw / "train.csv")
    table["path"] = [str((draw / path).resolve()) for path in table.path]
    labeled = table.label.dropna()
    flipped = rng.permutation(labeled.index)[: len(labeled) // 10]
    table.loc[flipped, "label"] = [rng.choice(sorted(set(labeled) - {label})) for label in labeled[flipped]]
    table.to_csv(scratch / "flipped.csv", index=False)
    top = octlearn.train(scratch / "flipped.csv", backbone=twin).suspects.path[: len(labeled) // 5]
    record_result(
        "trust", step="flips", draw=draw.name, flipped=len(flipped), found=int(top.isin(table.path[flipped]).sum())
    )


if __name__ == "__main__":
    data, twin = Path(sys.argv[1]), sys.argv[2]
    first_draw = data / "tasks" / "to-optovue30" / "1"
    model = octlearn.train(first_draw / "train.csv", source=first_draw / "source.csv", backbone=twin)
    for disease in ("VID", "ERM"):
        table = model.predict(data / "octdl" / disease)
        is_flagged = table.review != ""
        cleared_count = int((~is_flagged & (table.prediction == "NORMAL")).sum())
        record_result("trust", disease=disease, scans=len(table), flagged=int(is_flagged.sum()), cleared=cleared_count)
    with tempfile.TemporaryDirectory() as scratch_directory:
        for draw in "123":
            measure_flipped_labels(data / "tasks" / "six90" / draw, twin, Path(scratch_directory))
