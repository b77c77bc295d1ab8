"""The smoothing and selection of pseudo-labels. Probabilities have the shape (num_scans, num_classes)."""

import math

import numpy as np

_NUM_NEIGHBORS = 5
_EYE_WEIGHT = 0.75
_NUM_EM_ITERATIONS = 3


def find_neighbors(features: np.ndarray) -> np.ndarray:
    """Return the indices of each row's nearest rows by cosine similarity. Few rows get none."""
    count = min(_NUM_NEIGHBORS, len(features) // 30)
    if not count:
        return np.arange(len(features))[:, None]
    centered = features - features.mean(axis=0)
    normalized = centered / np.linalg.norm(centered, axis=1, keepdims=True).clip(1e-12)
    distances = -(normalized @ normalized.T)
    np.fill_diagonal(distances, np.inf)
    return np.argpartition(distances, count, axis=1)[:, :count]


def smooth_over_neighbors(probabilities: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
    """Average each prediction with its neighbors', which ranks isolated errors low."""
    return np.asarray((probabilities + probabilities[neighbors].mean(axis=1)) / 2)


def smooth_over_eyes(probabilities: np.ndarray, eye_groups: np.ndarray) -> np.ndarray:
    """Mix each prediction with the mean over the rows that have its value in `eye_groups`."""
    _, groups, sizes = np.unique(eye_groups, return_inverse=True, return_counts=True)
    means = np.stack([np.bincount(groups, column) for column in probabilities.T], axis=1) / sizes[:, None]
    return np.asarray((1 - _EYE_WEIGHT) * probabilities + _EYE_WEIGHT * means[groups])


def select_confident_rows(probabilities: np.ndarray, keep_fraction: float) -> np.ndarray:
    """Return the most confident `keep_fraction` of each predicted class."""
    y_pred, ranked = probabilities.argmax(axis=1), np.argsort(-probabilities.max(axis=1), kind="stable")
    by_class = (ranked[y_pred[ranked] == label] for label in range(probabilities.shape[1]))
    return np.concatenate([members[: math.ceil(keep_fraction * len(members))] for members in by_class])


def compute_top_score_mask(scores: np.ndarray) -> np.ndarray:
    """Return a mask of a volume's slices whose score is closer to the maximum than to the median."""
    return np.asarray(scores >= (np.median(scores) + scores.max()) / 2)


def adjust_for_class_priors(probabilities: np.ndarray) -> np.ndarray:
    """Correct posteriors for label shift by EM (Saerens et al., 2002).

    The classes were balanced in training, so most predictions of a rare class are a common one's outliers.
    """
    adjusted = probabilities
    for _ in range(_NUM_EM_ITERATIONS):
        adjusted = probabilities * adjusted.mean(axis=0)
        adjusted /= adjusted.sum(axis=1, keepdims=True)
    return adjusted
