"""Orderings and folds over groups of rows."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike


def rank_within_groups(groups: ArrayLike) -> np.ndarray:
    """Return, for each row, the number of earlier rows in its group."""
    values = np.asarray(groups)
    return np.asarray(pd.Series(values).groupby(values).cumcount())


def interleave_groups(groups: ArrayLike) -> np.ndarray:
    """Return all row indices in round-robin order: the first row of every group before the second of any."""
    return np.argsort(rank_within_groups(groups), kind="stable")


def split_into_folds(groups: np.ndarray, num_folds: int) -> list[np.ndarray]:
    """Return a row mask for each of at most `num_folds` seeded folds. Negative `groups` are in none."""
    group_ids = np.random.default_rng(0).permutation(np.unique(groups[groups >= 0]))
    return [np.isin(groups, part) for part in np.array_split(group_ids, max(1, min(num_folds, len(group_ids))))]
