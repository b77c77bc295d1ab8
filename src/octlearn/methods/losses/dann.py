"""Ganin et al., "Domain-Adversarial Training of Neural Networks"."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from octlearn.networks.classifier import Classifier
from octlearn.prepare.dataset import DataRole, TrainingData
from octlearn.training.recipe import Loss, SigmoidRamp, Step

_HIDDEN_SIZE = 1024


def compute_domain_loss(discriminator: nn.Module, source: Tensor, target: Tensor, reversal: float) -> Tensor:
    """Return the discriminator's cross-entropy. The features get its gradient reversed, times `reversal`."""
    features = torch.cat([source, target])
    reversed_features = features.detach() - reversal * (features - features.detach())
    is_target = (torch.arange(len(features), device=features.device) >= len(source)).to(features.dtype)
    return F.binary_cross_entropy_with_logits(discriminator(reversed_features)[:, 0], is_target)


class DANNLoss(Loss):
    """The loss of a domain discriminator, behind a gradient reversal that ramps up to `strength`."""

    def __init__(self, strength: float) -> None:
        super().__init__()
        self.reversal = SigmoidRamp(10, to=strength)

    def setup(self, network: Classifier, data: TrainingData) -> None:
        self.discriminator = nn.Sequential(
            nn.Linear(network.head.in_features, _HIDDEN_SIZE),
            nn.ReLU(),
            nn.Linear(_HIDDEN_SIZE, _HIDDEN_SIZE),
            nn.ReLU(),
            nn.Linear(_HIDDEN_SIZE, 1),
        )

    def forward(self, step: Step) -> Tensor:
        source, target = step.get_features(DataRole.SOURCE), step.get_features(DataRole.TARGET)
        return compute_domain_loss(self.discriminator, source, target, self.reversal(step.progress))
