from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from octlearn.pipeline.plan import assign_eye_groups
from octlearn.prepare.dataset import DataRole, Subset, TrainingData
from octlearn.training import pseudo_labels


def get_pseudo_labels(monkeypatch, probabilities, eyes=None, labeled_subsets=(), fraction=1):
    """The labels that a network with these opinions gives, by scan."""
    logits = np.log(np.array(probabilities, float))
    features = logits + np.random.default_rng(0).normal(0, 1e-3, logits.shape)
    monkeypatch.setattr(
        pseudo_labels, "predict_stored_images", lambda _, data, images: (logits[images], features[images])
    )
    subsets = {DataRole.UNLABELED: Subset.from_images(np.arange(len(logits)))} | (
        {DataRole.LABELED: labeled_subsets[0]} if labeled_subsets else {}
    )
    data = TrainingData(SimpleNamespace(), subsets, ["healthy", "ill"], 2, 0, eyes or {})
    subset = pseudo_labels.select_pseudo_labels(None, data, labeled_subsets, fraction, np.random.default_rng(0))
    return dict(zip(subset.images.tolist(), subset.labels.tolist(), strict=True))


def test_pseudo_labels_are_smoothed_over_an_eye(monkeypatch):
    probabilities = [[0.6, 0.4], [0.01, 0.99], *[[0.99, 0.01]] * 5, *[[0.01, 0.99]] * 4]
    assert get_pseudo_labels(monkeypatch, probabilities).get(0) != 1
    assert get_pseudo_labels(monkeypatch, probabilities, eyes={0: 0, 1: 0})[0] == 1
    assert (
        get_pseudo_labels(
            monkeypatch,
            probabilities,
            eyes={0: 0, 50: 0},
            labeled_subsets=[Subset.from_images(np.array([50]), np.array([1]))],
        )[0]
        == 1
    )


def test_prior_correction_only_rejects(monkeypatch):
    labels = get_pseudo_labels(monkeypatch, [[0.3, 0.7], [0.001, 0.999], *[[0.98, 0.02]] * 25])
    assert labels == {1: 1} | dict.fromkeys(range(2, 27), 0)


def test_absent_class_is_padded(monkeypatch):
    labeled = Subset.from_images(np.arange(100, 110), np.arange(10) % 2)
    source = Subset.from_images(np.arange(200, 300), np.arange(100) % 2)
    labels = pd.Series(get_pseudo_labels(monkeypatch, [[0.98, 0.02]] * 25, labeled_subsets=[labeled, source]))
    assert labels.groupby([labels.index // 100, labels]).size().to_dict() == {(0, 0): 25, (1, 1): 5, (2, 1): 15}


def test_large_pool_keeps_only_its_most_confident_scans(monkeypatch):
    confidence = np.tile(np.linspace(0.9, 0.999, 1200), 2)
    probabilities = np.c_[confidence, 1 - confidence]
    probabilities[1200:] = probabilities[1200:, ::-1]
    kept_indices = list(get_pseudo_labels(monkeypatch, probabilities, fraction=0.6))
    assert len(kept_indices) == pytest.approx(0.6 * 1600, abs=2)
    assert confidence[kept_indices].min() > np.quantile(confidence, 0.55)


def test_candidates_are_whole_eyes(monkeypatch):
    monkeypatch.setattr(pseudo_labels, "_MAX_CANDIDATES", 12)
    eyes = {index: index % 10 for index in range(40)}
    kept_indices = get_pseudo_labels(monkeypatch, [[0.98, 0.02]] * 40, eyes)
    assert pd.Series([eyes[index] for index in kept_indices]).value_counts().tolist() == [4, 4, 4]


def test_eye_groups():
    rows = [("a", "OD", "1", "")] * 2 + [("a", "OS", "1", ""), ("a", "OD", "2", "")] + [("", "", "", "")] * 2
    rows += [("a", "OD", "1", "cube")] * 5 + [("many", "", "", "")] * 13
    table = pd.DataFrame(rows, columns=["patient", "eye", "visit", "volume"])
    eyes = assign_eye_groups(table.assign(image=table.index, path=table.index.astype(str), frame=0))
    assert list(eyes) == list(range(6))
    assert eyes[0] == eyes[1] and len(set(eyes.values())) == 5
