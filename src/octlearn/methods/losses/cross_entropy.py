"""Cross-entropy on a batch's labels."""

from torch import Tensor
from torch.nn import functional as F

from octlearn.prepare.dataset import DataRole
from octlearn.training.recipe import Loss, Step, Weight


class CrossEntropyLoss(Loss):
    def __init__(self, role: DataRole, weight: Weight = 1, smoothing: float = 0) -> None:
        super().__init__(weight)
        self.role, self.smoothing = role, smoothing

    def forward(self, step: Step) -> Tensor:
        return F.cross_entropy(
            step.get_logits(self.role), step.batches[self.role].labels, label_smoothing=self.smoothing
        )
