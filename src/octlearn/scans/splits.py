"""Splits that are stratified by class, and never separate a patient's scans or the duplicates of a scan."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import DisjointSet

from octlearn.scans.table import encode_patient_ids

_NUM_PASSES = 3


def compute_split_groups(table: pd.DataFrame, duplicate_groups: Iterable[Sequence[int]]) -> np.ndarray:
    """Return a group index per row, equal for rows that are linked by a patient or by `duplicate_groups`."""
    patients = encode_patient_ids(table)
    linked_patients = DisjointSet(patients.tolist())
    for first, *others in duplicate_groups:
        for other in others:
            linked_patients.merge(patients[first], patients[other])
    return np.asarray(pd.factorize(np.array([linked_patients[patient] for patient in patients.tolist()]))[0])


def sample_holdout_mask(labels: pd.Series, groups: np.ndarray, fraction: float, rng: np.random.Generator) -> np.ndarray:
    """Select whole groups to hold out, as close as possible to `fraction` of each label.

    Args:
        labels: Each row's label. The empty label is stratified like any other.
        groups: Each row's group, shape (num_rows,).
        fraction: The target fraction, in (0, 1).
        rng: Determines the order in which the groups are considered.

    Returns:
        A Boolean mask, shape (num_rows,).
    """
    counts = pd.crosstab(groups, labels.to_numpy()).to_numpy()
    class_fractions = counts / counts.sum(axis=0)
    order = rng.permutation(len(counts))
    is_held_out = np.zeros(len(counts), bool)
    excess = np.full(counts.shape[1], -fraction)
    # Coordinate descent: a group changes sides if that reduces the squared error of the fractions.
    for group in np.tile(order, _NUM_PASSES):
        change = -class_fractions[group] if is_held_out[group] else class_fractions[group]
        if change @ (2 * excess + change) < -1e-12:
            is_held_out[group], excess = not is_held_out[group], excess + change
    # A small class is put on both sides if possible, whatever that does to its fraction.
    for has_label in (counts > 0).T:
        members = order[has_label[order]]
        if len(members) > 1 and len(set(is_held_out[members])) == 1:
            is_held_out[min(members, key=lambda group: class_fractions[group].sum())] ^= True
    return np.asarray(is_held_out[np.unique(groups, return_inverse=True)[1]])
