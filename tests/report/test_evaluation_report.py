import hashlib
from datetime import date
from xml.etree import ElementTree

import pandas as pd
import pytest
from samples import write_dataset

import octlearn
from octlearn.errors import OctlearnError


@pytest.fixture
def sheet(tmp_path):
    path = write_dataset(tmp_path / "scans", "new", 30)
    table = pd.read_csv(path).assign(Age=range(50, 80), Sex=["F", "M"] * 15, Surname=["Quixote", "Panza"] * 15)
    table = table.assign(status=["ungradable"] + [""] * 29, drawn=["", "prediction shown"] + [""] * 28)
    table.assign(label=table.label.mask(table.index == 2)).to_csv(path, index=False)
    return path


def test_report_accounts_for_every_scan(model, sheet, tmp_path):
    evaluation = model.evaluate(sheet, report=tmp_path / "r.html")
    assert [(step["count"], step["description"][:18]) for step in evaluation.flow] == [
        (30, "found"),
        (30, "listed"),
        (1, "excluded: marked u"),
        (1, "excluded: labeled "),
        (1, "excluded: with no "),
        (27, "scored"),
    ]
    cohort = pd.read_csv(tmp_path / "r.files" / "cohort.csv").set_index("Group")
    assert list(cohort.index) == [
        "All",
        *(f"Age: {a} to {b}" for a, b in ((53, 59), (60, 66), (67, 72), (73, 79))),
        "Sex: F",
        "Sex: M",
    ]
    assert list(cohort.Patients[["All", "Sex: F", "Sex: M"]]) == [27, 13, 14]
    page = (tmp_path / "r.html").read_text("utf-8")
    for text in (
        hashlib.sha256((model.path / "model.json").read_bytes()).hexdigest(),
        octlearn.__version__,
        str(date.today()),
    ):
        assert text in page
    assert "Quixote" not in page
    assert ElementTree.parse(tmp_path / "r.files" / "roc.svg").getroot().tag.endswith("svg")


def test_attachments_replace_only_their_own_files(model, sheet, tmp_path):
    model.evaluate(sheet, report=tmp_path / "r.html", prevalence=0.1)
    (tmp_path / "r.files" / "mine.csv").write_text("a")
    model.evaluate(sheet, report=tmp_path / "r.html")
    assert (tmp_path / "r.files" / "mine.csv").exists() and not (
        tmp_path / "r.files" / "predictive-values.csv"
    ).exists()
    (tmp_path / "scans").rename(tmp_path / "other.files")
    with pytest.raises(OctlearnError, match="holds other files"):
        model.evaluate(tmp_path / "other.files", report=tmp_path / "other.html")


def test_predictive_values_follow_bayes_rule(model, sheet):
    table = pd.read_csv(sheet)
    table.loc[[3, 4, 5, 8], "label"] = ["NORMAL", "DME", "DME", "DME"]
    table.to_csv(sheet, index=False)
    result = model.evaluate(sheet, prevalence={"dme": 0.02}).to_dict()
    sensitivity, specificity = (result["per_class"]["DME"][name] for name in ("sensitivity", "specificity"))
    values = result["predictive_values"]["DME"]
    assert values["ppv"][0] == pytest.approx(0.02 * sensitivity / (0.02 * sensitivity + 0.98 * (1 - specificity)))
    assert values["npv"][0] == pytest.approx(0.98 * specificity / (0.98 * specificity + 0.02 * (1 - sensitivity)))
    assert values["ppv"][1] < values["ppv"][0] < values["ppv"][2] < 1


@pytest.mark.parametrize("prevalence", [5, {"ERM": 0.1}, {"": "much"}])
def test_invalid_prevalence(model, sheet, prevalence):
    with pytest.raises(OctlearnError, match="--prevalence must be"):
        model.evaluate(sheet, prevalence=prevalence)
