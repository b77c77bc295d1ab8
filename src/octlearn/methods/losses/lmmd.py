"""Local MMD, equations 2 and 3 of the TLSDA paper: one discrepancy for each class.

From Zhu et al., "Deep Subdomain Adaptation Network for Image Classification".
"""

from torch import Tensor
from torch.nn import functional as F

from octlearn.methods.losses.mmd import compute_weighted_mmd
from octlearn.prepare.dataset import DataRole
from octlearn.training.recipe import Loss, Step, Weight


def compute_lmmd(source: Tensor, labels: Tensor, target: Tensor, probabilities: Tensor, average: str = "all") -> Tensor:
    """Return the mean of the per-class discrepancies. A class with no weight on one side contributes 0.

    Args:
        source: Features, shape (num_source, width).
        labels: The source's class indices, shape (num_source,).
        target: Features, shape (num_target, width).
        probabilities: The target's predictions, shape (num_target, num_classes).
        average: Over "all" classes, or those "present" in both batches.
    """
    num_classes = probabilities.shape[1]
    source_weights, target_weights = F.one_hot(labels, num_classes).to(source.dtype), probabilities.detach()
    is_counted = (source_weights.sum(0) > 0) & (target_weights.sum(0) > 0)
    if average == "present":
        is_counted &= F.one_hot(target_weights.argmax(1), num_classes).sum(0) > 0
    weights = (members / members.sum(0).clamp(min=1e-30) for members in (source_weights, target_weights))
    total = (compute_weighted_mmd(source, target, *weights) * is_counted).sum()
    return total / (num_classes if average == "all" else is_counted.sum().clamp(min=1))


class LMMDLoss(Loss):
    def __init__(self, weight: Weight, average: str = "all", labeled_role: DataRole = DataRole.SOURCE) -> None:
        super().__init__(weight)
        self.average, self.labeled_role = average, labeled_role

    def forward(self, step: Step) -> Tensor:
        source, labels = step.get_features(self.labeled_role), step.batches[self.labeled_role].labels
        return compute_lmmd(
            source,
            labels,
            step.get_features(DataRole.TARGET),
            step.get_logits(DataRole.TARGET).softmax(1),
            self.average,
        )
