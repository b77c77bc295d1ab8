import errno
import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.numpy import load
from samples import (
    FAST_TRAIN_ARGUMENTS,
    FAST_TRAIN_OPTIONS,
    TINY_SETTINGS,
    make_scan,
    run_command,
    save_image,
    write_dataset,
)

import octlearn
from octlearn import OctlearnError
from octlearn.methods.registry import METHODS
from octlearn.training import checkpoint


def write_class_directories(root, **counts):
    for label, count in counts.items():
        for index in range(count):
            save_image(root / label / f"{index}.png", make_scan(key=f"{label}{index}"))
    return root


def test_held_out_accuracy(model, holdout_sheet):
    assert model.evaluate(holdout_sheet).balanced_accuracy >= 0.9


def test_adaptation_from_source_scans(source_sheet, target_sheet, holdout_sheet, tmp_path):
    unlabeled = shutil.copytree(target_sheet.parent, tmp_path / "scans", ignore=shutil.ignore_patterns("*.csv"))
    model = octlearn.train(unlabeled, source=source_sheet, **FAST_TRAIN_OPTIONS | {"steps": 250})
    assert model.evaluate(holdout_sheet).balanced_accuracy >= 0.9


@pytest.mark.parametrize("method", [name for name, method in METHODS.items() if method.estimator == "network"])
def test_every_method_trains_in_bfloat16(method, target_sheet, source_sheet, holdout_sheet):
    settings = TINY_SETTINGS | {"batch": 4, "unlabeled_batch": 4, "precision": "bfloat16", "lambda": 0.1}
    model = octlearn.train(target_sheet, source=source_sheet, method=method, **FAST_TRAIN_OPTIONS | {"set": settings})
    losses = [step["loss"] for step in model.record.history]
    assert (len(losses), model.card.recipe["method"], model.card.recipe["bfloat16"]) == (6, method, True)
    assert min(losses) > 0
    # The batch norms start with a bias of 0, so any other value is from a gradient.
    assert load(model.read("weights.safetensors"))["encoder.body.10.bias"].all()
    assert model.predict(holdout_sheet).p_DME.nunique() == 30


def test_hog_svm_with_two_classes(target_sheet, holdout_sheet):
    model = octlearn.train(target_sheet, method="hog-svm", map={"DRUSEN": ""}, set=TINY_SETTINGS)
    assert model.evaluate(holdout_sheet).balanced_accuracy >= 0.9


def test_unused_and_missing_inputs(target_sheet, source_sheet, capsys):
    octlearn.train(
        target_sheet,
        source=source_sheet,
        method="supervised",
        **FAST_TRAIN_OPTIONS | {"set": TINY_SETTINGS | {"epsilon": 1}},
    )
    stderr = capsys.readouterr().err
    assert all(f"no use for {what}" in stderr for what in ("epsilon", "the source scans", "the unlabeled scans"))
    with pytest.raises(OctlearnError, match="needs a labeled --source"):
        octlearn.train(target_sheet, method="tlsda", **FAST_TRAIN_OPTIONS)


@pytest.mark.parametrize(("method", "is_reported"), [("dsan-pl", True), ("source-only", False)])
def test_short_adaptation_is_reported(target_sheet, source_sheet, capsys, method, is_reported):
    octlearn.train(target_sheet, source=source_sheet, method=method, **FAST_TRAIN_OPTIONS | {"steps": 2})
    assert ("too short to adapt" in capsys.readouterr().err) == is_reported


def test_truncated_fine_tuning_names_the_steps_it_needs(target_sheet, source_sheet, capsys):
    options = FAST_TRAIN_OPTIONS | {"set": FAST_TRAIN_OPTIONS["set"] | {"batch": 64}}
    octlearn.train(target_sheet, source=source_sheet, method="fine-tune", **options)
    assert "the whole 50 epochs need --steps 150" in capsys.readouterr().err


def test_model_predicts_target_classes(tmp_path, source_sheet, capsys):
    target = write_class_directories(tmp_path, AMD=2, healthy=2)
    model = octlearn.train(target, source=source_sheet, map={"drusen": "AMD"}, **FAST_TRAIN_OPTIONS)
    assert (model.classes, model.card.healthy) == (["AMD", "healthy"], "healthy")
    assert "in both: AMD, healthy; only in the source, and never predicted: DME" in capsys.readouterr().err
    assert list(model.predict(make_scan()).filter(like="p_")) == ["p_AMD", "p_healthy"]


def test_test_patients_and_ungradable_scans_are_left_out(tmp_path):
    sheet = write_dataset(tmp_path, "s", 12)
    head, *rows = sheet.read_text().splitlines()
    extras = [",test,", ",,ungradable"] + [",train,"] * 10
    rows[2] = rows[2].replace(",s002", ",s000")
    sheet.write_text("\n".join([head + ",split,status", *map(str.__add__, rows, extras)]))
    model = octlearn.train(sheet, unlabeled=sheet, **FAST_TRAIN_OPTIONS)
    assert model.record.labeled.patients == [f"s{index:03}" for index in range(3, 12)]
    assert not model.record.unlabeled.digests
    assert len(model.evaluate(sheet).table) == 1


def test_unlabeled_directory_respects_exclusions(tmp_path):
    directory = write_class_directories(tmp_path / "scans", DME=3, AMD=3, unlabeled=1)
    rows = [f"scans/{label}/{index}.png,{label},," for label in ("DME", "AMD") for index in (0, 1)]
    rows += ["scans/DME/2.png,,ungradable,", "scans/AMD/2.png,AMD,,test"]
    (tmp_path / "sheet.csv").write_text("\n".join(["path,label,status,split", *rows]))
    model = octlearn.train(tmp_path / "sheet.csv", unlabeled=directory, **FAST_TRAIN_OPTIONS)
    assert len(model.record.unlabeled.digests) == 1


def test_resumed_run_is_identical(target_sheet, source_sheet, tmp_path, monkeypatch, capsys):
    def train_weights(name, **options):
        octlearn.train(
            target_sheet, tmp_path / name, source=source_sheet, **FAST_TRAIN_OPTIONS | {"steps": 12} | options
        )
        return (tmp_path / name / "weights.safetensors").read_bytes()

    uninterrupted = {method: train_weights(method, method=method) for method in ("default", "mean-teacher", "dann")}
    assert train_weights("other seed", seed=1) != uninterrupted["default"]
    save_checkpoint = checkpoint.Checkpoint.save

    def save_and_die(self, tensors, metadata):
        save_checkpoint(self, tensors, metadata)
        if len(metadata["history"]) in (3, 6, 8):
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint.Checkpoint, "is_due", lambda self: True)
    monkeypatch.setattr(checkpoint.Checkpoint, "save", save_and_die)
    for method, expected in uninterrupted.items():
        for _ in range(3):
            with pytest.raises(KeyboardInterrupt):
                train_weights(f"killed {method}", method=method)
        assert not (tmp_path / f"killed {method}").exists()
        assert train_weights(f"killed {method}", method=method) == expected
    assert "Resuming from step 8" in capsys.readouterr().err
    assert not list(tmp_path.glob("*.checkpoint"))


def test_early_stopping(target_sheet, holdout_sheet, tmp_path):
    settings = TINY_SETTINGS | {"validate_every": 2, "patience": 3}
    options = FAST_TRAIN_OPTIONS | {"steps": 500, "set": settings, "method": "supervised", "preset": "vat"}
    model = octlearn.train(target_sheet, tmp_path / "m", validation=holdout_sheet, **options)
    history = model.record.history
    assert len(history) < 500
    assert (tmp_path / "m.curves.png").exists()
    with pytest.raises(OctlearnError, match="trained on labels"):
        model.evaluate(holdout_sheet)
    (tmp_path / "m.record.json").unlink()
    best = max(step.get("validation_accuracy", 0) for step in history)
    assert octlearn.evaluate(tmp_path / "m", holdout_sheet).accuracy == pytest.approx(best, abs=0.04)
    with pytest.raises(OctlearnError, match="shares patients"):
        octlearn.train(target_sheet, validation=target_sheet, **options)


def test_model_contains_no_path_or_patient(model, target_sheet):
    assert sorted(os.listdir(model.path)) == ["model.json", "model.onnx", "spread.safetensors", "weights.safetensors"]
    everything = b"".join(file.read_bytes() for file in model.path.iterdir())
    for secret in ("own00", str(target_sheet.parent), str(Path(octlearn.__file__).parent), "site-packages"):
        assert secret.encode() not in everything


def test_failed_save_keeps_the_old_model(model, target_sheet, tmp_path, monkeypatch):
    model_copy = octlearn.load(model.path)
    model_copy.save(tmp_path / "m")

    def read_all_files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    before = read_all_files()
    with pytest.raises(OctlearnError, match="already exists.*--overwrite"):
        octlearn.train(target_sheet, tmp_path / "m", **FAST_TRAIN_OPTIONS)
    with pytest.raises(OctlearnError, match="other files"):
        octlearn.train(target_sheet, target_sheet.parent, overwrite=True, **FAST_TRAIN_OPTIONS)

    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raise_disk_full)
        with pytest.raises(OctlearnError, match="No space left"):
            octlearn.train(target_sheet, tmp_path / "m", overwrite=True, **FAST_TRAIN_OPTIONS)
    assert read_all_files() == before
    octlearn.train(target_sheet, tmp_path / "m", overwrite=True, **FAST_TRAIN_OPTIONS)
    assert {path.name for path in read_all_files().keys() ^ before.keys()} == {"m.report.html", "m.suspects.csv"}
    assert read_all_files()[tmp_path / "m" / "model.onnx"] != before[tmp_path / "m" / "model.onnx"]


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        ({}, {}, "no OCT scans found"),
        ({"DME": 3}, {}, "only one class"),
        ({"DME": 3, "AMD": 1}, {}, "class AMD has only one scan"),
        ({"unlabeled": 3}, {}, "no labels found"),
        ({"DME": 2, "AMD": 2}, {"source": "nowhere"}, "nowhere: no such file"),
        ({"DME": 2, "AMD": 2}, {"map": {"CNV": "AMD"}}, "--map CNV"),
        ({"DME": 2, "AMD": 2}, {"healthy": "fine"}, "--healthy fine"),
        ({"DME": 2, "AMD": 2}, {"set": {"colour": 1}}, "No such setting"),
        ({"DME": 2, "AMD": 2}, {"steps": 0}, "steps=0"),
        ({"DME": 2, "AMD": 2}, {"device": "tpu"}, "no such device"),
        ({"DME": 2, "AMD": 2}, {"method": "magic"}, "no such method"),
    ],
)
def test_invalid_input_writes_nothing(tmp_path, counts, options, message):
    (tmp_path / "scans").mkdir()
    with pytest.raises(OctlearnError, match=message):
        octlearn.train(
            write_class_directories(tmp_path / "scans", **counts), tmp_path / "m", **FAST_TRAIN_OPTIONS | options
        )
    assert os.listdir(tmp_path) == ["scans"]


def test_two_processes_train_one_model(target_sheet, source_sheet, holdout_sheet, tmp_path):
    launch = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0")
    launch += ("--local-addr=127.0.0.1", "-m", "octlearn")
    options = [
        "--source",
        source_sheet,
        "--out",
        tmp_path / "m",
        "--steps",
        200,
        "--set",
        "backbone_rate=1",
        "--device",
        "cpu",
    ]
    result = run_command(
        "train",
        target_sheet,
        *options,
        *FAST_TRAIN_ARGUMENTS,
        python=launch,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
    )
    assert result.returncode == 0, result.stderr
    assert "on 2 x cpu" in result.stderr
    assert result.stdout.count("Saved") == 1
    assert json.loads((tmp_path / "m" / "model.json").read_text())["recipe"]["settings"]["steps"] == 200
    assert octlearn.evaluate(tmp_path / "m", holdout_sheet).balanced_accuracy >= 0.85


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_random_state_is_preserved(target_sheet, device):
    if not torch.get_device_module(device).is_available():
        pytest.skip("There is no GPU")
    torch.manual_seed(5)
    expected = torch.rand(3, device=device)
    torch.manual_seed(5)
    octlearn.train(target_sheet, device=device, **FAST_TRAIN_OPTIONS)
    assert torch.equal(torch.rand(3, device=device), expected)
