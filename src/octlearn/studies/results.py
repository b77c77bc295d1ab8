"""A study's finished runs as tables: predictions, each run's metrics, and their summary."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from octlearn.metrics.classification import compute_metrics
from octlearn.metrics.evaluation import get_labels_and_probabilities
from octlearn.metrics.significance import apply_holm_correction, compute_patient_p_value, compute_run_p_value
from octlearn.scans.table import get_patient_keys
from octlearn.studies.execution import TrialResult
from octlearn.studies.protocol import TrialSplit
from octlearn.studies.spec import Study
from octlearn.studies.trials import Trial

METRICS = ["accuracy", "balanced_accuracy", "precision", "sensitivity", "specificity", "auc", "mcc"]
# Methods are compared where all of these are equal.
COMPARISON_COLUMNS = ["task", "test", "split", "labels", "setting", "value"]
_RUN_COLUMNS = ["labels_read", "backbone", "steps", "seconds"]


@dataclass(frozen=True)
class Results:
    predictions: pd.DataFrame
    runs: pd.DataFrame
    summary: pd.DataFrame
    graders: pd.DataFrame
    # By task and method
    embeddings: dict[str, dict[str, pd.DataFrame]]
    notes: list[str]


def iter_prediction_tables(trial: Trial, trial_split: TrialSplit, result: TrialResult) -> Iterator[pd.DataFrame]:
    for name, test in trial_split.tests.items():
        probabilities = pd.DataFrame(result["tests"][name], columns=result["classes"])
        rows = test[["path", "frame", "slice", "patient", "label"]].reset_index(drop=True)
        rows = rows.assign(prediction=probabilities.idxmax(axis=1), person=get_patient_keys(test).to_numpy())
        metadata = {"test": name, **trial.get_key_columns(), **{fact: result[fact] for fact in _RUN_COLUMNS}}
        yield rows.join(probabilities.add_prefix("p_")).assign(**metadata)


def get_table_classes(rows: pd.DataFrame) -> list[str]:
    """Return the classes that `rows` have probabilities for. The tasks of one study may have different ones."""
    return sorted(name.removeprefix("p_") for name in rows.filter(regex="^p_").dropna(axis=1, how="all"))


def compute_run_metrics(predictions: pd.DataFrame, study: Study) -> pd.DataFrame:
    """Return a row per run and test set."""
    keys = [*COMPARISON_COLUMNS, "method", "seed", "fold"]
    rows = []
    for _, run in predictions.groupby(keys, sort=False):
        rows.append(
            run.iloc[0][keys + _RUN_COLUMNS].to_dict() | {"scans": len(run)} | compute_table_metrics(run, study)
        )
    return pd.DataFrame(rows)


def compute_table_metrics(rows: pd.DataFrame, study: Study) -> dict[str, float]:
    values = compute_metrics(*get_labels_and_probabilities(rows, get_table_classes(rows)))
    return {name: float(values.get(f"{study.average}_{name}", values[name])) for name in METRICS}


def summarize_runs(runs: pd.DataFrame, predictions: pd.DataFrame, study: Study) -> pd.DataFrame:
    """Return a row per method and comparison, with Holm-corrected p-values against the reference method."""
    scans = dict(list(predictions.groupby(COMPARISON_COLUMNS, sort=False)))
    tables = []
    for key, comparison in runs.groupby(COMPARISON_COLUMNS, sort=False):
        methods = comparison.groupby("method", sort=False)
        table = methods[[*COMPARISON_COLUMNS, "backbone"]].first().assign(runs=methods.size())
        table = table.join(methods[["labels_read", "steps", "seconds"]].mean())
        for name in METRICS:
            table[name] = methods[name].agg(lambda values: values.mean(skipna=False))
            table[f"{name}_deviation"] = methods[name].std()
        table["reference"] = reference = study.reference if study.reference in table.index else table.index[-1]
        for name, values in _compute_p_values(comparison, scans[key], str(reference)).items():
            table[name] = apply_holm_correction(values)
        tables.append(table.reset_index())
    summary = pd.concat(tables, ignore_index=True)
    published = [_find_published_metrics(row, study) for row in summary.itertuples()]
    return summary[[*COMPARISON_COLUMNS, *summary.columns.drop(COMPARISON_COLUMNS)]].join(pd.DataFrame(published))


def _compute_p_values(runs: pd.DataFrame, scans: pd.DataFrame, reference: str) -> dict[str, pd.Series]:
    by_run = runs.pivot(index=["seed", "fold"], columns="method", values="balanced_accuracy")
    # Each scan's contribution to its run's balanced accuracy, summed by patient.
    class_size = scans.groupby(["method", "seed", "fold", "label"]).label.transform("size")
    contributions = scans.assign(credit=(scans.label == scans.prediction) / class_size)
    by_patient = contributions.pivot_table("credit", ["person", "seed", "fold"], "method", "sum")

    def compute_differences(table: pd.DataFrame, method: str) -> pd.Series:
        return (table[method] - table[reference]).dropna()

    others: Iterable[str] = by_run.columns.drop(reference)
    return {
        "p_over_runs": pd.Series(
            {m: compute_run_p_value(compute_differences(by_run, m).to_numpy()) for m in others}, dtype=float
        ),
        "p_over_patients": pd.Series(
            {
                m: compute_patient_p_value(compute_differences(by_patient, m).groupby("person").sum().to_numpy())
                for m in others
            },
            dtype=float,
        ),
    }


def _find_published_metrics(row: Any, study: Study) -> dict[str, float | None]:
    task = next(task for task in study.tasks if task.name == row.task)
    for entry in task.published:
        if (entry.method, entry.test) == (row.method, row.test) and str(entry.labels) in ("None", row.labels):
            return {f"published_{name}": getattr(entry, name) for name in METRICS if hasattr(entry, name)}
    return {}
