"""Aggregation of slices into volumes and eyes. A disease on a few slices is the whole volume's."""

import math

import numpy as np
import pandas as pd

from octlearn.metrics.calibration import softmax
from octlearn.scans.findings import join_findings, list_findings

UNITS = ("scan", "volume", "eye")
# For a linear probe with no volume labels: the offset at which under 5% of healthy volumes raise an alarm.
DEFAULT_VOLUME_OFFSET = -2.5
_FULL_VOLUME_SIZE = 25


def group_rows(table: pd.DataFrame, per: str) -> list[np.ndarray]:
    """Return the row indices of each volume or eye. A row of unknown patient or eye is merged with no other volume."""
    key = ("volume:" + table.volume).where(table.volume != "", "scan:" + table.index.astype(str))
    if per == "eye":
        is_known = (table.patient != "") & (table.eye != "")
        key = key.where(~is_known, "eye:" + table.patient + "\n" + table.eye + "\n" + table.visit)
    group_ids = pd.factorize(key)[0]
    return np.split(np.argsort(group_ids, kind="stable"), np.bincount(group_ids).cumsum()[:-1])


def aggregate_slice_probabilities(
    probabilities: np.ndarray, healthy: int, temperature: float = 1, offset: float = 0, is_multilabel: bool = False
) -> np.ndarray:
    """Combine the probabilities of several slices. A single slice keeps its own.

    Args:
        probabilities: Shape (num_slices, num_classes).
        healthy: The index of the healthy class.
        temperature: The one that calibrated them. It is undone and reapplied, so that it changes no volume's class.
        offset: Added to the volume's log-odds of disease, in full from `_FULL_VOLUME_SIZE` slices on.
        is_multilabel: Whether each finding is pooled by itself, against its absence.

    Returns:
        Probabilities, shape (num_classes,).
    """
    if len(probabilities) == 1:
        return probabilities[0]
    if is_multilabel:
        # For the healthy class, what is pooled is its absence.
        is_healthy = np.arange(probabilities.shape[1]) == healthy
        findings = np.where(is_healthy, 1 - probabilities, probabilities).T
        pooled = np.array([aggregate_slice_probabilities(np.c_[1 - p, p], 0, temperature, offset)[1] for p in findings])
        return np.where(is_healthy, 1 - pooled, pooled)
    pooled = _pool_slices(_apply_temperature(probabilities, 1 / temperature), healthy)
    pooled[healthy] *= math.exp(-offset * temperature * get_offset_fraction(len(probabilities)))
    return _apply_temperature(pooled[None], temperature)[0]


def get_offset_fraction(slice_count: int) -> float:
    return min(1, math.log(slice_count, _FULL_VOLUME_SIZE))


def _pool_slices(probabilities: np.ndarray, healthy: int) -> np.ndarray:
    count = len(probabilities)
    odds = probabilities / probabilities[:, [healthy]].clip(1e-12)
    top_indices = np.argsort(probabilities[:, healthy], kind="stable")[: math.ceil(count / 32)]
    # The more slices there are, the more likely a false positive, so the odds are divided by sqrt(count).
    disease_odds = (odds[top_indices].sum(axis=1).mean() - 1) / math.sqrt(count)
    # The slices vote on the disease, weighted by their probability of showing one.
    votes = (probabilities * (1 - probabilities[:, [healthy]]).clip(1e-12) ** 4).sum(axis=0)
    votes[healthy] = 0
    combined = votes / max(votes.sum(), 1e-300) * max(disease_odds, 0)
    combined[healthy] = 1
    return np.asarray(combined / combined.sum())


def _apply_temperature(probabilities: np.ndarray, temperature: float) -> np.ndarray:
    return softmax(np.log(probabilities.clip(1e-300)) / temperature)


def aggregate_labels(labels: pd.Series, healthy: str, is_multilabel: bool = False) -> str:
    """Return the slices' findings, or their most frequent disease; `healthy` if all are; else ""."""
    diseases = labels[(labels != "") & (labels != healthy)]
    if not len(diseases):
        return healthy if (labels == healthy).all() else ""
    return join_findings(list_findings(diseases)) if is_multilabel else str(diseases.mode()[0])
