"""Tarvainen and Valpola, "Mean Teachers Are Better Role Models"."""

from torch import Tensor
from torch.nn import functional as F
from torch.optim.swa_utils import AveragedModel

from octlearn.networks.classifier import Classifier
from octlearn.prepare.dataset import DataRole, TrainingData
from octlearn.training.augmentation import add_noise
from octlearn.training.recipe import Loss, Step

_EMA_DECAY = 0.95


def compute_consistency_loss(student: Tensor, teacher: Tensor) -> Tensor:
    return F.mse_loss(student.softmax(1), teacher.detach().softmax(1))


def _update_average(average: Tensor, latest: Tensor, count: Tensor | int) -> Tensor:
    # A plain mean at first, so that the untrained start fades quickly.
    return average.lerp(latest, max(1 / (int(count) + 1), 1 - _EMA_DECAY))


class MeanTeacherLoss(Loss):
    """The squared distance to the predictions of an exponential moving average of the network's weights."""

    def setup(self, network: Classifier, data: TrainingData) -> None:
        self.teacher = AveragedModel(network, avg_fn=_update_average).requires_grad_(False)

    def forward(self, step: Step) -> Tensor:
        images = step.batches[DataRole.TARGET].images
        return compute_consistency_loss(step.network(add_noise(images))[0], self.teacher(add_noise(images))[0])

    def on_step_end(self, network: Classifier) -> None:
        self.teacher.update_parameters(network)
