"""Lee, "Pseudo-Label: The Simple and Efficient Semi-Supervised Learning Method for Deep Neural Networks".

With a threshold, it is equation 5 of the TLSDA paper.
"""

from torch import Tensor
from torch.nn import functional as F

from octlearn.prepare.dataset import DataRole
from octlearn.training.recipe import Loss, Step, Weight


def compute_pseudo_label_loss(logits: Tensor, threshold: float) -> Tensor:
    """Return the mean cross-entropy of the scans with a confidence above `threshold`, or 0."""
    confidence, labels = logits.detach().softmax(1).max(1)
    is_confident = confidence > threshold
    return (F.cross_entropy(logits, labels, reduction="none") * is_confident).sum() / is_confident.sum().clamp(min=1)


class PseudoLabelLoss(Loss):
    def __init__(self, role: DataRole, threshold: float, weight: Weight) -> None:
        super().__init__(weight)
        self.role, self.threshold = role, threshold

    def forward(self, step: Step) -> Tensor:
        return compute_pseudo_label_loss(step.get_logits(self.role), self.threshold)
