import json

import cv2
import numpy as np
import pandas as pd
import pytest
from samples import (
    FAST_TRAIN_ARGUMENTS,
    FAST_TRAIN_OPTIONS,
    FULL_RESOLUTION_MODEL,
    make_scan,
    run_command,
    write_dataset,
)
from skimage import data as photos

import octlearn
from octlearn import OctlearnError
from octlearn.pipeline.estimate import estimate_accuracy_by_proxy
from octlearn.scans.table import create_row, create_table


def write_modified_sheet(sheet, directory, change):
    table = pd.read_csv(sheet)
    table = change(table.assign(path=[sheet.parent / path for path in table.path]))
    table.to_csv(directory / "changed.csv", index=False)
    return directory / "changed.csv"


@pytest.fixture(scope="module")
def labeled_sheet(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("labeled"), "lab", 60)


def test_review_reasons(holdout_sheet):
    model = octlearn.load(FULL_RESOLUTION_MODEL)
    rng, good = np.random.default_rng(0), make_scan("DME")
    ramp = np.tile(np.linspace(0, 255, 200), (200, 1)).astype(np.uint8)
    junk = [rng.integers(0, 256, (200, 300), np.uint8), ramp, ramp.T, good * 0, good * 0 + 255]
    junk += [
        photos.camera(),
        photos.coins(),
        photos.astronaut(),
        photos.moon(),
        photos.text(),
        photos.coffee(),
        photos.chelsea(),
    ]
    assert (model.predict(junk).review != "").sum() == len(junk)
    noisy = (good * 0.4 + rng.normal(30, 25, good.shape)).clip(0, 255).astype(np.uint8)
    shadowed = good * (abs(np.arange(good.shape[1]) - 100) > 30)
    poor = model.predict([noisy, shadowed, cv2.GaussianBlur(good, (0, 0), 3)]).review
    assert poor.str.match("poor quality|no retina|not an OCT").all(), poor
    assert (model.predict(holdout_sheet).review == "").mean() >= 0.75


def test_estimate_covers_held_out_accuracy(model, holdout_sheet):
    estimate = model.card.trust.estimate
    assert estimate.low <= model.evaluate(holdout_sheet).balanced_accuracy <= estimate.high
    assert (estimate.labels, estimate.biased) == (30, False)


def test_estimate_with_shuffled_duplicated_labels(labeled_sheet, tmp_path):
    def shuffle_and_copy(table):
        table = table.assign(label=np.random.default_rng(0).permutation(table.label))
        copies = [str(tmp_path / f"{index}.jpg") for index in table.index]
        for path, copy in zip(table.path, copies, strict=True):
            cv2.imwrite(copy, cv2.imread(str(path)))
        return pd.concat([table, table.assign(path=copies, patient=table.patient + "x")])

    model = octlearn.train(
        write_modified_sheet(labeled_sheet, tmp_path, shuffle_and_copy), **FAST_TRAIN_OPTIONS | {"steps": 150}
    )
    assert model.card.trust.estimate.low <= 1 / 3 <= model.card.trust.estimate.high < 0.6


def test_estimate_below_chance_is_clipped():
    patients = [f"p{index}" for index in range(80)]
    checked = create_table(create_row(patient=name, label="ABCD"[index % 4]) for index, name in enumerate(patients))
    estimate = estimate_accuracy_by_proxy(
        checked.assign(predicted_label=np.roll(checked.label, 1)), num_classes=4, training_accuracy=1, margin=0
    )
    assert estimate.low < 0.25 < estimate.high < 0.4


def test_flipped_labels_rank_highest(labeled_sheet, tmp_path):
    flipped = list(range(0, 60, 10))

    def flip_labels(table):
        table.loc[flipped, "label"] = table.label[[index + 1 for index in flipped]].to_numpy()
        return table.assign(drawn="informative")

    model = octlearn.train(
        write_modified_sheet(labeled_sheet, tmp_path, flip_labels), tmp_path / "m", **FAST_TRAIN_OPTIONS | {"set": {}}
    )
    top_fifth = pd.read_csv(tmp_path / "m.suspects.csv").patient[:12]
    assert top_fifth.isin([f"lab{index:03}" for index in flipped]).sum() >= 4
    assert "It is biased" in model.verdict


def test_no_estimate_without_target_labels(source_sheet, target_sheet, tmp_path):
    model = octlearn.train(
        write_modified_sheet(target_sheet, tmp_path, lambda table: table.assign(label="")),
        source=source_sheet,
        **FAST_TRAIN_OPTIONS,
    )
    assert model.card.trust.estimate is None
    assert "is unknown" in model.verdict and "--random" in model.verdict


def test_collapsed_run_flags_every_scan(target_sheet, holdout_sheet, tmp_path):
    result = run_command(
        "train",
        target_sheet,
        "--out",
        tmp_path / "m",
        *FAST_TRAIN_ARGUMENTS,
        "--steps",
        4,
        "--set",
        "learning_rate=1e-12",
    )
    assert result.returncode == 0 and "This run collapsed" in result.stdout
    assert json.loads((tmp_path / "m" / "model.json").read_text())["trust"]["collapsed"]
    assert set(octlearn.predict(tmp_path / "m", holdout_sheet).review) == {"the model collapsed in training"}


def test_predict_reproduces_screening(model, holdout_sheet):
    screening = model.evaluate(holdout_sheet, sensitivity=0.9).screening
    assert screening.sensitivity[0] == pytest.approx(0.9, abs=0.051) and screening.sensitivity[0] >= 0.9
    referred = model.predict(holdout_sheet, threshold=screening.threshold).refer == "yes"
    is_diseased = pd.read_csv(holdout_sheet).label != "NORMAL"
    assert (referred[is_diseased].mean(), (~referred[~is_diseased]).mean()) == (
        screening.sensitivity[0],
        screening.specificity[0],
    )
    with pytest.raises(OctlearnError, match="from 0 to 1"):
        model.evaluate(holdout_sheet, sensitivity=95)


def test_metrics_by_group(model, holdout_sheet, tmp_path):
    def assign_two_sites(table):
        table.loc[20:, "label"] = np.roll(table.label[20:], 1)
        return table.assign(**{"Site name": ["north"] * 20 + ["south"] * 10, "drawn": "typical"})

    sheet = write_modified_sheet(holdout_sheet, tmp_path, assign_two_sites)
    result = model.evaluate(sheet, by="site name")
    north, south = result.to_dict()["groups"].values()
    assert (north["count"], south["count"]) == (20, 10) and south["accuracy"] < 0.3 < 0.8 < north["accuracy"]
    assert "south" in str(result) and "biased" in str(result)
    with pytest.raises(OctlearnError, match="no such column.*Site name"):
        model.evaluate(sheet, by="town")
