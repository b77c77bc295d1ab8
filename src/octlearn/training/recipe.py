"""A recipe is data: stages, each with its batches and its weighted losses."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

from octlearn.networks.classifier import Classifier
from octlearn.prepare.dataset import DataRole, TrainingData

# A constant, or a function of the completed fraction of the stage.
Weight = float | Callable[[float], float]
# A stage with an `epoch_count` gets at most the run's steps divided by this.
_EPOCH_STAGE_DIVISOR = 3


@dataclass(frozen=True)
class Ramp:
    """Zero until `start`, then linear, reaching `to` at `end`."""

    start: float
    end: float
    to: float

    def __call__(self, progress: float) -> float:
        return self.to * min(max((progress - self.start) / (self.end - self.start), 0), 1)


@dataclass(frozen=True)
class GaussianRamp:
    """exp(-5 (1 - t)²), with t reaching 1 at `end`."""

    end: float
    to: float

    def __call__(self, progress: float) -> float:
        return self.to * math.exp(-5 * (1 - min(progress / self.end, 1)) ** 2)


@dataclass(frozen=True)
class SigmoidRamp:
    """2 / (1 + exp(-steepness p)) - 1."""

    steepness: float
    to: float

    def __call__(self, progress: float) -> float:
        return self.to * (2 / (1 + math.exp(-self.steepness * progress)) - 1)


@dataclass(frozen=True)
class Batch:
    images: Tensor
    labels: Tensor
    positions: Tensor


@dataclass
class Step:
    """The inputs of a loss. Each batch is passed through the network once, when a loss first needs it."""

    network: Classifier
    batches: Mapping[DataRole, Batch]
    progress: float = 0
    outputs: dict[DataRole, tuple[Tensor, Tensor]] = field(default_factory=dict)

    def get_logits(self, role: DataRole) -> Tensor:
        return self._get_output(role)[0]

    def get_features(self, role: DataRole) -> Tensor:
        return self._get_output(role)[1]

    def forward_jointly(self, roles: Sequence[DataRole]) -> None:
        images = [self.batches[role].images for role in roles]
        logits, features = (output.split([len(part) for part in images]) for output in self.network(torch.cat(images)))
        self.outputs.update(zip(roles, zip(logits, features, strict=True), strict=True))

    def _get_output(self, role: DataRole) -> tuple[Tensor, Tensor]:
        if role not in self.outputs:
            self.forward_jointly([role])
        return self.outputs[role]


class Loss(nn.Module):
    """One term of an objective: override `forward(step)`. Its parameters are trained, and its buffers saved."""

    def __init__(self, weight: Weight = 1) -> None:
        super().__init__()
        self._weight = weight

    def get_weight(self, progress: float) -> float:
        return self._weight(progress) if callable(self._weight) else self._weight

    def setup(self, network: Classifier, data: TrainingData) -> None:
        """Called before the stage, to build whatever depends on the network or the data."""

    def on_step_end(self, network: Classifier) -> None:
        """Called after each step of the optimizer."""


@dataclass(frozen=True)
class Stage:
    name: str
    losses: Sequence[Loss]
    batches: Mapping[DataRole, int]
    # Its length, relative to the other stages'.
    length: float = 1
    # If not 0, its length is this many epochs of the target's labels instead, up to a third of a run of fixed length.
    epoch_count: int = 0
    setting_overrides: Mapping[str, Any] = field(default_factory=dict)
    # The fraction of each predicted class that is pseudo-labeled.
    keep_fraction: float = 0
    # Batches that share one pass, and so one set of batch-norm statistics.
    joint_forward_roles: Sequence[DataRole] = ()

    def count_epoch_steps(self, labeled_count: int) -> int:
        """Return the steps in `epoch_count` epochs of `labeled_count` scans."""
        if not self.epoch_count:
            return 0
        return self.epoch_count * math.ceil(labeled_count / self.batches[DataRole.LABELED])


@dataclass(frozen=True)
class Recipe:
    stages: Sequence[Stage]
    # The steps in a stage of length 1, when the user sets no length for the run.
    default_step_count: int

    @property
    def roles(self) -> set[DataRole]:
        used = {role for stage in self.stages for role in stage.batches}
        return used | ({DataRole.UNLABELED} if DataRole.PSEUDO_LABELED in used else set())

    def get_minimum_steps(self, labeled_count: int) -> int:
        """Return the length of the shortest run that gives the last stage its whole `epoch_count`."""
        return _EPOCH_STAGE_DIVISOR * self.stages[-1].count_epoch_steps(labeled_count)

    def get_stage_steps(self, total: int | None, labeled_count: int = 0) -> list[int]:
        """Divide `total` steps, or by default the recipe's own number, among the stages."""
        *earlier, last = self.stages
        if last.epoch_count and earlier:
            last_steps = last.count_epoch_steps(labeled_count)
            last_steps = min(last_steps, max(1, total // _EPOCH_STAGE_DIVISOR), total - 1) if total else last_steps
            return [*replace(self, stages=earlier).get_stage_steps(total and total - last_steps), last_steps]
        total_length = sum(stage.length for stage in self.stages)
        total = total or round(self.default_step_count * total_length)
        later_steps = [max(1, int(total * stage.length / total_length + 1e-6)) for stage in self.stages[1:]]
        while sum(later_steps) >= total:
            later_steps[later_steps.index(max(later_steps))] -= 1
        return [total - sum(later_steps), *later_steps]
