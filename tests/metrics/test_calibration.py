import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from octlearn.metrics.calibration import compute_calibration_error, fit_temperature, fit_temperature_to_labels, softmax
from octlearn.metrics.screening import select_threshold


def test_temperature_scaling():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (5000, 4))
    y_true = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    temperature = fit_temperature(3 * logits, (logits.argmax(1) == y_true).mean())
    assert temperature == pytest.approx(3, rel=0.1)
    assert (
        compute_calibration_error(y_true, softmax(3 * logits / temperature))
        < 0.03
        < 0.15
        < compute_calibration_error(y_true, softmax(3 * logits))
    )


@given(st.integers(0, 1000), st.floats(0, 1))
def test_threshold_is_maximal(seed, target_sensitivity):
    risk, is_diseased = np.random.default_rng(seed).random(40).round(2), np.arange(40) % 2 == 0
    screening = select_threshold(is_diseased, risk, np.arange(40), target_sensitivity)
    assert screening.sensitivity[0] >= target_sensitivity - 1e-9
    assert (risk[is_diseased] >= screening.threshold + 1e-3).mean() < max(target_sensitivity, 1e-9)


@pytest.mark.parametrize("is_multilabel", [False, True])
def test_calibration_recovers_temperature_and_offsets(is_multilabel):
    rng, offsets = np.random.default_rng(0), np.array([-1.5, 0, 1])
    logits = rng.normal(0, 2, (4000, 3))
    noisy = logits + offsets + rng.logistic(size=logits.shape)
    targets = noisy > 0 if is_multilabel else np.eye(3, dtype=bool)[(logits + rng.gumbel(size=logits.shape)).argmax(1)]
    temperature, fitted = fit_temperature_to_labels(2 * logits, targets, np.ones(4000), is_multilabel)
    assert temperature == pytest.approx(2, rel=0.1)
    np.testing.assert_allclose(fitted, offsets if is_multilabel else [], atol=0.15)


def test_few_correct_labels_do_not_make_certainty():
    assert fit_temperature_to_labels(4 * np.eye(3), np.eye(3, dtype=bool), np.ones(3), False)[0] > 0.9
