"""The result of `evaluate`, as numbers, as JSON and as text."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from octlearn.metrics.calibration import compute_calibration_error
from octlearn.metrics.classification import (
    PER_CLASS_METRICS,
    MetricEstimates,
    estimate_finding_metrics,
    estimate_metrics,
)
from octlearn.metrics.predictive_values import PredictiveValues
from octlearn.metrics.screening import Screening
from octlearn.scans.findings import encode_findings
from octlearn.scans.table import encode_patient_ids
from octlearn.utils.text import format_count

ANY_DISEASE = "any disease"
_HEADLINE_METRICS = {"accuracy": "Accuracy", "balanced_accuracy": "Balanced accuracy", "mcc": "MCC"}


def get_probability_columns(classes: list[str]) -> list[str]:
    return [f"p_{name}" for name in classes]


def get_labels_and_probabilities(table: pd.DataFrame, classes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return a table's class indices (num_rows,) and probabilities (num_rows, num_classes)."""
    return table.label.map(classes.index).to_numpy(int), table[get_probability_columns(classes)].to_numpy(float)


def get_decisions_and_probabilities(
    table: pd.DataFrame, classes: list[str], is_multilabel: bool
) -> tuple[np.ndarray, np.ndarray]:
    """As `get_labels_and_probabilities`, but each finding of each row is a decision of its own, between two classes."""
    if not is_multilabel:
        return get_labels_and_probabilities(table, classes)
    probabilities = table[get_probability_columns(classes)].to_numpy(float).ravel()
    return encode_findings(table.label, classes).ravel().astype(int), np.c_[1 - probabilities, probabilities]


def estimate_table_metrics(table: pd.DataFrame, classes: list[str], is_multilabel: bool) -> MetricEstimates:
    """Score rows with `label`, `prediction` and the `p_` columns."""
    patients = encode_patient_ids(table.assign(frame=table.index))
    if not is_multilabel:
        return estimate_metrics(*get_labels_and_probabilities(table, classes), patients)
    targets, predictions = (encode_findings(table[column], classes) for column in ("label", "prediction"))
    return estimate_finding_metrics(
        targets, predictions, table[get_probability_columns(classes)].to_numpy(float), patients
    )


@dataclass(frozen=True, repr=False)
class Evaluation:
    classes: list[str]
    per: str
    patients: int
    scores: MetricEstimates
    # The scored rows: what `predict` gives, with the true `label`.
    table: pd.DataFrame
    overlap: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # The column by which `groups` is keyed.
    by: str | None = None
    groups: dict[str, MetricEstimates] = field(default_factory=dict)
    screening: Screening | None = None
    # By class, or by `ANY_DISEASE`.
    predictive_values: dict[str, PredictiveValues] = field(default_factory=dict)
    # From the files found to the units scored: each step's `count`, `unit` and `description`.
    flow: list[dict[str, Any]] = field(default_factory=list)

    @property
    def is_multilabel(self) -> bool:
        return self.scores.confusion.ndim == 3

    @property
    def calibration_error(self) -> float:
        return compute_calibration_error(*get_decisions_and_probabilities(self.table, self.classes, self.is_multilabel))

    @property
    def review(self) -> dict[str, Any]:
        """The fraction of rows that are flagged for review, and the error rate of the others."""
        unflagged = self.table[self.table.review == ""]
        error = float((unflagged.prediction != unflagged.label).mean()) if len(unflagged) else None
        return {"share": 1 - len(unflagged) / len(self.table), "error_of_rest": error}

    @property
    def accuracy(self) -> float:
        return float(self.scores.value["accuracy"])

    @property
    def balanced_accuracy(self) -> float:
        return float(self.scores.value["balanced_accuracy"])

    def to_dict(self) -> dict[str, Any]:
        """Return JSON-serializable data, in which an undefined metric is None."""
        groups = {name: self._serialize_estimates(scores) for name, scores in self.groups.items()}
        return {
            "per": self.per,
            "patients": self.patients,
            "classes": self.classes,
            "multilabel": self.is_multilabel,
            **self._serialize_estimates(self.scores),
            "calibration_error": self.calibration_error,
            "review": self.review,
            **({"by": self.by, "groups": groups} if self.by else {}),
            **({"screening": self.screening.to_dict()} if self.screening else {}),
            "predictive_values": {name: values._asdict() for name, values in self.predictive_values.items()},
            "flow": self.flow,
            "overlap": self.overlap,
            "notes": self.notes,
        }

    def format_counts(self) -> str:
        return (
            f"{format_count(len(self.table), self.per)} of {format_count(self.patients, 'patient')}. "
            "In brackets: 95% confidence intervals, which allow for the correlation of a patient's scans."
        )

    def format_headline(self) -> dict[str, str]:
        return {title: _format_metric(self.scores, name) for name, title in _HEADLINE_METRICS.items()}

    def format_class_table(self) -> pd.DataFrame:
        rows = [
            [_format_metric(self.scores, f"class_{f}", index) for f in PER_CLASS_METRICS]
            for index in range(len(self.classes))
        ]
        rows += [
            [_format_metric(self.scores, prefix + name) for name in PER_CLASS_METRICS] for prefix in ("", "weighted_")
        ]
        columns = ["Sensitivity", "Specificity", "Precision", "AUC"]
        return pd.DataFrame(rows, [*self.classes, "(mean)", "(weighted)"], columns)

    def format_group_table(self) -> pd.DataFrame:
        rows = [
            [scores.count, *(_format_metric(scores, name) for name in _HEADLINE_METRICS)]
            for scores in self.groups.values()
        ]
        return pd.DataFrame(rows, [name or "(empty)" for name in self.groups], ["Count", *_HEADLINE_METRICS.values()])

    def format_confusion_table(self) -> pd.DataFrame:
        if not self.is_multilabel:
            return pd.DataFrame(self.scores.confusion, self.classes, self.classes)
        columns = ["True negative", "False positive", "False negative", "True positive"]
        return pd.DataFrame(self.scores.confusion.reshape(-1, 4), self.classes, columns)

    def format_predictive_table(self) -> pd.DataFrame:
        rows = [
            [f"{values.prevalence:.1%}", _format_interval(values.ppv, ".1%"), _format_interval(values.npv, ".1%")]
            for values in self.predictive_values.values()
        ]
        return pd.DataFrame(rows, list(self.predictive_values), ["Prevalence", "PPV", "NPV"])

    def format_review(self) -> str:
        fraction, error = self.review.values()
        unflagged = (
            "" if error is None else f" Of the rest, {error:.1%} are wrong, against {1 - self.accuracy:.1%} of all."
        )
        calibration = f"Confidence is off by {self.calibration_error:.3f} on average (ECE)."
        return f"{fraction:.1%} go to review.{unflagged} {calibration}"

    def __repr__(self) -> str:
        title = "Counts" if self.is_multilabel else "Confusion matrix (rows: true class; columns: predicted)"
        sections = [
            self.format_counts(),
            "\n".join(f"{title:<18} {text}" for title, text in self.format_headline().items()),
            self.format_class_table().to_string(),
            f"{title}\n{self.format_confusion_table().to_string()}",
            f"By {self.by}\n{self.format_group_table().to_string()}" if self.by else "",
            self.format_review(),
            str(self.screening or ""),
            self.format_predictive_table().to_string() if self.predictive_values else "",
            "\n".join(self.notes),
        ]
        return "\n\n".join(filter(None, sections))

    def _serialize_estimates(self, scores: MetricEstimates) -> dict[str, Any]:
        overall = {name: name for name in scores.value if not name.startswith("class_")}
        by_class = {name: f"class_{name}" for name in PER_CLASS_METRICS}
        return {
            "count": scores.count,
            **_serialize_metrics(scores, overall, ()),
            "confusion_matrix": scores.confusion.tolist(),
            "per_class": {
                name: {"count": int(scores.class_counts[index]), **_serialize_metrics(scores, by_class, index)}
                for index, name in enumerate(self.classes)
            },
        }


def _get_value_and_bounds(scores: MetricEstimates, name: str, index: int | tuple[()]) -> list[float | None]:
    values = (float(np.asarray(part[name])[index]) for part in (scores.value, scores.low, scores.high))
    return [None if math.isnan(value) else value for value in values]


def _serialize_metrics(scores: MetricEstimates, names: dict[str, str], index: int | tuple[()]) -> dict[str, Any]:
    bounds = {key: _get_value_and_bounds(scores, name, index) for key, name in names.items()}
    intervals = {key: None if None in values else values[1:] for key, values in bounds.items()}
    return {key: values[0] for key, values in bounds.items()} | {"intervals": intervals}


def _format_metric(scores: MetricEstimates, name: str, index: int | tuple[()] = ()) -> str:
    return _format_interval(
        _get_value_and_bounds(scores, name, index), ".3f" if name.endswith(("auc", "mcc")) else ".1%"
    )


def _format_interval(value_and_bounds: list[float | None], number_format: str) -> str:
    value, low, high = ("undefined" if number is None else format(number, number_format) for number in value_and_bounds)
    return (
        value if value_and_bounds[0] is None else f"{value} [{low if None in value_and_bounds else f'{low}, {high}'}]"
    )
