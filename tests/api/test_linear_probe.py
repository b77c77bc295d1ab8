"""The default method, on the bundled encoder."""

import base64
import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from samples import FAST_TRAIN_OPTIONS, make_scan, save_image, write_dataset

import octlearn
from octlearn.errors import OctlearnError
from octlearn.methods.registry import resolve_method
from octlearn.model.record import DatasetManifest
from octlearn.model.saved import SavedModel
from octlearn.prepare.fingerprint import compute_fingerprint


@pytest.fixture(scope="module")
def probe(target_sheet, tmp_path_factory):
    return octlearn.train(target_sheet, tmp_path_factory.mktemp("probe") / "model")


def test_default_learns_and_estimates_itself(probe, holdout_sheet):
    estimate, evaluation = probe.card.trust.estimate, probe.evaluate(holdout_sheet)
    assert (probe.card.recipe["method"], estimate.is_exact, estimate.labels) == ("linear-probe", True, 30)
    assert evaluation.balanced_accuracy > 0.9 and estimate.low <= evaluation.balanced_accuracy <= estimate.high
    assert evaluation.overlap["checked"]
    assert any("Kermany" in credit for credit in probe.card.credits)


@pytest.mark.parametrize(
    ("overrides", "method", "uses_encoder"),
    [
        ({}, "linear-probe", True),
        ({"locate": False}, "linear-probe", True),
        ({"backbone": "starter"}, "linear-probe", True),
        ({"steps": 9}, "self-training", True),
        ({"prune": 0}, "self-training", False),
        ({"backbone": "convnext_tiny.fb_in22k"}, "self-training", False),
    ],
)
def test_options_select_the_method(overrides, method, uses_encoder):
    config = resolve_method(overrides=overrides)
    assert (config.method, bool(config.encoder)) == (method, uses_encoder)


def test_embeddings_are_cached(probe, target_sheet, monkeypatch):
    monkeypatch.setattr(SavedModel, "infer", lambda *_: pytest.fail("The encoder ran."))
    assert octlearn.train(target_sheet).card.files == probe.card.files


def test_large_pool_is_sampled_before_reading(target_sheet, monkeypatch):
    monkeypatch.setattr("octlearn.pipeline.estimators.linear_probe._MAX_POOL_SIZE", 10)
    assert octlearn.train(target_sheet).card.recipe["scans"] == {"labeled": 30, "unlabeled": 10}


def test_source_model_keeps_its_classes(probe, holdout_sheet, tmp_path):
    for index in range(4):
        save_image(tmp_path / "DME" / f"{index}.png", make_scan("DME", f"only{index}"))
    model = octlearn.train(tmp_path, source=probe, keep_classes=True)
    assert model.classes == probe.classes
    assert model.evaluate(holdout_sheet).balanced_accuracy > 0.85


def test_self_training_starts_from_a_probe(probe, target_sheet, holdout_sheet):
    model = octlearn.train(target_sheet, source=probe, steps=2, set={"batch": 4, "learning_rate": 1e-9})
    assert (model.predict(holdout_sheet).prediction == probe.predict(holdout_sheet).prediction).mean() > 0.8


def test_probe_on_a_trained_network(model, target_sheet, holdout_sheet):
    adapted = octlearn.train(target_sheet, source=model)
    assert adapted.card.preprocessing == model.card.preprocessing
    assert adapted.evaluate(holdout_sheet).balanced_accuracy > 0.8
    assert octlearn.train(target_sheet, source=adapted, **FAST_TRAIN_OPTIONS).classes == model.classes


class TestPretrainingOverlap:
    @pytest.fixture
    def encoder(self, tmp_path):
        """The starter, as if it had learned the scans of `write_dataset(..., "seen", 12)`."""
        starter = octlearn.load("starter")
        scans = [make_scan(("DME", "DRUSEN", "NORMAL")[index % 3], f"seen{index:03}") for index in range(12)]
        fingerprints = base64.b64encode(b"".join(compute_fingerprint(scan).tobytes() for scan in scans)).decode()
        starter.record.pretraining = DatasetManifest(fingerprints=fingerprints)
        starter.save(tmp_path / "encoder")
        return tmp_path / "encoder"

    def test_no_estimate_or_score_on_learned_scans(self, encoder, target_sheet, tmp_path):
        seen = write_dataset(tmp_path / "seen", "seen", 12)
        assert "may have learned" in octlearn.train(seen, backbone=encoder).verdict
        with pytest.raises(OctlearnError, match="--backbone convnext_tiny.fb_in22k"):
            octlearn.train(target_sheet, backbone=encoder).evaluate(seen)

    def test_study_leaves_the_method_out(self, encoder, target_sheet, tmp_path):
        write_dataset(tmp_path / "seen", "seen", 12)
        methods = '[{method = "default", set = {backbone = "encoder"}}]'
        task = f'[[task]]\nname = "a"\ntrain = {json.dumps(str(target_sheet))}\ntest = "seen/labels.csv"'
        (tmp_path / "study.toml").write_text(f"methods = {methods}\n{task}")
        with pytest.raises(OctlearnError, match="encoder has learned"):
            octlearn.study(tmp_path / "study.toml", tmp_path / "out")

    def test_other_scan_of_a_public_patient_is_refused(self, probe, tmp_path):
        patient = next(name for name in probe.record.pretraining.public_patients if name.startswith("-"))
        save_image(tmp_path / "DME" / f"DME{patient}-999.jpeg", make_scan("DME", "public"))
        with pytest.raises(OctlearnError, match="bundled encoder"):
            probe.evaluate(tmp_path)


@pytest.mark.parametrize(("precision", "tolerance"), [(None, 1e-5), ("float32", 0.1)])
def test_export_is_independent_of_the_batch(probe, tmp_path, precision, tolerance):
    path = probe.export(tmp_path / "m.onnx", precision=precision)
    onnx.checker.check_model(path)
    operators = {node.op_type for node in onnx.load(path).graph.node}
    assert "MatMulInteger" not in operators and ("Scan" in operators) == (precision is None)
    session, vectors = onnxruntime.InferenceSession(path), np.load(tmp_path / "m.vectors.npz")
    singly = np.concatenate(
        [session.run(["probabilities"], {"images": probe.prepare(x)})[0] for x in vectors["pixels"]]
    )
    np.testing.assert_allclose(singly, vectors["probabilities"], atol=1e-5)
    np.testing.assert_allclose(singly, probe.predict(list(vectors["pixels"])).filter(like="p_"), atol=tolerance)


class TestSeveralFindings:
    LABELS = ("DME", "DRUSEN", "NORMAL", "DME; DRUSEN")

    def write_sheet(self, directory, prefix, count):
        rows = [(f"{prefix}{index}.png", self.LABELS[index % 4], f"{prefix}{index}") for index in range(count)]
        for path, label, patient in rows:
            save_image(directory / path, make_scan(label, patient))
        pd.DataFrame(rows, columns=["path", "label", "patient"]).to_csv(directory / "labels.csv", index=False)
        return directory / "labels.csv"

    def test_from_labels_to_export(self, tmp_path, model):
        training, test = self.write_sheet(tmp_path / "a", "a", 40), self.write_sheet(tmp_path / "b", "b", 24)
        multilabel = octlearn.train(training, tmp_path / "model")
        table = multilabel.predict(test)
        assert multilabel.classes == ["DME", "DRUSEN", "NORMAL"]
        assert (table.prediction == list(self.LABELS) * 6).mean() > 0.85
        assert table[["p_DME", "p_DRUSEN"]][3::4].sum(axis=1).median() > 1.5

        scores = multilabel.evaluate(test, report=tmp_path / "r.html", sensitivity=0.9).to_dict()
        assert scores["per_class"]["DME"]["count"] == 12 and scores["per_class"]["DRUSEN"]["auc"] > 0.95
        assert multilabel.explain(test, tmp_path / "maps").prediction.tolist() == table.prediction.tolist()
        session = onnxruntime.InferenceSession(multilabel.export(tmp_path / "m.onnx"))
        (exported,) = session.run(["probabilities"], {"images": multilabel.prepare(make_scan("DME; DRUSEN", "b3"))})
        np.testing.assert_allclose(exported[0], table.filter(like="p_").iloc[3], atol=1e-5)

        with pytest.raises(OctlearnError, match="gives each scan one class"):
            octlearn.train(training, **FAST_TRAIN_OPTIONS)
        with pytest.raises(OctlearnError, match="gives each scan one class"):
            model.evaluate(test)
