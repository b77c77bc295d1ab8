import os
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from samples import TINY_SETTINGS, make_scan, make_textured_scan, save_image, write_dataset

import octlearn
from octlearn.methods.presets import PRESET_STEPS
from octlearn.studies import runner
from octlearn.studies.datasets import DatasetCache
from octlearn.studies.execution import create_trial_estimator
from octlearn.studies.protocol import split_trial_data
from octlearn.studies.spec import PAPERS_DIRECTORY, read_study
from octlearn.studies.trials import BY_SCAN, list_trials

SMALL_SETTINGS = TINY_SETTINGS | {"backbone": "small-cnn", "batch": 4, "unlabeled_batch": 4}


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    """Synthetic scans, laid out as the data sets of the bundled studies unzip."""
    root = tmp_path_factory.mktemp("downloads")
    for label, appearance in (("AMD", "DRUSEN"), ("DME", "DME"), ("NORMAL", "NORMAL")):
        for patient in range(1, 7):
            for index in range(1, 6):
                duke = f"duke/Publication_Dataset/{label}{patient}/TIFFs/8bitTIFFs/0{index}.tif"
                noor = f"noor/{label}/{label} ({patient})/Image ({index}).TIFF"
                for name in (duke, noor):
                    save_image(root / name, make_scan(appearance, name))
    for index, label in enumerate(("CNV", "DME", "DRUSEN", "NORMAL")):
        for patient in range(14):
            name = f"kermany/{'test' if patient < 3 else 'train'}/{label}/{label}-{1000 * (index + 1) + patient}-1.jpeg"
            save_image(root / name, make_scan(label, name))
    for task in ("to-optovue0", "to-spectralis0"):
        for name in ("source", "train", "test"):
            sheet = write_dataset(root / "tasks" / task / "0", name, 6, labeled=0 if name == "train" else None)
            sheet.rename(sheet.with_stem(name))
    for index, (label, appearance) in enumerate([("AMD", "DRUSEN"), ("DME", "DME"), ("NO", "NORMAL")] * 14):
        save_image(
            root / "octdl" / label / f"{label.lower()}_{1_000_000 + index}_1.jpg", make_scan(appearance, f"o{index}")
        )
    return root


def run_study(downloads, tmp_path, text, **options):
    (tmp_path / "study.toml").write_text(text)
    return octlearn.study(
        tmp_path / "study.toml", tmp_path / "out", data=downloads, steps=3, set=SMALL_SETTINGS, **options
    )


@pytest.mark.parametrize("path", sorted(PAPERS_DIRECTORY.glob("*.toml")), ids=lambda path: path.stem)
def test_bundled_studies_have_no_leak(downloads, path):
    spec = read_study(path)
    spec = spec.model_copy(update={"seeds": [0], "methods": spec.methods[-1:], "sweep": {}})
    datasets = DatasetCache(spec, downloads)
    for trial in list_trials(spec, downloads, SMALL_SETTINGS):
        trial_split = split_trial_data(trial, datasets)
        target, validation, test = trial_split.inputs.target, trial_split.inputs.validation, trial_split.tests[""]
        read = pd.concat([target[target.label != ""], validation])
        assert not set(read.digest) & set(test.digest)
        assert trial.split == BY_SCAN or not set(read.patient) & set(test.patient)
        assert not set(validation.patient) & set(target.patient)
        assert set(test.digest).issubset(target.digest) == trial.task.transductive


def test_domain_bias_matrix(downloads, tmp_path):
    run_study(downloads, tmp_path, "seeds = [0]\n" + (PAPERS_DIRECTORY / "tlsda-table1.toml").read_text())
    summary = pd.read_csv(tmp_path / "out" / "summary.csv")
    assert len(summary) == 3 * 3 * 2
    assert set(summary.query("task == 'Model A' and test == 'B'").published_accuracy) == {0.6006}
    page = (tmp_path / "out" / "report.html").read_text()
    assert "Domain bias, split by scan (leaky)" in page and "[60.1]" in page


def test_cross_validated_comparison(downloads, tmp_path):
    graded = sorted((downloads / "noor" / "DME").rglob("*.TIFF"))[:4]
    rows = (f"{path},{label}" for path, label in zip(graded, ["dme"] * 3 + ["AMD"], strict=True))
    (tmp_path / "grader.csv").write_text("\n".join(["path,label", *rows]))
    outcome = run_study(
        downloads,
        tmp_path,
        f"""
        title = "<script>alert(1)</script>"
        seeds = [0]
        tsne = true
        methods = [{{ method = "dsan", name = "$<b>ours$" }}, "hog-svm"]
        [[task]]
        name = "folds"
        source = "duke"
        train = "noor"
        folds = 3
        graders = {{ "=Dr A" = '{tmp_path / "grader.csv"}' }}
        """,
    )
    predictions = pd.read_csv(tmp_path / "out" / "predictions.csv")
    assert (predictions.groupby(["method", "path"]).size() == 1).all() and len(predictions) == 3 * 90
    assert (predictions.groupby("patient").fold.nunique() == 1).all()
    summary = outcome.results.summary.set_index("method")
    assert summary.balanced_accuracy["hog-svm"] > 0.9 and summary.p_over_patients["source-only"] < 0.01
    assert set(outcome.results.graders.grader_accuracy) == {0.75}
    assert "'=Dr A" in (tmp_path / "out" / "graders.csv").read_text()
    page = (tmp_path / "out" / "report.html").read_text()
    assert "<script>" not in page and "<b>" not in page
    assert all(figure in page for figure in ("t-SNE", "ROC curves", "Confusion matrices"))


def test_label_curves_and_sweeps(downloads, tmp_path):
    task = '\n[[task]]\nname = "k"\ntrain = "kermany"\n'
    curve = run_study(
        downloads,
        tmp_path,
        f'seeds = [0]\nmethods = ["supervised", "dan"]{task}labels = [8, 0.25, "all"]\nvalidation = 4',
    )
    assert list(curve.results.runs.labels_read) == [8 + 4, 14 + 4, 44]
    assert "Not run: dan" in str(curve) and "Label curve" in (tmp_path / "out" / "report.html").read_text()
    sweep = run_study(downloads, tmp_path, f'seeds = [0]\nmethods = ["vat"]\nsweep = {{ alpha = [0, 2] }}{task}')
    assert list(sweep.results.summary.value) == ["0", "2"]
    assert "Sweep of alpha" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize(("method", "expected_count"), [("self-training", 3 * 4), ("vat", 44 - 8)])
def test_only_self_training_samples_a_large_pool(downloads, tmp_path, monkeypatch, method, expected_count):
    monkeypatch.setitem(PRESET_STEPS, "default", 3)
    task = '[[task]]\nname = "k"\ntrain = "kermany"\nlabels = 8'
    (tmp_path / "study.toml").write_text(f'seeds = [0]\nmethods = ["{method}"]\n{task}')
    spec = read_study(tmp_path / "study.toml")
    (trial,) = list_trials(spec, downloads, SMALL_SETTINGS)
    estimator = create_trial_estimator(trial, split_trial_data(trial, DatasetCache(spec, downloads)), spec, "cpu")
    assert {role: len(table) for role, table in estimator.plan.tables.items()} == {
        "labeled": 8,
        "unlabeled": expected_count,
    }


def test_shards_run_each_trial_once(downloads, tmp_path, monkeypatch):
    text = 'seeds = [0, 1, 2]\nmethods = ["supervised"]\n[[task]]\nname = "k"\ntrain = "kermany"'
    assert "3 runs to do" in str(run_study(downloads, tmp_path, text, estimate=True))
    assert not (tmp_path / "out").exists()
    options = [f"--set={key}={value}" for key, value in SMALL_SETTINGS.items()] + ["--steps=3", f"--data={downloads}"]
    command = [sys.executable, "-m", "octlearn", "study", tmp_path / "study.toml", *options]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    processes = [
        subprocess.Popen([*command, f"--out={tmp_path}/{n}", f"--shard={n}/2"], env=environment) for n in (1, 2)
    ]
    assert [process.wait(300) for process in processes] == [0, 0]
    assert "Incomplete: 1 run " in (tmp_path / "1" / "report.html").read_text()
    for index in "12":
        shutil.copytree(tmp_path / index / "runs", tmp_path / "out" / "runs", dirs_exist_ok=True)
    monkeypatch.setattr(runner, "execute_trial", lambda *_: pytest.fail("a finished run was repeated"))
    assert list(run_study(downloads, tmp_path, text).results.runs.seed) == [0, 1, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("methods = [", "not valid TOML"),
        ('methods = ["vat"]', "task: Field required"),
        ('methods = ["vat"]\n[[task]]\nname = "k"\ntrain = "noor"\nfold = 3', "task.1.fold"),
        ('methods = ["vta"]\n[[task]]\nname = "k"\ntrain = "noor"', "no such method"),
        ('methods = ["vat"]\n[[task]]\nname = "k"\ntrain = "noor"', "no test split"),
        ('methods = ["vat"]\n[[task]]\nname = "k"\ntrain = "noor"\ntest = "kermany"', "class CNV, DRUSEN is tested"),
    ],
)
def test_invalid_study_is_refused_before_training(downloads, tmp_path, text, message):
    with pytest.raises(octlearn.OctlearnError, match=message):
        run_study(downloads, tmp_path, text)
    assert not (tmp_path / "out").exists()


def test_results_are_not_reused_after_an_upgrade_or_a_corrected_eye(target_sheet, tmp_path, monkeypatch):
    table = pd.read_csv(target_sheet)
    table = table.assign(path=[target_sheet.parent / path for path in table.path], patient=table.index // 2, eye="OD")
    table.to_csv(tmp_path / "sheet.csv", index=False)
    text = 'seeds = [0]\nmethods = ["hog-svm"]\n[[task]]\nname = "k"\ntrain = "sheet.csv"\ntest_share = 0.3'
    run_study(tmp_path, tmp_path, text)
    assert "0 runs to do" in str(run_study(tmp_path, tmp_path, text, estimate=True))
    with monkeypatch.context() as patch:
        patch.setattr("octlearn.pipeline.plan.__version__", "99.0.0")
        assert "1 run to do" in str(run_study(tmp_path, tmp_path, text, estimate=True))
    table.assign(eye=["OD", "OS"] * 30).to_csv(tmp_path / "sheet.csv", index=False)
    assert "1 run to do" in str(run_study(tmp_path, tmp_path, text, estimate=True))


def test_cropped_copies_stay_on_one_side(tmp_path):
    for key in range(12):
        pixels, label = make_textured_scan(key), ("DME", "NORMAL")[key % 2]
        save_image(tmp_path / label / f"p{key}_original.png", pixels)
        save_image(tmp_path / label / f"p{key + 100}_crop.png", pixels[20:-10, 30:-15])
    (tmp_path / "study.toml").write_text('methods = ["hog-svm"]\n[[task]]\nname = "k"\ntrain = "."\ntest_share = 0.5')
    spec = read_study(tmp_path / "study.toml")
    datasets = DatasetCache(spec, tmp_path)
    for trial in list_trials(spec, tmp_path, SMALL_SETTINGS):
        numbers = [int(patient[1:]) for patient in split_trial_data(trial, datasets).tests[""].patient]
        assert len(numbers) == 2 * len({index % 100 for index in numbers})
