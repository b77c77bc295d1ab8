"""Image-quality metrics of a preprocessed scan, with thresholds from a model's training scans."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

NOT_OCT = "not an OCT scan"
# For each metric, by its stored key: the review reason, and the margin above the training quantile.
_QUALITY_CHECKS = {
    "unlayered": (NOT_OCT, 0.2),
    "missing": ("poor quality: part of the retina is dark", 0.2),
    "noise": ("poor quality: noisy or faint", 0.3),
    "blur": ("poor quality: blurred", 0.3),
}
_REFERENCE_QUANTILE = 0.98


def compute_quality_metrics(image: np.ndarray) -> dict[str, float]:
    """Higher is worse. `unlayered` and `missing` are fractions, and the others are logarithms."""
    pixels = image.astype(np.float32)
    contrast = float(pixels.std()) + 1
    column_profiles = cv2.resize(pixels, (16, len(pixels)), interpolation=cv2.INTER_AREA)
    peaks = cv2.blur(column_profiles, (1, 3)).max(axis=0)
    return {
        "unlayered": 1 - float(pixels.mean(axis=1).std()) / contrast,
        "missing": float((peaks < 0.35 * peaks.max()).mean()),
        "noise": float(np.log((abs(np.diff(pixels, axis=1)).mean() + 0.1) / contrast)),
        "blur": float(np.log(contrast / (abs(np.diff(column_profiles, 2, axis=0)).mean() + 0.01))),
    }


def fit_quality_thresholds(images: Sequence[np.ndarray] | np.ndarray) -> dict[str, float]:
    metrics = [compute_quality_metrics(image) for image in images]
    return {
        name: float(np.quantile([scan[name] for scan in metrics], _REFERENCE_QUANTILE)) + margin
        for name, (_, margin) in _QUALITY_CHECKS.items()
    }


def get_quality_reason(image: np.ndarray, thresholds: Mapping[str, float]) -> str:
    return next(
        (
            _QUALITY_CHECKS[name][0]
            for name, value in compute_quality_metrics(image).items()
            if value > thresholds.get(name, np.inf)
        ),
        "",
    )
