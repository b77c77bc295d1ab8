"""Out-of-distribution detection by the PCA residual of a scan's features."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from safetensors.numpy import load, save

from octlearn.probing.features import compute_feature_scale
from octlearn.utils.sampling import split_into_folds

_MAX_COMPONENTS = 8
_NUM_FOLDS = 5
_IN_DISTRIBUTION_QUANTILE = 0.95


@dataclass(frozen=True)
class FeatureDistribution:
    mean: np.ndarray
    scale: np.ndarray
    # The principal components, shape (num_components, width). Field names are keys in the stored file.
    axes: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray) -> Self:
        mean, scale = features.mean(axis=0), compute_feature_scale(features)
        # Far fewer components than scans, so that no single scan's features can be recovered.
        count = min(_MAX_COMPONENTS, len(features) // 8, features.shape[1] // 4)
        axes = np.linalg.svd((features - mean) / scale, full_matrices=False)[2][:count]
        return cls(*(np.ascontiguousarray(part, np.float32) for part in (mean, scale, axes)))

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(**{name: part.astype(np.float32) for name, part in load(content).items()})

    def to_bytes(self) -> bytes:
        return save(vars(self))

    def compute_residuals(self, features: np.ndarray) -> np.ndarray:
        """Return the RMS reconstruction error of each row of `features`."""
        centered = (features - self.mean) / self.scale
        return np.sqrt(((centered - centered @ self.axes.T @ self.axes) ** 2).mean(axis=1))


def estimate_ood_threshold(features: np.ndarray, patients: np.ndarray) -> float | None:
    """Return the residual that few scans of held-out patients exceed, or None with too few patients."""
    folds = split_into_folds(np.unique(patients, return_inverse=True)[1], _NUM_FOLDS)
    if len(folds) < _NUM_FOLDS:
        return None
    distances = [
        FeatureDistribution.fit(features[~held_out]).compute_residuals(features[held_out]) for held_out in folds
    ]
    return float(np.quantile(np.concatenate(distances), _IN_DISTRIBUTION_QUANTILE))
