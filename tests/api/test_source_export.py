import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from safetensors.torch import load
from samples import FAST_TRAIN_OPTIONS, TINY_SETTINGS, make_scan, run_command

import octlearn
from octlearn import OctlearnError
from octlearn.networks.export import extract_graph_weights
from octlearn.networks.factory import load_network
from octlearn.networks.pruning import find_prunable_blocks


@pytest.fixture(scope="module")
def quantized_model(target_sheet):
    # On augmented scans so short a run barely learns, and export refuses a collapsed model.
    settings = TINY_SETTINGS | {"pretrained": False, "blocks": 1, "backbone_rate": 0.2, "augment": "none"}
    return octlearn.train(target_sheet, backbone="convnext_tiny", steps=40, set=settings)


def test_int8_graph_matches_float32(quantized_model):
    images = np.concatenate([quantized_model.prepare(make_scan(label)) for label in ("DME", "DRUSEN", "NORMAL")])
    floats = load_network(quantized_model).eval()(torch.from_numpy(images))[0].detach()
    np.testing.assert_allclose(quantized_model.infer((images[:, 0] * 255).round())[0], floats, atol=0.1 * floats.std())
    stored, restored = (
        load(quantized_model.read("weights.safetensors")),
        extract_graph_weights(quantized_model.read("model.onnx")),
    )
    assert len(quantized_model.read("model.onnx")) < 0.6 * len(quantized_model.read("weights.safetensors"))
    for name in stored.keys() - {"neck.0.num_batches_tracked"}:
        torch.testing.assert_close(restored[name], stored[name], atol=stored[name].abs().max() / 100, rtol=0)


def test_format_2_convnext_opens_unpruned(target_sheet, tmp_path):
    settings = TINY_SETTINGS | {"pretrained": False, "blocks": 1, "prune": 0}
    octlearn.train(target_sheet, backbone="convnext_tiny", steps=1, set=settings).save(tmp_path / "m")
    card = json.loads((tmp_path / "m" / "model.json").read_text()) | {"format": 2}
    del card["recipe"]["settings"]["prune"]
    (tmp_path / "m" / "model.json").write_text(json.dumps(card))
    assert find_prunable_blocks(load_network(octlearn.load(tmp_path / "m")))[0].mlp.fc1.out_features == 384


def test_export_matches_predict(quantized_model, tmp_path):
    quantized_model.save(tmp_path / "m")
    assert run_command("export", tmp_path / "m", "--out", tmp_path / "m.onnx").returncode == 0
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx", providers=["CPUExecutionProvider"])
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    for pixels in (make_scan("DME"), make_scan("NORMAL")):
        probabilities = session.run(["probabilities"], {"images": quantized_model.prepare(pixels)})[0]
        np.testing.assert_allclose(
            probabilities, quantized_model.predict(pixels)[[f"p_{c}" for c in classes]], atol=1e-4
        )
    for out, message in ((tmp_path / "m.onnx", "already exists"), (tmp_path / "m" / "model.onnx", "outside")):
        with pytest.raises(OctlearnError, match=message):
            quantized_model.export(out)


def test_source_model_adapts_without_labels(model, source_sheet, target_sheet, tmp_path):
    unlabeled = shutil.copytree(source_sheet.parent, tmp_path / "scans", ignore=shutil.ignore_patterns("*.csv"))
    adapted = octlearn.train(unlabeled, tmp_path / "m", source=model.path, steps=60, map={"DRUSEN": "AMD"})
    assert (adapted.classes, adapted.card.healthy) == (["AMD", "DME", "NORMAL"], "NORMAL")
    assert adapted.evaluate(source_sheet).balanced_accuracy >= 0.9 and "is unknown" in adapted.verdict
    with pytest.raises(OctlearnError, match="the same scans"):
        octlearn.evaluate(tmp_path / "m", target_sheet)


def test_no_estimate_from_labels_the_source_model_learned(model, target_sheet, source_sheet):
    assert "source model may have learned" in octlearn.train(target_sheet, source=model, **FAST_TRAIN_OPTIONS).verdict
    assert octlearn.train(source_sheet, source=model, **FAST_TRAIN_OPTIONS).card.trust.estimate.labels == 30


def test_starter(target_sheet, monkeypatch):
    starter = octlearn.load("starter")
    files = [*starter.path.iterdir(), starter.path.with_name("starter.record.json")]
    assert sum(file.stat().st_size for file in files) < 10_000_000
    assert starter.classes == ["CNV", "DME", "DRUSEN", "ERM", "NORMAL", "RAO", "RVO", "VID"]
    monkeypatch.setattr("octlearn.pipeline.estimators.network.find_backbone", lambda *_: pytest.fail("downloaded"))
    adapted = octlearn.train(target_sheet, source="starter", steps=2)
    assert adapted.record.pretraining.fingerprints == starter.record.pretraining.fingerprints != ""
    assert adapted.card.credits == starter.card.credits and "CC BY 4.0" in str(adapted.card.credits)
