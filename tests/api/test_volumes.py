import zlib

import numpy as np
import pandas as pd
import pytest
from samples import FAST_TRAIN_OPTIONS, make_scan

import octlearn
from octlearn.inference.aggregation import DEFAULT_VOLUME_OFFSET, aggregate_slice_probabilities
from octlearn.pipeline.estimate import fit_volume_offset


def write_volume(path, label, lesion_slices=2, slices=20):
    start = zlib.crc32(f"{label}{path.name}".encode()) % (slices - lesion_slices)
    labels = [label if start <= index < start + lesion_slices else "NORMAL" for index in range(slices)]
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, [make_scan(name, f"{path.parent.name}{path.name}{index}") for index, name in enumerate(labels)])
    return labels


def test_volume_labels_teach_a_lesion_that_few_slices_show(tmp_path):
    y_true = []
    for split, count in (("train", 4), ("test", 2)):
        for label in ("DME", "DRUSEN", "NORMAL"):
            for index in range(count):
                slices = write_volume(tmp_path / split / label / f"{split}{index}.npy", label)
                y_true += slices * (split == "test")
    model = octlearn.train(tmp_path, **FAST_TRAIN_OPTIONS | {"steps": 400})
    assert model.evaluate(tmp_path, per="volume").accuracy == 1
    assert (model.predict(tmp_path / "test").prediction == y_true).mean() > 0.95
    assert model.card.trust.estimate.labels == len(model.suspects) == 12


def test_eye_aggregation(model, tmp_path):
    rows = [
        ("DME", "OD", "1"),
        ("NORMAL", "OD", "1"),
        ("NORMAL", "OD", "2"),
        ("NORMAL", "OS", "1"),
        ("DME", "", "1"),
        ("NORMAL", "", "1"),
    ]
    lines = ["path,patient,label,eye,visit"]
    for index, row in enumerate(rows):
        write_volume(tmp_path / f"{index}.npy", row[0], slices=6)
        lines.append(",".join([f"{index}.npy", "p", *row]))
    (sheet := tmp_path / "sheet.csv").write_text("\n".join(lines))
    assert list(model.predict(sheet, per="volume").prediction) == [row[0] for row in rows]
    eyes = model.evaluate(sheet, per="eye").table
    assert list(eyes[["prediction", "eye", "visit"]].itertuples(index=False, name=None)) == rows[:1] + rows[2:]
    assert list(eyes.label) == list(eyes.prediction)


def test_confident_slice_decides_a_volume():
    healthy = np.tile([0.02, 0.02, 0.96], (24, 1))
    assert aggregate_slice_probabilities(np.r_[healthy, [[0.02, 0.95, 0.03]]], 2).argmax() == 1
    assert aggregate_slice_probabilities(np.r_[healthy, [[0.02, 0.6, 0.38]]], 2).argmax() == 2
    assert aggregate_slice_probabilities(np.array([[0.2, 0.5, 0.3]]), 2) == pytest.approx([0.2, 0.5, 0.3])


def test_temperature_preserves_volume_class():
    slices = np.r_[np.tile([0.02, 0.02, 0.96], (24, 1)), [[0.02, 0.95, 0.03]]]
    softened = slices ** (1 / 4) / (slices ** (1 / 4)).sum(axis=1, keepdims=True)
    assert aggregate_slice_probabilities(softened, 2, temperature=4).argmax() == 1


def test_volumes_need_a_healthy_class(target_sheet):
    model = octlearn.train(target_sheet, map={"NORMAL": "gesund"}, **FAST_TRAIN_OPTIONS)
    with pytest.raises(octlearn.OctlearnError, match="--healthy"):
        model.predict(target_sheet, per="volume")


def test_false_alarms_do_not_grow_with_the_slice_count():
    rng, rates = np.random.default_rng(0), []
    for size in (25, 49, 128):
        risks = 1 / (1 + np.exp(-rng.normal(-5, 2.5, (300, size))))
        pooled = [aggregate_slice_probabilities(np.c_[risk, 1 - risk], 1, 1, DEFAULT_VOLUME_OFFSET) for risk in risks]
        rates.append(np.mean(np.argmax(pooled, axis=1) == 0))
    assert max(rates[1:]) <= rates[0] + 0.01 < 0.05


def test_volume_offset_follows_the_users_labels():
    labels = ["NORMAL", "DME"] * 20
    offsets = [
        fit_volume_offset(
            pd.DataFrame({"label": labels, "p_NORMAL": healthy * 20, "size": 49, "is_new": True}), "NORMAL"
        )
        for healthy in ([0.01, 1e-5], [0.999, 0.6])
    ]
    assert offsets[0] < -4.6 and offsets[1] > 0.4
