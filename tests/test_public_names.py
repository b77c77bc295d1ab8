"""Every name that the user docs show, and every key that a stored file contains. Names may be added, never removed."""

import inspect
import json
import re
from pathlib import Path

import pandas as pd
import pytest
import typer
from safetensors.numpy import load_file
from samples import FAST_TRAIN_OPTIONS, make_scan

import octlearn
from octlearn.cli.commands import app

STORED = Path(__file__).parent / "stored"
COMMAND_OPTIONS = {
    "demo": "--out",
    "audit": "--pattern --json",
    "split": "--out --test --pattern --seed",
    "label": "--out --classes --model --random --port --no-browser --pattern --source --backbone --steps --seed",
    "train": "--out --unlabeled --source --map --healthy --pattern --method --preset --set --validation --backbone "
    "--steps --seed --device --overwrite",
    "predict": "--out --per --threshold --pattern",
    "evaluate": "--per --by --sensitivity --threshold --report --map --pattern --skip-trained --other-site --json",
    "explain": "--out --class --raw --compare --kind --pattern",
    "export": "--out --overwrite",
    "study": "--out --data --steps --set --shard --estimate --device",
}
# The positional parameters, and then the keyword-only ones.
FUNCTION_PARAMETERS = {
    "audit": ("", "pattern"),
    "choose": ("data count", "model random pattern seed"),
    "evaluate": ("model data", "per by sensitivity threshold report map pattern skip_trained other_site"),
    "explain": ("model data out", "class_name raw compare kind pattern"),
    "export": ("model out", "overwrite"),
    "label": ("data out", "classes model random port browser pattern source backbone steps seed"),
    "load": ("path", ""),
    "predict": ("model data out", "per threshold pattern"),
    "split": ("data out", "test pattern seed"),
    "study": ("file out", "data steps set shard estimate device"),
    "train": (
        "data out",
        "unlabeled source validation map healthy pattern method preset set backbone steps seed device overwrite",
    ),
}


def flatten_keys(document, prefix=""):
    if isinstance(document, list):
        return set().union(*(flatten_keys(item, prefix) for item in document))
    if not isinstance(document, dict):
        return set()
    return {prefix + key for key in document}.union(*(flatten_keys(v, f"{prefix}{k}.") for k, v in document.items()))


@pytest.mark.parametrize("command", COMMAND_OPTIONS)
def test_command_options(command):
    parameters = typer.main.get_command(app).commands[command].params
    assert set(COMMAND_OPTIONS[command].split()) <= {option for parameter in parameters for option in parameter.opts}


@pytest.mark.parametrize("name", FUNCTION_PARAMETERS)
def test_function_parameters(name):
    positional, keyword_only = (names.split() for names in FUNCTION_PARAMETERS[name])
    parameters = list(inspect.signature(getattr(octlearn, name)).parameters)
    assert parameters[: len(positional)] == positional
    assert set(keyword_only) <= set(parameters)


def test_model_attributes(model):
    names = {"classes", "card", "verdict", "save", "prepare", "predict", "evaluate", "explain", "export", "suspects"}
    assert names <= set(dir(model))
    assert issubclass(octlearn.PartlyRead, octlearn.OctlearnError)
    assert octlearn.PartlyRead("message", 3).results == 3
    assert re.fullmatch(r"\d+\.\d+\.\d+", octlearn.__version__)


def test_preprocessing_functions():
    from octlearn.prepare import retina, straighten

    assert {"blank_white_borders", "find_retina", "shrink"} <= set(dir(retina))
    assert {"straighten", "stretch_contrast"} <= set(dir(straighten))


@pytest.mark.parametrize("file_name", ["network/model.json", "network.record.json"])
def test_saved_model_has_format_3_keys(model, file_name):
    stored = json.loads((STORED / "format-3" / file_name).read_bytes())
    saved = json.loads((model.path.parent / file_name.replace("network", model.path.name)).read_bytes())
    assert flatten_keys(stored) - {"recipe.scans.source"} <= flatten_keys(saved)


def test_saved_tensor_names(model):
    assert set(load_file(model.path / "spread.safetensors")) == {"mean", "scale", "axes"}
    stored = load_file(STORED / "format-2" / "network" / "weights.safetensors")
    assert set(load_file(model.path / "weights.safetensors")) == set(stored)


def test_table_columns(model, target_sheet, tmp_path):
    identity = ["path", "slice", "volume", "eye", "visit", "patient"]
    probabilities = ["p_DME", "p_DRUSEN", "p_NORMAL"]
    predictions = model.predict(make_scan(), threshold=0.5)
    assert list(predictions) == [*identity, "prediction", "confidence", "review", *probabilities, "refer"]
    assert list(model.suspects) == ["path", "slice", "volume", "patient", "labeled_as", "looks_like", "doubt"]
    assert list(model.explain(make_scan(), tmp_path)) == [
        "path",
        "slice",
        "prediction",
        "confidence",
        "review",
        "shows",
        "picture",
    ]
    assert list(octlearn.choose(target_sheet, 1, random=True)) == [
        "path",
        "label",
        "patient",
        "slice",
        "volume",
        "eye",
        "visit",
        "drawn",
    ]


def test_evaluation_json_keys(model, holdout_sheet):
    keys = flatten_keys(model.evaluate(holdout_sheet, by="patient", sensitivity=0.9).to_dict())
    expected = (
        "per patients classes count accuracy balanced_accuracy mcc sensitivity specificity precision auc "
        "weighted_sensitivity weighted_auc intervals.accuracy confusion_matrix per_class.DME.count "
        "per_class.DME.intervals.auc calibration_error review.share review.error_of_rest by groups "
        "screening.threshold screening.sensitivity screening.specificity screening.asked "
        "screening.held_out.sensitivity overlap.checked overlap.skipped overlap.seen_unlabeled notes"
    )
    assert set(expected.split()) <= keys


def test_audit_json_keys(tmp_path, target_sheet):
    sheet = pd.read_csv(target_sheet)[:2].drop(columns="patient")
    sheet.assign(path=[target_sheet.parent / path for path in sheet.path]).to_csv(tmp_path / "sheet.csv", index=False)
    keys = flatten_keys(octlearn.audit(tmp_path / "sheet.csv").to_dict())
    finding_keys = {f"findings.{key}" for key in ("kind", "count", "meaning", "remedy", "items")}
    assert {"scans", "patients", "classes"} | finding_keys <= keys


def test_setting_keys(target_sheet):
    stored = json.loads((STORED / "format-3" / "network" / "model.json").read_bytes())["recipe"]["settings"]
    overrides = stored | FAST_TRAIN_OPTIONS["set"] | {"backbone": "small-cnn", "steps": 2}
    assert octlearn.train(target_sheet, set=overrides).card.recipe["settings"].keys() >= stored.keys()
