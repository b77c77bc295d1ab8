"""The accuracy to expect, from out-of-fold predictions."""

import numpy as np
import pandas as pd

from octlearn.inference.aggregation import DEFAULT_VOLUME_OFFSET, aggregate_slice_probabilities, get_offset_fraction
from octlearn.metrics.decisions import select_labels
from octlearn.metrics.evaluation import estimate_table_metrics, get_probability_columns
from octlearn.metrics.intervals import compute_effective_size, compute_wilson_interval
from octlearn.model.reliability import AccuracyEstimate
from octlearn.scans.classes import ClassSet
from octlearn.scans.findings import encode_findings, list_findings
from octlearn.scans.table import encode_patient_ids, has_selection_bias

# Training removes up to about this fraction of a proxy's errors.
_MAX_ERROR_REDUCTION = 0.5
_VOLUME_OFFSETS, _VOLUME_OFFSET_STD = np.linspace(-8, 8, 65), 1.5


def aggregate_label_units(
    table: pd.DataFrame, probabilities: np.ndarray, classes: ClassSet, temperature: float, volume_offset: float
) -> pd.DataFrame:
    """Return a row per target label, with `size`, `predicted_label` and `label_error_score`, the highest first."""
    is_scored = ((table.label != "") & ~table.is_source).to_numpy()
    units = list(table[is_scored].reset_index(drop=True).groupby("unit").indices.values())
    table, probabilities = table[is_scored], probabilities[is_scored]
    options = temperature, volume_offset, classes.is_multilabel
    aggregated = [
        aggregate_slice_probabilities(probabilities[rows], classes.predicted.index(classes.healthy), *options)
        if classes.healthy
        else probabilities[rows].mean(axis=0)
        for rows in units
    ]
    probabilities = np.reshape(aggregated, (-1, len(classes.predicted)))
    labels = table.iloc[[rows[0] for rows in units]].reset_index(drop=True).assign(size=list(map(len, units)))
    labels[get_probability_columns(classes.predicted)] = probabilities
    labels["predicted_label"] = select_labels(probabilities, classes.predicted, classes.healthy, classes.is_multilabel)[
        0
    ]
    targets = encode_findings(labels.label, classes.predicted)
    labels["label_error_score"] = np.where(targets, 1 - probabilities, probabilities).max(axis=1)
    return labels.sort_values("label_error_score", ascending=False, kind="stable", ignore_index=True)


def fit_volume_offset(units: pd.DataFrame, healthy: str | None) -> float:
    """Return the shift of log-odds that best separates healthy from diseased volumes, with a prior at the default.

    Args:
        units: From `aggregate_label_units`, with an offset of 0.
        healthy: The healthy class.
    """
    volumes = units[(units["size"] > 1) & units.is_new]
    is_diseased = (volumes.label != healthy).to_numpy()
    if healthy is None or is_diseased.all() or not is_diseased.any():
        return DEFAULT_VOLUME_OFFSET
    probabilities = volumes[f"p_{healthy}"].to_numpy().clip(1e-9, 1 - 1e-9)
    shifts = _VOLUME_OFFSETS[:, None] * np.array([get_offset_fraction(size) for size in volumes["size"]])
    margins = np.where(is_diseased, 1, -1) * (np.log((1 - probabilities) / probabilities) + shifts)
    weights = 0.5 / np.where(is_diseased, is_diseased.mean(), 1 - is_diseased.mean())
    penalties = ((_VOLUME_OFFSETS - DEFAULT_VOLUME_OFFSET) / _VOLUME_OFFSET_STD) ** 2 / 2
    return float(_VOLUME_OFFSETS[(np.logaddexp(0, -margins) @ weights + penalties).argmin()])


def get_no_estimate_reason(units: pd.DataFrame) -> str:
    if not len(units):
        return "the run read no label of theirs"
    if not units.is_new.any():
        return (
            "the encoder or the source model may have learned their labels (--backbone convnext_tiny.fb_in22k has "
            "learned none)"
        )
    units = units[units.is_new]
    patients, targets = encode_patient_ids(units), encode_findings(units.label, list_findings(units.label))
    has_enough = targets.shape[1] > 1 and all(len(set(patients[column])) > 1 for column in targets.T)
    return "" if has_enough else "too few patients of a class have labels"


def estimate_accuracy(units: pd.DataFrame, classes: ClassSet) -> AccuracyEstimate:
    """Return the balanced accuracy of a method whose own out-of-fold predictions are `units`."""
    scores = estimate_table_metrics(
        units.assign(prediction=units.predicted_label), classes.predicted, classes.is_multilabel
    )
    value, low, high = (float(part["balanced_accuracy"]) for part in (scores.value, scores.low, scores.high))
    return _describe_estimate(units, value, low, high, is_exact=True)


def estimate_accuracy_by_proxy(
    units: pd.DataFrame, num_classes: int, training_accuracy: float, margin: float
) -> AccuracyEstimate:
    """Estimate a trained network's balanced accuracy from a linear probe's out-of-fold predictions.

    Args:
        units: One row per label, with `predicted_label`.
        num_classes: The number of the model's classes.
        training_accuracy: The model's balanced accuracy on its own labels.
        margin: How far the lower bound is extended, at most down to chance.
    """
    weights, chance = 1 / units.groupby("label").label.transform("size").to_numpy(), 1 / num_classes
    measured = float(np.average(units.label == units.predicted_label, weights=weights))
    # No model does better on new patients than on its training labels. A value below chance is an artifact: holding
    # labels out shifts the remaining ones against them.
    value = max(min(measured, training_accuracy), chance)
    low, high = compute_wilson_interval(value, float(compute_effective_size(weights, encode_patient_ids(units))))
    if low > chance and measured <= training_accuracy:
        high += _MAX_ERROR_REDUCTION * (1 - high)
    return _describe_estimate(units, value, max(low - margin, min(low, chance)), high, is_exact=False)


def _describe_estimate(units: pd.DataFrame, value: float, low: float, high: float, is_exact: bool) -> AccuracyEstimate:
    counts = {"labels": len(units), "patients": int(encode_patient_ids(units).max()) + 1}
    return AccuracyEstimate(
        value=value, low=low, high=high, biased=has_selection_bias(units), is_exact=is_exact, **counts
    )
