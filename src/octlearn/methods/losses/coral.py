"""Sun and Saenko, "Deep CORAL: Correlation Alignment for Deep Domain Adaptation"."""

from torch import Tensor

from octlearn.prepare.dataset import DataRole
from octlearn.training.recipe import Loss, Step


def compute_coral_loss(source: Tensor, target: Tensor) -> Tensor:
    """Return the squared Frobenius distance between the covariances of two (batch, d) tensors, over 4 d²."""
    return (source.T.cov() - target.T.cov()).square().mean() / 4


class CORALLoss(Loss):
    def forward(self, step: Step) -> Tensor:
        return compute_coral_loss(step.get_features(DataRole.SOURCE), step.get_features(DataRole.TARGET))
