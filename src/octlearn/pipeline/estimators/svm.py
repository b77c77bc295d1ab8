"""The VAT paper's classical baseline: a linear SVM on histograms of oriented gradients."""

import time
from collections.abc import Collection
from pathlib import Path

import numpy as np
from safetensors.numpy import save
from sklearn.svm import LinearSVC

from octlearn.methods.registry import MethodConfig
from octlearn.model.backends import create_svm_backend, extract_hog_features
from octlearn.model.saved import WEIGHTS_FILE
from octlearn.pipeline.estimators.base import Estimator, FitResult, SerializedModel
from octlearn.prepare.dataset import DataRole


class SvmEstimator(Estimator):
    @classmethod
    def select_roles(cls, config: MethodConfig, available: Collection[DataRole]) -> set[DataRole]:
        return {DataRole.LABELED}

    def extract_initial_features(self, indices: np.ndarray) -> np.ndarray:
        return np.concatenate([extract_hog_features(self.plan.data.store.get_images([index])) for index in indices])

    def fit(self, checkpoint_path: Path | None = None) -> FitResult:
        start_time, labeled = time.perf_counter(), self.plan.data.subsets[DataRole.LABELED]
        svm = LinearSVC(class_weight="balanced", max_iter=10_000, random_state=self.seed)
        svm.fit(self.extract_initial_features(labeled.images), labeled.labels)
        weight, bias = svm.coef_, svm.intercept_
        if len(weight) == 1:
            weight, bias = np.concatenate([-weight, weight]), np.concatenate([-bias, bias])
        content = save({"weight": np.ascontiguousarray(weight, np.float32), "bias": bias.astype(np.float32)})
        infer = create_svm_backend(content)

        def predict(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            # The margins serve as features, since the histograms of a whole test set would not fit in memory.
            margins = np.concatenate([infer(self.plan.data.store.get_images([index]))[0] for index in indices])
            return margins, margins

        serialized = SerializedModel("hog-svm", {WEIGHTS_FILE: content}, predict)
        return FitResult(predict, lambda: serialized, time.perf_counter() - start_time)


ESTIMATOR = SvmEstimator
