"""Human graders' sheets, scored beside the methods on the very scans that each grader labeled."""

import os

import pandas as pd

from octlearn.errors import OctlearnError
from octlearn.studies.datasets import DatasetCache
from octlearn.studies.spec import Study
from octlearn.studies.trials import BY_PATIENT

_SCAN_KEY = ["path", "frame"]


def compare_graders(study: Study, datasets: DatasetCache, predictions: pd.DataFrame) -> pd.DataFrame:
    """Return a row per task, grader and method. Agreement is the fraction of scans with equal answers."""
    rows = []
    for task in (task for task in study.tasks if task.graders):
        task_predictions = predictions[
            (predictions.task == task.name) & (predictions.test == "") & (predictions.split == BY_PATIENT)
        ]
        for grader, sheet in task.graders.items():
            grades = datasets.get_scans(sheet, study.seeds[0]).table
            paired = _resolve_paths(task_predictions).merge(
                _resolve_paths(grades[grades.label != ""])[[*_SCAN_KEY, "label"]], on=_SCAN_KEY, suffixes=("", "_given")
            )
            if len(task_predictions) and not len(paired):
                raise OctlearnError(
                    f"{sheet}: it grades none of the test scans, such as {task_predictions.path.iloc[0]}. Check it."
                )
            for (method, labels, setting, value), scans in paired.groupby(
                ["method", "labels", "setting", "value"], sort=False
            ):
                rows.append(
                    {
                        "task": task.name,
                        "grader": grader,
                        "method": f"{method} {setting}={value}" if setting else method,
                        "labels": labels,
                        "scans": len(scans.drop_duplicates(_SCAN_KEY)),
                        "grader_accuracy": (scans.label_given == scans.label).mean(),
                        "method_accuracy": (scans.prediction == scans.label).mean(),
                        "agreement": (scans.prediction == scans.label_given).mean(),
                    }
                )
    return pd.DataFrame(rows)


def _resolve_paths(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(path=table.path.map({path: os.path.realpath(path) for path in set(table.path)}))
