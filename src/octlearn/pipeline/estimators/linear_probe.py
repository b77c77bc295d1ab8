"""A linear layer on the frozen features of the bundled encoder, or of a source model. It needs no torch."""

import time
from collections.abc import Collection
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from safetensors.numpy import load, save

from octlearn.methods.registry import MethodConfig
from octlearn.model.embeddings import embed_stored_images
from octlearn.model.graph import HEAD_BIAS, HEAD_WEIGHT, LinearHead, replace_head
from octlearn.model.saved import GRAPH_FILE, WEIGHTS_FILE, SavedModel
from octlearn.pipeline.estimators.base import Estimator, FitResult, SerializedModel
from octlearn.pipeline.probe_data import build_probe_data, get_prior_head, list_probe_scans, project_features
from octlearn.prepare.dataset import DataRole
from octlearn.probing.linear_probe import LinearProbe

_SECONDS_PER_SCAN = 0.01
_MAX_POOL_SIZE = 3000


class LinearProbeEstimator(Estimator):
    architecture = "frozen encoder"

    @classmethod
    def get_max_pool_size(cls, config: MethodConfig) -> int:
        return _MAX_POOL_SIZE

    @classmethod
    def select_roles(cls, config: MethodConfig, available: Collection[DataRole]) -> set[DataRole]:
        return set(available) - {DataRole.VALIDATION}

    def extract_initial_features(self, indices: np.ndarray) -> np.ndarray:
        if missing := [index for index in indices.tolist() if index not in self._features]:
            features = embed_stored_images(self._encoder, self.plan.data.store, np.array(missing))
            self._features.update(zip(missing, features, strict=True))
        return np.stack([self._features[index] for index in indices.tolist()])

    def fit(self, checkpoint_path: Path | None = None) -> FitResult:
        start_time, table = time.perf_counter(), list_probe_scans(self.plan)
        features = self.extract_initial_features(table.image.to_numpy())
        projection = project_features(self.plan, features)
        weight, bias = projection.unproject(
            LinearProbe(build_probe_data(self.plan, table, features), projection.coordinates).fit()
        )
        if prior := get_prior_head(self.plan):
            weight, bias = weight + prior.weight, bias + prior.bias
        head = LinearHead(np.ascontiguousarray(weight, np.float32), bias.astype(np.float32))
        return FitResult(partial(self._predict, head), partial(self._serialize, head), time.perf_counter() - start_time)

    def estimate_seconds(self, num_predictions: int, step_seconds: dict[object, float]) -> float:
        return _SECONDS_PER_SCAN * (num_predictions + sum(map(len, self.plan.tables.values())))

    @cached_property
    def _features(self) -> dict[int, np.ndarray]:
        return {}

    @property
    def _encoder(self) -> SavedModel:
        assert self.plan.config.encoder
        return self.plan.config.encoder

    def _predict(self, head: LinearHead, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        features = self.extract_initial_features(indices)
        return head(features), features

    def _serialize(self, head: LinearHead) -> SerializedModel:
        card = self._encoder.card
        files = {GRAPH_FILE: replace_head(self._encoder.read(GRAPH_FILE), head)}
        if WEIGHTS_FILE in card.files:
            files[WEIGHTS_FILE] = save(
                load(self._encoder.read(WEIGHTS_FILE)) | {HEAD_WEIGHT: head.weight, HEAD_BIAS: head.bias}
            )
        recipe = {"settings": card.get_architecture_settings()}
        return SerializedModel("network", files, partial(self._predict, head), recipe, card.weights_license)


ESTIMATOR = LinearProbeEstimator
