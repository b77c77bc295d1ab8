"""The estimator of every method that trains a network."""

import statistics
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from octlearn.errors import OctlearnError
from octlearn.methods.presets import PRESET_STEPS
from octlearn.methods.registry import SELF_TRAINING, MethodConfig
from octlearn.model.backends import InferenceFunction, create_onnx_backend
from octlearn.model.embeddings import embed_stored_images
from octlearn.model.saved import GRAPH_FILE, WEIGHTS_FILE
from octlearn.networks.classifier import Classifier
from octlearn.networks.export import export_onnx, serialize_weights
from octlearn.networks.factory import build_network, get_saved_backbone, load_network
from octlearn.networks.features import extract_multiscale_features
from octlearn.networks.pruning import find_prunable_blocks, truncate_hidden_units
from octlearn.networks.quantization import supports_quantization
from octlearn.networks.weights import find_backbone
from octlearn.pipeline.estimators.base import Estimator, FitResult, SerializedModel
from octlearn.pipeline.plan import RunPlan
from octlearn.prepare.dataset import DataRole
from octlearn.training.checkpoint import Checkpoint
from octlearn.training.devices import DeviceContext
from octlearn.training.inference import predict_stored_images
from octlearn.training.pruning import prune_to_scans
from octlearn.training.trainer import Trainer
from octlearn.utils.logging import track_progress
from octlearn.utils.parallel import map_in_parallel
from octlearn.utils.text import format_count

_BATCH_SIZE = 32
_NUM_TIMED_STEPS = 3
# Steps at a backbone_rate of 1, with which adaptation gave a clear gain on ResNet-18.
_MIN_ADAPTATION_STEPS = 300


class NetworkEstimator(Estimator):
    def __init__(self, plan: RunPlan, seed: int, device: str = "auto") -> None:
        super().__init__(plan, seed)
        self._settings, encoder = plan.config.settings, plan.config.encoder
        self._device_context = DeviceContext(device, self._settings.precision)
        self._recipe = plan.config.build_recipe(plan.available_roles)
        if encoder:
            self._backbone = get_saved_backbone(encoder)
        else:
            self._backbone = find_backbone(self._settings.backbone, self._settings.pretrained)
        self.architecture = self._backbone.architecture
        self.step_count = sum(self._recipe.get_stage_steps(self._settings.steps, plan.data.labeled_count))
        self.is_main_process = self._device_context.accelerator.is_main_process

    @classmethod
    def get_max_pool_size(cls, config: MethodConfig) -> int:
        """Self-training gets as many scans as its steps draw. The papers' methods sample all scans uniformly."""
        if config.method != SELF_TRAINING:
            return 0
        return max(config.settings.steps or 0, PRESET_STEPS["default"]) * config.settings.batch

    @classmethod
    def select_roles(cls, config: MethodConfig, available: Collection[DataRole]) -> set[DataRole]:
        return config.build_recipe(available).roles | {DataRole.VALIDATION}

    def describe_run(self) -> str:
        steps = format_count(self.step_count, "step")
        start = self.architecture + (", pretrained on OCT" if self.plan.config.encoder else "")
        description = f"Method {self.plan.config.method}: {start}, {steps}, on {self._device_context}."
        minimum_steps = self._recipe.get_minimum_steps(self.plan.data.labeled_count)
        if self._settings.steps and self._settings.steps < minimum_steps:
            epochs = f"{self._recipe.stages[-1].epoch_count} epochs"
            description += f" Its fine-tuning is truncated: the whole {epochs} need --steps {minimum_steps}."
        is_adaptation = self._recipe.stages[0].batches.keys() >= {DataRole.SOURCE, DataRole.TARGET}
        if is_adaptation and self.step_count * self._settings.backbone_rate < _MIN_ADAPTATION_STEPS:
            description += (
                f" The run may be too short to adapt: use --steps {_MIN_ADAPTATION_STEPS} or more, with "
                "--set backbone_rate=1."
            )
        return description

    def extract_initial_features(self, indices: np.ndarray) -> np.ndarray:
        if self.plan.config.encoder:
            return embed_stored_images(self.plan.config.encoder, self.plan.data.store, indices)
        network, features = self._build_network(), []
        with track_progress("Checking the labels", len(indices)) as advance:
            for batch in np.split(indices, range(_BATCH_SIZE, len(indices), _BATCH_SIZE)):
                features.append(extract_multiscale_features(network, self.plan.data.store.get_images(batch)))
                advance(len(batch))
        return np.concatenate(features)

    def fit(self, checkpoint_path: Path | None = None) -> FitResult:
        network, data = self._build_network(), self.plan.data
        checkpoint = Checkpoint(checkpoint_path) if checkpoint_path else None
        with self._device_context.fork_rng(), torch.enable_grad():
            try:
                self._prune_network(network)
                history = Trainer(network, data, self._settings, self._device_context, self.seed, checkpoint).fit(
                    self._recipe
                )
            except torch.OutOfMemoryError:
                raise OctlearnError(f"Out of memory on {self._device_context}. Use a smaller --set batch=N.") from None
        network.recombine_classes([[index] for index in range(data.num_output_classes)])
        predict = partial(predict_stored_images, network, data)
        serialize = partial(self._serialize_network, network, len(history))
        return FitResult(predict, serialize, sum(step["seconds"] for step in history), history)

    def estimate_seconds(self, num_predictions: int, step_seconds: dict[object, float]) -> float:
        settings = self._settings
        key = self.plan.config.method, settings.backbone, settings.size, settings.batch, settings.unlabeled_batch
        if key not in step_seconds:
            step_seconds[key] = self._measure_step_seconds()
        # Predicting a scan costs about a third of training on it.
        prediction_steps = num_predictions / 3 / sum(self._recipe.stages[0].batches.values())
        return step_seconds[key] * (self.step_count + prediction_steps)

    def wait_for_processes(self) -> None:
        self._device_context.accelerator.wait_for_everyone()

    def _measure_step_seconds(self) -> float:
        """Time a few steps of the first stage, the last of which has every loss switched on."""
        settings = self._settings.apply_overrides({"steps": _NUM_TIMED_STEPS})
        subsets = dict(self.plan.data.subsets)
        subsets.pop(DataRole.VALIDATION, None)
        recipe, network = self.plan.config.build_recipe(self.plan.available_roles), self._build_network()
        with self._device_context.fork_rng(), torch.enable_grad():
            truncate_hidden_units(network, 0 if self.plan.config.encoder else settings.prune)
            trainer = Trainer(network, replace(self.plan.data, subsets=subsets), settings, self._device_context)
            history = trainer.fit(replace(recipe, stages=recipe.stages[:1]))
        return statistics.mean(step["seconds"] for step in history[1:])

    def _build_network(self) -> Classifier:
        source_model, classes = self.plan.source_model, self.plan.data.classes
        with self._device_context.fork_rng(), torch.enable_grad():
            torch.manual_seed(self.seed)
            if source_model:
                network = load_network(source_model.model, self._settings)
                network.recombine_classes(source_model.get_output_indices(classes))
                # Without labels to anchor them, the feature means would follow the class mix of the pseudo-labels.
                network.neck.requires_grad_(DataRole.LABELED in self.plan.tables)
            elif self.plan.config.encoder:
                network = load_network(self.plan.config.encoder, self._settings)
                network.reset_head(len(classes))
            else:
                network = build_network(self._backbone, self._settings, len(classes))
            return self._device_context.move_to_device(network)

    def _prune_network(self, network: Classifier) -> None:
        if self.plan.config.encoder:
            return
        if self._backbone.is_pretrained:
            prune_to_scans(network, self.plan.data, self._settings.prune, self.seed)
        else:
            # Random units are interchangeable, and have no output worth preserving.
            truncate_hidden_units(network, self._settings.prune)

    def _serialize_network(self, network: Classifier, step_count: int) -> SerializedModel:
        quantize = self._settings.quantize and supports_quantization(self.architecture)
        # The backbone may have been given as a path, which must not be stored in the model.
        settings = self._settings.to_dict() | {"backbone": self.architecture, "steps": step_count, "quantize": quantize}
        settings["prune"] = self._settings.prune if find_prunable_blocks(network) else 0
        recipe = {"preset": self.plan.config.preset, "settings": settings, "bfloat16": network.use_bfloat16}
        graph = export_onnx(network, self._settings.size, quantize)
        files = {GRAPH_FILE: graph, WEIGHTS_FILE: serialize_weights(network)}
        license_name, libraries = self._backbone.license, ("torch", "timm")
        predict = partial(self._run_graph, create_onnx_backend(graph))
        return SerializedModel("network", files, predict, recipe, license_name, libraries)

    def _run_graph(self, infer: InferenceFunction, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logits, features = zip(*map_in_parallel(infer, self.plan.data.store.get_images(indices)[:, None]), strict=True)
        return np.concatenate(logits), np.concatenate(features)


ESTIMATOR = NetworkEstimator
