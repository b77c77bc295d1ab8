"""Guards never fail open."""

import json
import shutil
from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import vendor_files
from PIL import Image
from samples import FAST_TRAIN_OPTIONS, make_scan, run_command, save_image

import octlearn
from octlearn import OctlearnError
from octlearn.inference.tables import aggregate_predictions
from octlearn.scans.table import create_row, create_table


def write_sheet(path, *rows, header="path,label,patient"):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return path


def copy_model(model, directory):
    octlearn.load(model.path).save(directory)
    return directory


@pytest.fixture(scope="module")
def eye_sheet(tmp_path_factory):
    """Four eyes of three scans each, labeled by eye. One scan of a diseased eye shows the disease."""
    root, labels = tmp_path_factory.mktemp("eyes"), ["DME", "NORMAL"] * 2
    for patient, label in enumerate(labels):
        for index, name in enumerate([label, "NORMAL", "NORMAL"]):
            save_image(root / f"p{patient}" / "OD" / f"{index}.png", make_scan(name, f"eye{patient}{index}"))
    rows = [(f"p{patient}", "OD", label) for patient, label in enumerate(labels)]
    return write_sheet(root / "sheet.csv", *rows, header="patient,eye,label")


def test_scan_under_review_is_referred(model):
    table = model.predict([make_scan() * 0, make_scan()], threshold=1)
    assert list(table.review == "") == [False, True]
    assert list(table.refer) == ["yes", "no"]


def test_exported_graph_marks_a_black_frame(model, tmp_path):
    session = onnxruntime.InferenceSession(model.export(tmp_path / "m.onnx"))
    image = model.prepare(make_scan())
    probabilities, usable = session.run(["probabilities", "usable"], {"images": np.r_[image, image * 0]})
    assert usable.tolist() == [[True], [False]]
    assert np.isnan(probabilities).all(axis=1).tolist() == [False, True]
    with pytest.raises(OctlearnError, match="blank scan"):
        model.prepare(make_scan() * 0)


def test_outvoted_finding_is_flagged():
    starter = octlearn.load("starter")
    probabilities = np.eye(8)[[0] * 3 + [2] * 8 + [4] * 38] * 0.992 + 0.001
    table = create_table(create_row(path="a", volume="a", slice=index + 1) for index in range(49)).assign(review="")
    table[[f"p_{name}" for name in starter.classes]] = probabilities
    (volume,) = aggregate_predictions(starter, table, "volume").itertuples()
    assert (volume.prediction, volume.review) == ("DRUSEN", "3 of 49 slices show CNV")


def test_disc_scan_is_kept_out_of_an_eye(model, tmp_path):
    vendor_files.write_vol(tmp_path / "disc.vol", vendor_files.linearize_pixels(make_scan("DME")[None]), pattern=2)
    vendor_files.write_vol(tmp_path / "line.vol", vendor_files.linearize_pixels(make_scan()[None]), pattern=1)
    disc, line = model.predict(tmp_path).itertuples()
    (eye,) = model.predict(tmp_path, per="eye").itertuples()
    assert disc.review == "not a scan of the macula"
    assert (eye.path, eye.p_NORMAL) == (line.path, line.p_NORMAL)


@pytest.mark.parametrize("edit", [{"note": "seen"}, {"prediction": "DRUSEN"}], ids=["column", "cell"])
def test_edited_predictions_are_not_replaced(model, tmp_path, edit):
    path = tmp_path / "p.csv"
    model.predict(make_scan(), path)
    pd.read_csv(path, dtype=str).assign(**edit).to_csv(path, index=False)
    edited = path.read_bytes()
    with pytest.raises(OctlearnError, match="may have been edited"):
        model.predict(make_scan("DME"), path)
    assert path.read_bytes() == edited


def test_overlap_follows_source_models(model, source_sheet, holdout_sheet, tmp_path):
    derived = octlearn.train(source_sheet, source=octlearn.train(source_sheet, source=model, steps=2), steps=2)
    later_visit = write_sheet(tmp_path / "s.csv", (holdout_sheet.parent / "new000.png", "DME", "own000"))
    with pytest.raises(OctlearnError, match="ids own000"):
        derived.evaluate(later_visit)


def test_source_model_without_record_is_unchecked(model, source_sheet, holdout_sheet, tmp_path):
    derived = octlearn.train(source_sheet, source=shutil.copytree(model.path, tmp_path / "m"), steps=2)
    assert derived.evaluate(holdout_sheet).overlap["checked"] is False


def test_dropped_source_class_is_explained(model, source_sheet, tmp_path, capsys):
    table = pd.read_csv(source_sheet).query("label != 'DME'")
    table.assign(path=[source_sheet.parent / path for path in table.path]).to_csv(tmp_path / "s.csv", index=False)
    octlearn.train(tmp_path / "s.csv", source=model, steps=2)
    assert "To keep DME, add --keep-classes" in capsys.readouterr().err


def test_truncated_record_is_an_error(model, holdout_sheet, tmp_path):
    copy_model(model, tmp_path / "m")
    record_path = tmp_path / "m.record.json"
    record_path.write_bytes(record_path.read_bytes()[:-40])
    with pytest.raises(OctlearnError, match="m.record.json: the training record is truncated"):
        octlearn.evaluate(tmp_path / "m", holdout_sheet)


@pytest.mark.parametrize("axis", [0, 1])
def test_mirrored_training_scan_is_refused(model, tmp_path, axis):
    path = save_image(tmp_path / "x.jpg", np.flip(make_scan("DME", "own000"), axis), quality=92)
    with pytest.raises(OctlearnError, match="the same scans"):
        model.evaluate(write_sheet(tmp_path / "s.csv", (path, "DME", "x")))


def test_overlap_without_patient_ids_is_unchecked(model, holdout_sheet, tmp_path):
    assert model.evaluate(holdout_sheet).overlap["checked"] is True
    overlap = model.evaluate(write_sheet(tmp_path / "s.csv", (holdout_sheet.parent / "new000.png", "DME", ""))).overlap
    assert (overlap["checked"], overlap["patients_checked"], overlap["scans_checked"]) == (False, False, True)


def test_evaluation_uses_the_unit_of_the_labels(model, eye_sheet, tmp_path):
    evaluation = model.evaluate(eye_sheet)
    assert (evaluation.per, len(evaluation.table)) == ("eye", 4)
    assert len(model.evaluate(eye_sheet, per="scan").table) == 12
    octlearn.split(eye_sheet, tmp_path, test=0.5)
    assert model.evaluate(tmp_path / "test.csv").per == "eye"


def test_threshold_carries_its_unit(model, eye_sheet, tmp_path):
    screening = model.evaluate(eye_sheet, per="eye", sensitivity=0.9).screening
    printed = f"{screening.threshold:g}/eye"
    assert f"--threshold {printed}" in str(screening)
    assert len(model.predict(eye_sheet, threshold=screening.threshold)) == 4
    with pytest.raises(OctlearnError, match="selected per eye"):
        model.predict(eye_sheet, per="scan", threshold=screening.threshold)
    result = run_command("predict", model.path, eye_sheet, "--out", tmp_path / "p.csv", "--threshold", printed)
    assert "Wrote 4 eyes" in result.stdout


def test_nan_logits_are_an_error(model):
    broken = replace(model)
    broken.infer = lambda images: (np.full((1, 3), np.nan), model.infer(images)[1])
    with pytest.raises(OctlearnError, match="not finite"):
        broken.predict(make_scan())


def test_pil_images_and_path_iterators(model, tmp_path):
    paths = [save_image(tmp_path / f"{name}.png", make_scan(name)) for name in ("DME", "NORMAL")]
    expected = list(model.predict(tmp_path).p_DME)
    assert sorted(model.predict(tmp_path.glob("*.png")).p_DME) == sorted(expected)
    assert list(model.predict(map(Image.open, paths)).p_DME) == expected
    assert list(model.predict(Image.open(paths[0]).convert("CMYK")).p_DME) == expected[:1]
    with pytest.raises(OctlearnError, match="data must be"):
        model.predict(7)


@pytest.mark.parametrize(
    "edit",
    [{"classes": ["DME", "NORMAL"]}, {"healthy": "fine"}, {"preprocessing": {"height": 48}}, {"recipe": {}}],
    ids=str,
)
def test_edited_card_is_an_error(model, tmp_path, edit):
    card_path = copy_model(model, tmp_path / "m") / "model.json"
    card_path.write_text(json.dumps(json.loads(card_path.read_text()) | edit))
    with pytest.raises(OctlearnError, match="model.json: missing or damaged"):
        octlearn.predict(tmp_path / "m", make_scan())


def test_unreadable_labeled_scan_stops_training(target_sheet, tmp_path):
    shutil.copytree(target_sheet.parent, tmp_path, dirs_exist_ok=True)
    (tmp_path / "own000.png").write_bytes(b"truncated")
    with pytest.raises(OctlearnError, match="own000.png: the file is truncated"):
        octlearn.train(tmp_path / "labels.csv", **FAST_TRAIN_OPTIONS)
