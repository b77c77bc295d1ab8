import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from octlearn.probing.linear_probe import FeatureProjection, LinearProbe, ProbeData


def build_probe(features, targets, bags=None, **options):
    count = len(features)
    data = ProbeData(
        targets, np.zeros(count, bool), np.arange(count) // 2, np.full(count, -1) if bags is None else bags, **options
    )
    return LinearProbe(data, FeatureProjection(features).coordinates)


def sample_features(targets, seed=0, noise=0.4):
    return (
        np.pad(targets, ((0, 0), (0, 12))) + np.random.default_rng(seed).normal(0, noise, (len(targets), 15))
    ).astype("f4")


@given(st.integers(0, 1000))
def test_out_of_fold_predictions_ignore_own_labels(seed):
    features = np.random.default_rng(seed).normal(0, 0.3, (60, 10))
    # Patient 0 also has an unlabeled scan.
    labels, groups = np.r_[np.arange(24) % 3, [3] * 36], np.r_[np.arange(24) // 2, 0, [-1] * 35]
    before, after = (
        build_probe(features, np.eye(4, 3, dtype=bool)[each]).predict_out_of_fold(groups)
        for each in (labels, np.r_[2, 2, labels[2:]])
    )
    np.testing.assert_array_equal(before[:2], after[:2])
    assert (before[2:24] != after[2:24]).any()


@pytest.mark.parametrize("count", [12, 400])
def test_unprojected_head_gives_the_same_logits(count):
    targets = np.eye(3, dtype=bool)[np.arange(count) % 3]
    features = 5 + 30 * sample_features(targets)
    probe = build_probe(features, targets)
    weight, bias = FeatureProjection(features).unproject(probe.fit())
    np.testing.assert_allclose(features @ weight.T + bias, probe.compute_logits(probe.fit()), atol=0.02)


def test_each_finding_of_a_volume_is_learned_from_its_own_slices():
    truth = np.zeros((24, 10, 3), bool)
    truth[::2, 2, 0] = truth[::3, 7, 1] = True
    truth[..., 2] = ~truth.any(axis=2)
    labels = np.repeat(truth.any(axis=1), 10, axis=0)
    labels[:, 2] = ~labels[:, :2].any(axis=1)
    truth, bags = truth.reshape(-1, 3), np.where(labels[:, 2], -1, np.arange(240) // 10)
    probe = build_probe(sample_features(truth, noise=0.1), labels, bags, healthy_index=2, is_multilabel=True)
    assert ((probe.compute_logits(probe.fit()) > 0) == truth).all(axis=1).mean() > 0.98
