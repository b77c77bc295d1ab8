"""Each method does what it is for, in the real loop, on points dressed up as images of a few pixels."""

import numpy as np
import pytest
import torch
from torch import nn

from octlearn.errors import Diverged
from octlearn.methods.registry import resolve_method
from octlearn.networks.classifier import Classifier
from octlearn.networks.encoders import Encoder
from octlearn.prepare.dataset import DataRole, Subset, TrainingData
from octlearn.training.devices import DeviceContext
from octlearn.training.inference import predict_stored_images
from octlearn.training.trainer import Trainer

COUNT = 200
CLASS = np.arange(COUNT) % 2
FIRST, SECOND = np.arange(COUNT), np.arange(COUNT) + COUNT
TOY = {"steps": 200, "batch": 32, "augment": "none", "learning_rate": 0.02, "backbone_rate": 1, "precision": "float32"}


class Points:
    def __init__(self, points):
        self.pixels = ((points + 4) * 32).clip(0, 255).astype(np.uint8)[:, None]

    def get_images(self, numbers):
        return self.pixels[numbers]


class Perceptron(Encoder):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 16), nn.ReLU())

    def forward_features(self, images):
        return self.body(images.mean(1).flatten(1) * 8 - 4)

    def pool(self, maps):
        return maps


def fit_toy_problem(method, points, subsets, seed=0, **settings):
    plan = resolve_method(method, "vat", TOY | settings)
    torch.manual_seed(seed)
    network = Classifier(Perceptron(), (1, 2), 2, normalize=False)
    data = TrainingData(Points(points), subsets, ["a", "b"], 2)
    Trainer(network, data, plan.settings, DeviceContext("cpu", "float32"), seed).fit(plan.build_recipe(subsets))
    return predict_stored_images(network, data, SECOND)[0]


def measure_accuracy(*arguments, **settings):
    return (fit_toy_problem(*arguments, **settings).argmax(1) == CLASS).mean()


def make_shifted_clusters():
    """Two clusters side by side. The target's lie higher, and so far right that one straddles the source's boundary."""
    noise = np.random.default_rng(0).normal(0, 0.25, (2, COUNT, 2))
    source, target = np.c_[2 * CLASS - 1, 0 * CLASS] + noise + [[(0, -0.7)], [(0.85, 0.7)]]
    few = Subset.from_images(SECOND[:10], CLASS[:10])
    return np.r_[source, target], {
        DataRole.SOURCE: Subset.from_images(FIRST, CLASS),
        DataRole.TARGET: Subset.from_images(SECOND),
        DataRole.LABELED: few,
    }


def make_striped_clusters():
    """Two long clusters, with one label each, placed so that the plain boundary cuts across both."""
    rng, sign = np.random.default_rng(0), 2 * np.tile(CLASS, 2) - 1
    points = np.c_[rng.normal(0, 0.8, 2 * COUNT), sign + rng.normal(0, 0.1, 2 * COUNT)]
    points[:2] = [[-1.8, -1], [1.8, 1]]
    everything = Subset.from_images(FIRST)
    return points, {
        DataRole.LABELED: Subset.from_images(FIRST[:2], CLASS[:2]),
        DataRole.UNLABELED: everything,
        DataRole.TARGET: everything,
    }


# From random weights, LMMD at full weight merges the classes before any is learned, so it is ramped here.
RAMPED = {"lambda_ramp": True}
ADAPTING = {
    "dan": {},
    "dann": {"lambda": 0.3, "steps": 300},
    # At the TLSDA authors' weight of 0.5, CORAL closes only part of this shift.
    "coral": {"lambda": 10},
    "dsan": RAMPED,
    "dsan-pl": RAMPED,
    "tlsda": RAMPED,
}


@pytest.mark.parametrize(("method", "settings"), [*ADAPTING.items(), ("fine-tune", {"fine_tune_rate": 0.05})])
def test_adaptation_closes_a_known_shift(method, settings):
    assert measure_accuracy("source-only", *make_shifted_clusters()) < 0.85
    assert measure_accuracy(method, *make_shifted_clusters(), **settings) > 0.95


@pytest.mark.parametrize(
    ("method", "settings"),
    [("vat", {"epsilon": 20}), ("pseudo-label", {}), ("temporal-ensembling", {}), ("mean-teacher", {})],
)
def test_semi_supervised_methods_use_the_cluster_gap(method, settings):
    assert measure_accuracy("supervised", *make_striped_clusters()) < 0.94
    assert measure_accuracy(method, *make_striped_clusters(), **settings) > 0.97


def test_vat_with_no_weight_is_supervised():
    np.testing.assert_array_equal(
        fit_toy_problem("vat", *make_striped_clusters(), alpha=0, steps=20),
        fit_toy_problem("supervised", *make_striped_clusters(), steps=20),
    )


def test_non_finite_loss_raises():
    with pytest.raises(Diverged, match="not finite"):
        fit_toy_problem("coral", *make_shifted_clusters(), learning_rate=1e30)
