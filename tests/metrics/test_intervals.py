import numpy as np
import pytest
from coverage_simulation import simulate_coverage
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from octlearn.metrics.classification import estimate_metrics
from octlearn.metrics.intervals import compute_wilson_interval, estimate_proportion


@given(st.integers(0, 30), st.integers(1, 30))
def test_wilson_interval_matches_scipy(successes, failures):
    count = successes + failures
    expected = binomtest(successes, count).proportion_ci(method="wilson")
    assert compute_wilson_interval(successes / count, count) == pytest.approx(expected, abs=1e-4)


@given(st.integers(0, 30), st.integers(0, 30))
def test_independent_scans_give_clopper_pearson(successes, failures):
    count = successes + failures + 1
    expected = binomtest(successes, count).proportion_ci(method="exact")
    assert estimate_proportion(np.arange(count) < successes, np.arange(count))[1:] == pytest.approx(expected)


def test_repeated_scans_do_not_narrow_a_proportion():
    outcomes, patients = np.arange(10) > 2, np.arange(10)
    repeated = estimate_proportion(np.tile(outcomes, 9), np.tile(patients, 9))
    assert repeated == pytest.approx(estimate_proportion(outcomes, patients))


def test_perfect_result_on_five_patients():
    y_true = np.arange(10) % 2
    estimates = estimate_metrics(y_true, np.eye(2)[y_true], np.arange(10))
    for name in ("class_sensitivity", "class_specificity", "auc"):
        np.testing.assert_allclose(estimates.low[name], 0.48, atol=0.01)
        np.testing.assert_array_equal(estimates.high[name], 1)


@pytest.mark.parametrize(
    ("num_patients", "true_value", "max_scans", "correlation"),
    [(5, 0.99, 1, 0), (5, 0.8, 8, 0.5), (30, 0.95, 8, 1), (200, 0.99, 3, 0.5)],
)
def test_coverage(num_patients, true_value, max_scans, correlation):
    assert min(simulate_coverage(num_patients, true_value, max_scans, correlation, 120).values()) >= 0.93
