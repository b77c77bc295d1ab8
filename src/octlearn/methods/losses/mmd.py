"""Multi-kernel MMD: Long et al., "Learning Transferable Features with Deep Adaptation Networks"."""

import torch
from torch import Tensor

from octlearn.prepare.dataset import DataRole
from octlearn.training.recipe import Loss, Step

_BANDWIDTH_FACTORS = (0.25, 0.5, 1, 2, 4)
_MIN_BANDWIDTH = 1e-8


def compute_gaussian_kernels(features: Tensor) -> Tensor:
    """Return the sum of five Gaussian kernels, with bandwidths relative to the mean squared distance."""
    # Centering keeps the expansion of the squared distance accurate.
    centered = features - features.detach().mean(0)
    norms = centered.square().sum(1)
    distances = (norms[:, None] + norms - 2 * centered @ centered.T).clamp(min=0)
    count = len(features)
    mean = (distances.detach().sum() / (count * count - count)).clamp(min=_MIN_BANDWIDTH)
    return torch.stack([torch.exp(-distances / (mean * factor)) for factor in _BANDWIDTH_FACTORS]).sum(0)


def compute_weighted_mmd(source: Tensor, target: Tensor, source_weights: Tensor, target_weights: Tensor) -> Tensor:
    """Return the squared MMD for each column of the weights, which have shape (batch, num_columns)."""
    signed = torch.cat([source_weights, -target_weights])
    return (signed * (compute_gaussian_kernels(torch.cat([source, target])) @ signed)).sum(0)


def compute_mmd(source: Tensor, target: Tensor) -> Tensor:
    uniform_weights = (features.new_full((len(features), 1), 1 / len(features)) for features in (source, target))
    return compute_weighted_mmd(source, target, *uniform_weights)[0]


class MMDLoss(Loss):
    def forward(self, step: Step) -> Tensor:
        return compute_mmd(step.get_features(DataRole.SOURCE), step.get_features(DataRole.TARGET))
