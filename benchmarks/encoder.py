"""What the linear probe and the starter do on noisy scans, unknown diseases, several findings and volumes.

    python benchmarks/encoder.py DATA TWIN estimate|findings|volumes
    python benchmarks/encoder.py DIRECTORY starter noise|holes

TWIN is the encoder that was pretrained on Kermany alone, for which OCTDL is a new scanner. The directory of `noise`
has a subdirectory of frames for each Bioptigen case, with its average.tif. That of `holes` has *_baseline_*.tiff files.
"""

import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measure import record_result
from PIL import Image

import octlearn
from octlearn.inference.aggregation import aggregate_slice_probabilities
from octlearn.labeling.sampling.features import iter_scan_features
from octlearn.metrics.calibration import compute_calibration_error
from octlearn.metrics.classification import compute_metrics
from octlearn.metrics.evaluation import estimate_table_metrics
from octlearn.model.graph import read_head
from octlearn.model.saved import GRAPH_FILE
from octlearn.prepare.retina import WHOLE_SCAN, find_retina
from octlearn.prepare.straighten import straighten, stretch_contrast
from octlearn.scans.formats import read_frames
from octlearn.scans.formats.grayscale import convert_to_grayscale
from octlearn.scans.loading import load_scans

THREE_CLASSES, SIX_CLASSES = ["AMD", "DME", "NORMAL"], ["AMD", "DME", "ERM", "NORMAL", "RVO", "VID"]
_FEATURES: dict[str, np.ndarray] = {}


def split_octdl(data: Path, classes: list[str], rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
    table = load_scans(data / "octdl").table[["path", "label", "patient"]]
    table = table[table.label.isin(classes)].sample(frac=1, random_state=rng)
    is_training = table.patient.isin(rng.permutation(table.patient.unique())[::2])
    return table[is_training], table[~is_training]


def write_sheet(table: pd.DataFrame, path: Path) -> Path:
    table.to_csv(path, index=False)
    return path


def hide_labels(table: pd.DataFrame, labels_per_class: int) -> pd.DataFrame:
    return table.assign(label=table.label.where(table.groupby("label").cumcount() < labels_per_class))


def measure_estimate(data: Path, twin: str, scratch: Path) -> None:
    """100 draws of labels, in turn: three or six classes, each with and without unlabeled scans."""
    rows = []
    for seed in range(100):
        classes, has_pool = (THREE_CLASSES, SIX_CLASSES)[seed % 2], seed % 4 < 2
        training, test = split_octdl(data, classes, np.random.default_rng(seed))
        training = hide_labels(training, 15)
        model = octlearn.train(
            write_sheet(training if has_pool else training.dropna(), scratch / "a.csv"), backbone=twin
        )
        logits = read_head(model.read(GRAPH_FILE))(embed_scans(twin, test.path))
        y_true, probabilities = test.label.map(classes.index).to_numpy(), model.card.compute_probabilities(logits)
        truth, estimate = float(compute_metrics(y_true, probabilities)["balanced_accuracy"]), model.card.trust.estimate
        rows.append({"classes": len(classes), "has_pool": has_pool, "truth": truth, "error": estimate.value - truth})
        rows[-1] |= {
            "covered": estimate.low <= truth <= estimate.high,
            "ece": compute_calibration_error(y_true, probabilities),
        }
    table = pd.DataFrame(rows).assign(absolute_error=lambda table: table.error.abs())
    for name, group in [("all", table), *table.groupby(["classes", "has_pool"])]:
        record_result("encoder", step="estimate", group=str(name), **group.iloc[:, 2:].mean().round(3).to_dict())


def embed_scans(twin: str, paths: pd.Series) -> np.ndarray:
    """All draws share the encoder, so each test scan is embedded once."""
    if missing := sorted(set(paths) - _FEATURES.keys()):
        scans = load_scans(missing, labels=False, patients=False)
        features = iter_scan_features(octlearn.load(twin), scans, np.arange(len(scans)))
        _FEATURES.update((scans.table.path[row], values) for row, values in features)
    return np.stack([_FEATURES[path] for path in paths])


def compose_findings(first: str, second: str) -> np.ndarray:
    """Put the central part of each of two straightened scans side by side, in a black frame."""
    parts = []
    for path in (first, second):
        scan = convert_to_grayscale(*read_frames(path, [0]))
        straightened = straighten(scan, find_retina(scan) or WHOLE_SCAN, 200, 640, 0)
        parts.append(stretch_contrast(straightened[:, 160:480]))
    return np.pad(np.hstack(parts), ((120, 120), (0, 0)))


def measure_findings(data: Path, twin: str, scratch: Path) -> None:
    """Every scan is composed of two, so that the seam tells nothing. Each finding is in 20 of the 50 labels."""
    pairs = [("AMD", "DME"), ("AMD", "ERM"), ("DME", "ERM"), ("AMD", "NORMAL"), ("DME", "NORMAL"), ("ERM", "NORMAL")]
    counts = dict(zip([*pairs, ("NORMAL", "NORMAL")], [5, 5, 5, 10, 10, 10, 5], strict=True))
    for seed in range(3):
        rng, sheets = np.random.default_rng(seed), []
        for side, table in zip(("train", "test"), split_octdl(data, ["AMD", "DME", "ERM", "NORMAL"], rng), strict=True):
            rows = []
            for pair in (pair for pair, count in counts.items() for _ in range(count * (1 if side == "train" else 6))):
                paths = rng.permutation([rng.choice(table.path[table.label == name]) for name in pair])
                rows.append(
                    (scratch / f"{side}{seed}-{len(rows)}.png", "; ".join(sorted(set(pair) - {"NORMAL"})) or "NORMAL")
                )
                Image.fromarray(compose_findings(*map(str, paths))).save(rows[-1][0], compress_level=1)
            sheets.append(write_sheet(pd.DataFrame(rows, columns=["path", "label"]), scratch / f"{side}.csv"))
        table = octlearn.train(sheets[0], backbone=twin).predict(sheets[1]).merge(pd.read_csv(sheets[1]), on="path")
        scores = estimate_table_metrics(table, ["AMD", "DME", "ERM"], True)
        record_result("encoder", step="findings", seed=seed, aucs=scores.value["class_auc"].round(3).tolist())


def measure_volumes(data: Path, twin: str, scratch: Path) -> None:
    """Stack the test patients' scans at random. A diseased volume has 3 slices in 49 of one disease."""
    results = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        training, test = split_octdl(data, THREE_CLASSES, rng)
        model = octlearn.train(write_sheet(hide_labels(training, 15), scratch / "a.csv"), backbone=twin)
        probabilities = model.card.compute_probabilities(
            read_head(model.read(GRAPH_FILE))(embed_scans(twin, test.path))
        )
        by_class = {name: probabilities[test.label == name] for name in THREE_CLASSES}
        for size, diseased_count in ((49, 3), (25, 0), (49, 0), (128, 0)):
            for index in range(300):
                healthy = rng.choice(by_class["NORMAL"], size - diseased_count)
                slices = np.r_[healthy, rng.choice(by_class[THREE_CLASSES[index % 2]], diseased_count)]
                pooled = aggregate_slice_probabilities(
                    slices, 2, model.card.temperature, model.card.trust.volume_offset
                )
                results.append((f"{diseased_count} of {size}", pooled.argmax() != 2))
    record_result(
        "encoder", step="volumes", called_diseased=pd.DataFrame(results).groupby(0)[1].mean().round(3).to_dict()
    )


def measure_noise(directory: Path, model: str, scratch: Path) -> None:
    table = octlearn.predict(model, sorted(directory.glob("*/*.tif")))
    table["case"], is_average = (
        table.path.map(lambda path: Path(path).parent.name),
        table.path.str.endswith("average.tif"),
    )
    answers = table[is_average].set_index("case").prediction
    frames = table[~is_average & table.case.isin(answers.index)]
    record_result(
        "encoder", step="noise", frames=len(frames), agreement=(frames.prediction == frames.case.map(answers)).mean()
    )


def measure_holes(directory: Path, model: str, scratch: Path) -> None:
    table = octlearn.predict(model, sorted(directory.rglob("*_baseline_*.tiff")))
    cleared = int(((table.prediction == "NORMAL") & (table.review == "")).sum())
    record_result("encoder", step="holes", cleared=cleared, predictions=table.prediction.value_counts().to_dict())


if __name__ == "__main__":
    logging.getLogger("octlearn").setLevel(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch_directory:
        globals()[f"measure_{sys.argv[3]}"](Path(sys.argv[1]), sys.argv[2], Path(scratch_directory))
