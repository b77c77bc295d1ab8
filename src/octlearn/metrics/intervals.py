"""95% confidence intervals that keep their coverage with few patients and with correlated scans."""

import math

import numpy as np

_ALPHA = 0.05
_Z = 1.96


def compute_wilson_interval(proportion: float, sample_size: float) -> tuple[float, float]:
    """Return Wilson's score interval. `sample_size` may be fractional."""
    center = proportion + _Z**2 / (2 * sample_size)
    radius = _Z * math.sqrt(proportion * (1 - proportion) / sample_size + (_Z / (2 * sample_size)) ** 2)
    scale = 1 + _Z**2 / sample_size
    return max(0, (center - radius) / scale), min(1, (center + radius) / scale)


@np.errstate(invalid="ignore", divide="ignore")
def compute_effective_size(weights: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    """Return Kish's effective sample size of a weighted mean, if each group's scans were perfectly correlated.

    Args:
        weights: Each scan's weight, shape (num_scans,) or (num_scans, num_means).
        groups: Each scan's patient as an integer from 0. By default the scans are independent.
    """
    totals = np.asarray(weights, float)
    if groups is not None:
        totals = np.zeros((groups.max() + 1, *weights.shape[1:]))
        np.add.at(totals, groups, weights)
    return np.asarray(totals.sum(axis=0) ** 2 / (totals**2).sum(axis=0))


@np.errstate(invalid="ignore", divide="ignore")
def compute_clustered_interval(
    estimate: np.ndarray, variance: np.ndarray, min_size: np.ndarray, max_size: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a Clopper-Pearson interval at an effective sample size (Korn and Graubard, 1998).

    Few observed errors understate the correlation within patients. The variance therefore includes one imaginary
    patient whose scans are all wrong and one whose scans are all right.

    Args:
        estimate: Metrics in [0, 1]. All arguments have this shape.
        variance: The estimate's variance over samples of patients.
        min_size: The effective sample size if a patient's scans are perfectly correlated.
        max_size: The effective sample size if they are independent.

    Returns:
        The lower and the upper bounds, which are NaN where the estimate is.
    """
    from scipy.special import betaincinv, stdtrit

    estimate = np.clip(estimate, 0, 1)
    shrunk = (estimate * min_size + 1) / (min_size + 2)
    padded_variance = variance + (shrunk**2 + (1 - shrunk) ** 2) / (min_size + 2) ** 2
    size = shrunk * (1 - shrunk) / padded_variance * (_Z / stdtrit(min_size - 1, 1 - _ALPHA / 2)) ** 2
    size = np.fmax(np.minimum(size, max_size), min_size)
    successes, failures = estimate * size, (1 - estimate) * size
    low = np.where(estimate == 0, 0, betaincinv(successes, failures + 1, _ALPHA / 2))
    high = np.where(estimate == 1, 1, betaincinv(successes + 1, failures, 1 - _ALPHA / 2))
    return low, high


def estimate_proportion(outcomes: np.ndarray, patients: np.ndarray) -> list[float]:
    """Return the mean of Boolean `outcomes`, with its lower and upper bounds. The arguments are per scan."""
    groups = np.unique(patients, return_inverse=True)[1]
    proportion = outcomes.mean()
    variance = (np.bincount(groups, outcomes - proportion) ** 2).sum() / len(outcomes) ** 2
    min_size = compute_effective_size(np.ones(len(outcomes)), groups)
    bounds = compute_clustered_interval(proportion, variance, min_size, np.asarray(len(outcomes)))
    return [float(proportion), *map(float, bounds)]
