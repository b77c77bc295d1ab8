"""Coverage of `evaluate`'s 95% intervals, by seeded simulation.

    python benchmarks/coverage_simulation.py [REPETITIONS]

A scan's score is Gaussian, with a part that all scans of its patient share, and is shifted by its class so that the
metric has a known true value.
"""

import itertools
import sys
from collections import defaultdict

import numpy as np
from measure import record_result
from scipy.special import expit, ndtri

from octlearn.metrics.classification import estimate_metrics

PATIENT_COUNTS = (5, 10, 30, 200)
TRUE_VALUES = (0.6, 0.8, 0.95, 0.99)
# The largest number of scans per patient, and the correlation of their scores.
DESIGNS = ((1, 0.0), (8, 0.0), (8, 0.5), (8, 1.0))


def simulate_coverage(
    num_patients: int, true_value: float, max_scans: int, correlation: float, repetitions: int
) -> dict[str, float]:
    """Return the fraction of simulated studies in which each metric's interval contains `true_value`."""
    rng, is_covered = np.random.default_rng(0), defaultdict(list)
    for _ in range(repetitions):
        patients = np.repeat(np.arange(num_patients), rng.integers(1, max_scans + 1, num_patients))
        y_true = (patients % 5 < 2).astype(int)
        noise = correlation**0.5 * rng.normal(size=num_patients)[patients]
        noise += (1 - correlation) ** 0.5 * rng.normal(size=len(patients))
        # A shift of z gives both classes a recall of Phi(z), and an AUC of Phi(z * sqrt(2)).
        for shift, names in (
            (ndtri(true_value), ("class_sensitivity", "class_specificity", "accuracy", "balanced_accuracy")),
            (ndtri(true_value) / 2**0.5, ("auc",)),
        ):
            scores = expit(noise + shift * (2 * y_true - 1))
            estimates = estimate_metrics(y_true, np.c_[1 - scores, scores], patients)
            for name in names:
                low, high = (np.ravel(bounds[name])[-1] for bounds in (estimates.low, estimates.high))
                is_covered[name].append(low <= true_value <= high)
    return {name: float(np.mean(outcomes)) for name, outcomes in is_covered.items()}


if __name__ == "__main__":
    for count, value, design in itertools.product(PATIENT_COUNTS, TRUE_VALUES, DESIGNS):
        coverage = simulate_coverage(count, value, *design, int(sys.argv[1]) if sys.argv[1:] else 400)
        record_result("coverage", patients=count, true_value=value, design=design, **coverage)
