"""Scaling of feature vectors, and distances between them. Arrays have the shape (num_scans, width)."""

import numpy as np


def compute_feature_scale(features: np.ndarray, floor_fraction: float = 0.1) -> np.ndarray:
    """Return each column's standard deviation, raised by `floor_fraction` of their mean so that none is near 0."""
    std = features.std(axis=0)
    return np.asarray(std + floor_fraction * std.mean() + 1e-6)


def standardize_features(features: np.ndarray) -> np.ndarray:
    """Give each column mean 0 and equal variance, scaled so that a row's norm is about 1."""
    scale = compute_feature_scale(features, 0.01) * np.sqrt(features.shape[1])
    return ((features - features.mean(axis=0)) / scale).astype(np.float32)


def compute_outlier_scores(features: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return each row's squared distance to the nearest row of `references`."""
    nearest = ((references**2).sum(axis=1) - 2 * features @ references.T).min(axis=1)
    return np.asarray(nearest + (features**2).sum(axis=1))
