import json
import shutil

import numpy as np
import pandas as pd
import pytest
from samples import make_scan, run_command, save_image

import octlearn
from octlearn import OctlearnError

WITHOUT_TORCH = """
import sys
class NoTorch:
    def find_spec(self, name, *_):
        assert name != "torch", "torch was imported"
sys.meta_path.insert(0, NoTorch())
from octlearn.cli import main
main()
"""


def run_without_torch(*arguments):
    return run_command(*arguments, python=("-c", WITHOUT_TORCH))


def write_sheet(path, *rows):
    path.write_text("\n".join(["path,label,patient", *(",".join(map(str, row)) for row in rows)]))
    return path


def test_predict_with_an_unreadable_scan(model, tmp_path):
    save_image(tmp_path / "scans" / "a.png", make_scan("DME"))
    save_image(tmp_path / "scans" / "blank.png", make_scan() * 0)
    broken = save_image(tmp_path / "scans" / "broken.jpg")
    broken.write_bytes(broken.read_bytes()[:2000])
    result = run_without_torch("predict", model.path, tmp_path / "scans", "--out", tmp_path / "p.csv")
    assert result.returncode == 1
    assert "broken.jpg: the file is truncated" in result.stderr and "Traceback" not in result.stderr
    table = pd.read_csv(tmp_path / "p.csv", keep_default_na=False)
    assert ",".join(table) == "path,slice,volume,eye,visit,patient,prediction,confidence,review,p_DME,p_DRUSEN,p_NORMAL"
    assert (table.prediction[0], table.review[1]) == ("DME", "blank scan")


def test_evaluate_and_audit_print_json_without_torch(model, holdout_sheet):
    scores = json.loads(run_without_torch("evaluate", model.path, holdout_sheet, "--json").stdout)
    low, high = scores["intervals"]["balanced_accuracy"]
    assert low <= scores["balanced_accuracy"] <= high
    assert np.sum(scores["confusion_matrix"]) == scores["count"] == 30
    assert json.loads(run_without_torch("audit", holdout_sheet, "--json").stdout)["findings"] == []


def test_arrays_match_files(model, tmp_path):
    from_file = model.predict(save_image(tmp_path / "a.png")).p_NORMAL[0]
    assert model.predict(make_scan()).p_NORMAL[0] == pytest.approx(from_file)
    assert list(model.predict([make_scan() / 255, make_scan()]).p_NORMAL) == pytest.approx([from_file] * 2, abs=1e-5)
    assert list(model.predict(np.stack([make_scan()] * 5)).slice) == [1, 2, 3, 4, 5]


def test_predict_replaces_only_predictions(model, holdout_sheet, target_sheet, tmp_path):
    for _ in range(2):
        model.predict(holdout_sheet, tmp_path / "p.csv")
    for data, out in (
        (holdout_sheet, holdout_sheet),
        (holdout_sheet, target_sheet),
        (tmp_path / "p.csv", tmp_path / "p.csv"),
    ):
        before = out.read_bytes()
        with pytest.raises(OctlearnError, match="something other than predictions"):
            model.predict(data, out)
        assert out.read_bytes() == before


def test_trained_patients_are_refused(model, holdout_sheet, tmp_path):
    directory = holdout_sheet.parent
    sheet = write_sheet(
        tmp_path / "s.csv", (directory / "new000.png", "DME", "own000"), (directory / "new001.png", "DRUSEN", "x")
    )
    with pytest.raises(OctlearnError, match="1 patient.*own000.*--skip-trained.*--other-site"):
        model.evaluate(sheet)
    assert len(model.evaluate(sheet, skip_trained=True).table) == 1
    assert len(model.evaluate(sheet, other_site=True).table) == 2


def test_recompressed_training_scan_is_refused(model, tmp_path):
    sheet = write_sheet(
        tmp_path / "s.csv", (save_image(tmp_path / "x.jpg", make_scan("DME", "own000"), quality=90), "DME", "x")
    )
    with pytest.raises(OctlearnError, match="the same scans"):
        model.evaluate(sheet, other_site=True)


def test_scans_seen_unlabeled_are_scored(model, target_sheet, tmp_path):
    result = model.evaluate(write_sheet(tmp_path / "s.csv", (target_sheet.parent / "own030.png", "DME", "own030")))
    assert "saw 1 of these scans unlabeled" in str(result)
    assert "MCC                undefined" in str(result)
    assert result.to_dict()["per_class"]["NORMAL"]["sensitivity"] is None


def test_overlap_without_record_is_unchecked(model, target_sheet, tmp_path):
    result = octlearn.evaluate(shutil.copytree(model.path, tmp_path / "m"), target_sheet)
    assert "Overlap with training was not checked" in str(result)
    assert result.to_dict()["overlap"] == {"checked": False}


def test_unknown_class_is_refused(model, holdout_sheet, tmp_path):
    directory = holdout_sheet.parent
    sheet = write_sheet(
        tmp_path / "s.csv", (directory / "new001.png", "AMD", "x"), (directory / "new002.png", "no", "y")
    )
    with pytest.raises(OctlearnError, match="no class AMD"):
        model.evaluate(sheet)
    assert list(model.evaluate(sheet, map={"AMD": "DRUSEN"}).table.label) == ["DRUSEN", "NORMAL"]
    assert list(model.evaluate(sheet, map={"AMD": ""}).table.label) == ["NORMAL"]


def test_invalid_model_is_refused(model, tmp_path):
    directory = shutil.copytree(model.path, tmp_path / "m")
    (directory / "model.onnx").write_bytes(b"half")
    with pytest.raises(OctlearnError, match="model.onnx: missing or damaged"):
        octlearn.predict(directory, make_scan())
    (directory / "model.json").write_text('{"format": 99}')
    with pytest.raises(OctlearnError, match="newer release"):
        octlearn.load(directory)
    with pytest.raises(OctlearnError, match="not a model"):
        octlearn.load(tmp_path)
