"""Calibration: reliability bins, the expected calibration error, and temperature scaling."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

_NUM_BINS = 10
_LOG_TEMPERATURE_STD, _NUM_NEWTON_STEPS = 0.25, 8
_TEMPERATURES = np.geomspace(0.25, 20, 200)


def softmax(logits: np.ndarray) -> np.ndarray:
    """Convert logits of shape (num_scans, num_classes) to float64. SciPy's would add its import time to `predict`."""
    exponentials = np.exp(logits.astype(np.float64) - logits.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(logits.astype(np.float64) / 2)


def compute_probabilities(logits: np.ndarray, temperature: float, offsets: Sequence[float]) -> np.ndarray:
    """Calibrate logits. With an offset for each class, the classes are independent."""
    return sigmoid(logits / temperature + offsets) if len(offsets) else softmax(logits / temperature)


def compute_reliability_bins(y_true: np.ndarray, probabilities: np.ndarray) -> pd.DataFrame:
    """Return the mean `confidence`, the `accuracy` and the count of `scans` in each non-empty bin."""
    scans = pd.DataFrame({"confidence": probabilities.max(axis=1), "accuracy": probabilities.argmax(axis=1) == y_true})
    bins = scans.groupby(np.ceil(scans.confidence.to_numpy() * _NUM_BINS))
    return bins.mean().assign(scans=bins.size())


def compute_calibration_error(y_true: np.ndarray, probabilities: np.ndarray) -> float:
    """Return the expected calibration error (ECE) over ten bins."""
    bins = compute_reliability_bins(y_true, probabilities)
    return float(np.average(abs(bins.confidence - bins.accuracy), weights=bins.scans))


def fit_temperature(logits: np.ndarray, accuracy: float) -> float:
    """Return the temperature at which the mean confidence is closest to `accuracy`."""
    errors = [abs(softmax(logits / temperature).max(axis=1).mean() - accuracy) for temperature in _TEMPERATURES]
    return float(_TEMPERATURES[np.argmin(errors)])


def fit_temperature_to_labels(
    logits: np.ndarray, targets: np.ndarray, weights: np.ndarray, is_multilabel: bool
) -> tuple[float, np.ndarray]:
    """Return the temperature and the offsets of the highest posterior, for out-of-fold logits.

    A prior keeps the temperature near 1 where there are few labels, all of which may be predicted correctly.

    Args:
        logits: Shape (num_scans, num_classes).
        targets: Whether each scan has each class, in the same shape.
        weights: How much each scan counts, at most 1.
        is_multilabel: Whether each class has a sigmoid, and an offset. Otherwise there are no offsets.
    """

    def fit_offsets(scaled: np.ndarray) -> np.ndarray:
        offsets = np.zeros(logits.shape[1] if is_multilabel else 0)
        for _ in range(_NUM_NEWTON_STEPS if is_multilabel else 0):
            probabilities = sigmoid(scaled + offsets)
            step = (weights @ (targets - probabilities) - offsets) / (
                weights @ (probabilities * (1 - probabilities)) + 1
            )
            offsets += step.clip(-1, 1)
        return offsets

    def compute_loss(temperature: float) -> float:
        scaled = logits / temperature
        if is_multilabel:
            shifted = scaled + fit_offsets(scaled)
            losses = np.logaddexp(0, np.where(targets, -shifted, shifted)).sum(axis=1)
        else:
            losses = -np.log(softmax(scaled)[targets].clip(1e-12))
        return float(weights @ losses + (np.log(temperature) / _LOG_TEMPERATURE_STD) ** 2 / 2)

    temperature = float(min([1, *_TEMPERATURES[::2]], key=compute_loss))
    return temperature, fit_offsets(logits / temperature)
