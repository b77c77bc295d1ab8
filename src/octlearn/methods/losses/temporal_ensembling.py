"""Laine and Aila, "Temporal Ensembling for Semi-Supervised Learning"."""

import torch
from torch import Tensor

from octlearn.networks.classifier import Classifier
from octlearn.prepare.dataset import DataRole, TrainingData
from octlearn.training.augmentation import add_noise
from octlearn.training.recipe import Loss, Step

_MOMENTUM = 0.6


class TemporalEnsemblingLoss(Loss):
    """The squared distance from a scan's prediction to the running mean of its earlier ones."""

    ensemble: Tensor
    visits: Tensor

    def setup(self, network: Classifier, data: TrainingData) -> None:
        scans = len(data.subsets[DataRole.TARGET])
        self.register_buffer("ensemble", torch.zeros(scans, len(data.classes)))
        self.register_buffer("visits", torch.zeros(scans, 1))

    def forward(self, step: Step) -> Tensor:
        batch = step.batches[DataRole.TARGET]
        return self.update_and_compare(step.network(add_noise(batch.images))[0].softmax(1), batch.positions)

    def update_and_compare(self, probabilities: Tensor, positions: Tensor) -> Tensor:
        ensemble, visits = self.ensemble[positions], self.visits[positions]
        self.ensemble[positions] = _MOMENTUM * ensemble + (1 - _MOMENTUM) * probabilities.detach()
        self.visits[positions] = visits + 1
        unbiased = ensemble / (1 - _MOMENTUM ** visits.clamp(min=1))
        return ((probabilities - unbiased).square() * (visits > 0)).mean()
