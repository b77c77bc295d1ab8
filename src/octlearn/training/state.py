"""The mutable state of a run, and its serialization to a checkpoint."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from octlearn.prepare.dataset import DataRole, Subset
from octlearn.training.checkpoint import Checkpoint, TensorGroups


@dataclass
class RunState:
    stage: int = 0
    step: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)
    # The pseudo-labels and slices that were selected for this stage.
    selected_subsets: dict[DataRole, Subset] = field(default_factory=dict)
    best_accuracy: float = -1
    best_step: int = 0
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    _stored: TensorGroups = field(default_factory=dict)

    def create_next_stage(self) -> "RunState":
        return RunState(self.stage + 1, history=self.history)

    def save(self, checkpoint: Checkpoint, objective: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        tensors = {"objective": objective.state_dict(), "best": self.best_weights}
        tensors |= {f"optimizer {index}": state for index, state in optimizer.state_dict()["state"].items()}
        for role, subset in self.selected_subsets.items():
            tensors[role] = {name: torch.from_numpy(values.copy()) for name, values in vars(subset).items()}
        names = ("stage", "step", "history", "best_accuracy", "best_step")
        checkpoint.save(tensors, {name: getattr(self, name) for name in names})

    @classmethod
    def load(cls, checkpoint: Checkpoint | None) -> "RunState":
        if not (stored := checkpoint and checkpoint.load()):
            return cls()
        tensors, metadata = stored
        selected_subsets = {
            role: Subset(**{name: values.numpy() for name, values in tensors[role].items()})
            for role in DataRole
            if role in tensors
        }
        return cls(**metadata, selected_subsets=selected_subsets, best_weights=tensors.get("best", {}), _stored=tensors)

    def restore(self, objective: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        """Restore the weights and optimizer moments that `load` found, if any."""
        stored, self._stored = self._stored, {}
        if not stored:
            return
        objective.load_state_dict(stored["objective"])
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        for index, parameter in enumerate(parameters):
            for name, value in stored.get(f"optimizer {index}", {}).items():
                # A fused optimizer needs moments laid out in memory as their parameter is.
                buffer = torch.empty_like(parameter) if value.shape == parameter.shape else value.to(parameter.device)
                optimizer.state[parameter][name] = buffer.copy_(value)
