"""The one training loop."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from octlearn.errors import Diverged
from octlearn.model.settings import Settings
from octlearn.networks.classifier import Classifier
from octlearn.prepare.dataset import DataRole, Subset, TrainingData
from octlearn.training.augmentation import apply_augmentation
from octlearn.training.checkpoint import Checkpoint
from octlearn.training.devices import DeviceContext
from octlearn.training.inference import load_images, predict_stored_images
from octlearn.training.instance_selection import select_outlier_instances, select_positive_instances
from octlearn.training.optimizer import build_optimizer, set_learning_rate
from octlearn.training.pseudo_labels import select_pseudo_labels
from octlearn.training.recipe import Batch, Recipe, Stage, Step
from octlearn.training.state import RunState
from octlearn.utils.logging import log_info, track_progress


class Objective(nn.Module):
    """A stage's weighted losses as one module, so that several processes can share its gradients."""

    def __init__(self, network: Classifier, stage: Stage) -> None:
        super().__init__()
        self.network = network
        self.losses = nn.ModuleList(stage.losses)
        self._stage = stage

    def forward(self, batches: Mapping[DataRole, Batch], progress: float) -> tuple[Tensor, float]:
        """Return the loss, and the accuracy on the batch with the most reliable labels."""
        step = Step(self.network, batches, progress)
        if self._stage.joint_forward_roles:
            step.forward_jointly(self._stage.joint_forward_roles)
        terms = [weight * loss(step) for loss in self._stage.losses if (weight := loss.get_weight(progress))]
        labeled_role = next(
            role for role in (DataRole.LABELED, DataRole.SOURCE, DataRole.PSEUDO_LABELED) if role in batches
        )
        correct = step.get_logits(labeled_role).argmax(1) == batches[labeled_role].labels
        return torch.stack(terms).sum(), correct.float().mean().item()


@dataclass
class Trainer:
    """Every random choice derives from the seed and the step, so a resumed run equals an unbroken one."""

    network: Classifier
    data: TrainingData
    settings: Settings
    hardware: DeviceContext
    seed: int = 0
    checkpoint: Checkpoint | None = None

    def fit(self, recipe: Recipe) -> list[dict[str, Any]]:
        """Train the network in place, and return the loss, accuracy and duration of each step."""
        self.hardware.move_to_device(self.network).train()
        stage_steps = recipe.get_stage_steps(self.settings.steps, self.data.labeled_count)
        state = RunState.load(self.checkpoint)
        progress = sum(stage_steps[: state.stage]) + state.step
        if progress:
            log_info(f"Resuming from step {progress:,}.")
        deterministic_cudnn = torch.backends.cudnn.flags(enabled=True, deterministic=True)
        with track_progress("Training", sum(stage_steps), progress) as advance, deterministic_cudnn:
            while state.stage < len(stage_steps):
                if stage_steps[state.stage]:
                    self._run_stage(recipe.stages[state.stage], stage_steps[state.stage], state, advance)
                state = state.create_next_stage()
        return state.history

    def _run_stage(self, stage: Stage, num_steps: int, state: RunState, advance: Callable[[int], None]) -> None:
        accelerator, settings = self.hardware.accelerator, self.settings.apply_overrides(stage.setting_overrides)
        self._seed_torch(state)
        for loss in stage.losses:
            loss.setup(self.network, self.data)
        objective = Objective(self.network, stage).to(self.hardware.device)
        optimizer = build_optimizer(objective, self.network.encoder, settings)
        state.restore(objective, optimizer)
        shared_objective = accelerator.prepare_model(objective)
        orders: dict[DataRole, np.ndarray] = {}

        while state.step < num_steps:
            start_time = time.perf_counter()
            if self._update_subsets(stage, num_steps, state) or not orders:
                orders = {
                    role: self._sample_indices(role, size, num_steps, state) for role, size in stage.batches.items()
                }
            batches = {role: self._load_batch(role, order[state.step], state) for role, order in orders.items()}
            self._seed_torch(state)
            set_learning_rate(optimizer, settings.learning_rate, settings.schedule, state.step, num_steps)
            total, accuracy = shared_objective(batches, state.step / num_steps)
            if not math.isfinite(value := total.item()):
                raise Diverged(
                    f"Training diverged: the loss is not finite at step {len(state.history) + 1}. "
                    "Lower --set learning_rate=..., or use --set precision=float32."
                )
            accelerator.backward(total)
            if settings.clip:
                nn.utils.clip_grad_norm_(objective.parameters(), settings.clip)
            optimizer.step()
            optimizer.zero_grad()
            for loss in stage.losses:
                loss.on_step_end(self.network)

            state.step += 1
            state.history.append(
                {"stage": stage.name, "loss": value, "accuracy": accuracy, "seconds": time.perf_counter() - start_time}
            )
            advance(1)
            if self._should_stop_early(num_steps, state):
                log_info(
                    f"Validation has not improved since step {state.best_step:,} of {stage.name}, which ends here."
                )
                advance(num_steps - state.step)
                break
            if self.checkpoint and accelerator.is_main_process and self.checkpoint.is_due():
                state.save(self.checkpoint, objective, optimizer)

        if state.best_weights:
            self.network.load_state_dict(state.best_weights)
        accelerator.free_memory()

    def _update_subsets(self, stage: Stage, num_steps: int, state: RunState) -> bool:
        """Select pseudo-labels and slices if this step calls for it. Returns whether any subset changed."""
        selected = {}
        if state.step in ((0,) if state.stage else (0, num_steps // 3, 2 * num_steps // 3)):
            select_instances = select_positive_instances if state.stage or state.step else select_outlier_instances
            for role in stage.batches:
                subset = self.data.subsets.get(role)
                if subset and (subset.bags >= 0).any():
                    selected[role] = select_instances(
                        self.network, self.data, subset, self._create_rng(state, state.step)
                    )
        if stage.keep_fraction and state.step == 0:
            subsets = self.data.subsets | selected
            labeled_role = [subsets[role] for role in (DataRole.LABELED, DataRole.SOURCE) if role in subsets]
            rng = self._create_rng(state, state.step)
            selected[DataRole.PSEUDO_LABELED] = select_pseudo_labels(
                self.network, self.data, labeled_role, stage.keep_fraction, rng
            )
        state.selected_subsets.update(selected)
        return bool(selected)

    def _get_subset(self, role: DataRole, state: RunState) -> Subset:
        return state.selected_subsets.get(role) or self.data.subsets[role]

    def _sample_indices(self, role: DataRole, size: int, num_steps: int, state: RunState) -> np.ndarray:
        """Return this process's indices into the subset, shape (num_steps, batch_size)."""
        accelerator = self.hardware.accelerator
        shape = num_steps, accelerator.num_processes, max(2, math.ceil(size / accelerator.num_processes))
        order = self._get_subset(role, state).sample_indices(
            math.prod(shape), self.settings.balance, self._create_rng(state, *role.encode())
        )
        return order.reshape(shape)[:, accelerator.process_index]

    def _load_batch(self, role: DataRole, positions: np.ndarray, state: RunState) -> Batch:
        subset, device = self._get_subset(role, state), self.hardware.device
        self._seed_torch(state, *role.encode())
        images = apply_augmentation(
            load_images(self.data, subset.images[positions], device), self.settings.augment, role == DataRole.SOURCE
        )
        labels = torch.tensor(subset.labels[positions], dtype=torch.long, device=device)
        return Batch(images, labels, torch.tensor(positions, device=device))

    def _should_stop_early(self, num_steps: int, state: RunState) -> bool:
        subset, interval = self.data.subsets.get(DataRole.VALIDATION), self.settings.validate_every
        if not subset or state.step % interval and state.step < num_steps:
            return False
        logits, _ = predict_stored_images(self.network, self.data, subset.images)
        correct = logits[:, : self.data.num_output_classes].argmax(axis=1) == subset.labels
        local = torch.tensor(float(correct.mean()), device=self.hardware.device)
        accuracy = state.history[-1]["validation_accuracy"] = self.hardware.accelerator.reduce(local, "mean").item()
        if accuracy > state.best_accuracy:
            state.best_accuracy, state.best_step = accuracy, state.step
            state.best_weights = {name: value.clone() for name, value in self.network.state_dict().items()}
        return state.step < num_steps and state.step - state.best_step >= self.settings.patience * interval

    def _create_rng(self, state: RunState, *keys: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, state.stage, *keys])

    def _seed_torch(self, state: RunState, *keys: int) -> None:
        seed_keys: Sequence[int] = (state.step, self.hardware.accelerator.process_index, *keys)
        torch.manual_seed(int(self._create_rng(state, *seed_keys).integers(2**63)))
