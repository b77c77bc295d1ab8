import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from octlearn.metrics.classification import compute_metrics, estimate_metrics
from octlearn.metrics.significance import apply_holm_correction, compute_patient_p_value, compute_run_p_value


@given(st.integers(0, 2**31))
def test_metrics_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    y_true = np.r_[0, 1, 2, rng.integers(0, 3, 30)]
    # Few distinct values, so that there are ties.
    raw = np.r_[np.eye(3) * 9, rng.integers(1, 4, (30, 3))]
    probabilities = raw / raw.sum(1, keepdims=True)
    predicted, actual = probabilities.argmax(1), compute_metrics(y_true, probabilities)
    true_negatives, false_positives = reference.multilabel_confusion_matrix(y_true, predicted)[:, 0].T
    expected = {
        "accuracy": reference.accuracy_score(y_true, predicted),
        "balanced_accuracy": reference.balanced_accuracy_score(y_true, predicted),
        "mcc": reference.matthews_corrcoef(y_true, predicted),
        "precision": reference.precision_score(y_true, predicted, average="macro"),
        "weighted_sensitivity": reference.recall_score(y_true, predicted, average="weighted"),
        "class_specificity": true_negatives / (true_negatives + false_positives),
        "auc": reference.roc_auc_score(y_true, probabilities, multi_class="ovr"),
        "weighted_auc": reference.roc_auc_score(y_true, probabilities, multi_class="ovr", average="weighted"),
    }
    for name, value in expected.items():
        assert actual[name] == pytest.approx(value), name


def test_undefined_metrics_are_nan():
    actual = compute_metrics(np.array([0, 0, 1]), np.eye(3)[[0, 0, 0]])
    assert np.isnan([actual["mcc"], actual["precision"], actual["class_sensitivity"][2], actual["class_auc"][2]]).all()
    assert actual["balanced_accuracy"] == 0.5


def test_repeated_scans_do_not_narrow_the_interval():
    y_true = np.arange(40) % 2
    probabilities = np.eye(2)[np.where(np.arange(40) < 8, 1 - y_true, y_true)]

    def get_width(copies, patients):
        scores = estimate_metrics(np.tile(y_true, copies), np.tile(probabilities, (copies, 1)), patients)
        return scores.high["accuracy"] - scores.low["accuracy"]

    assert get_width(1, np.arange(40)) == pytest.approx(2 * 1.96 * np.sqrt(0.8 * 0.2 / 40), rel=0.15)
    assert get_width(16, np.tile(np.arange(40), 16)) == pytest.approx(get_width(1, np.arange(40)))
    assert get_width(16, np.arange(640)) < 0.08
    assert get_width(1, np.zeros(40)) > 0.9


def test_paired_tests_and_their_correction():
    assert compute_patient_p_value(np.ones(6)) == pytest.approx(2 / 2**6, abs=0.005)
    assert compute_patient_p_value(np.zeros(6)) == 1
    assert compute_run_p_value(np.array([1.0, 2, 3])) == pytest.approx(0.0742, abs=1e-4)
    assert np.isnan(compute_run_p_value(np.ones(1)))
    np.testing.assert_allclose(apply_holm_correction(pd.Series([0.04, np.nan, 0.01, 0.03])), [0.06, np.nan, 0.03, 0.06])
