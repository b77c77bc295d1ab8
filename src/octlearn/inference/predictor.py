"""A model's prediction for one preprocessed scan."""

from typing import NamedTuple

import numpy as np

from octlearn.inference.review import get_review_reason
from octlearn.model.backends import check_finite_outputs
from octlearn.model.saved import SavedModel
from octlearn.prepare.preprocessing import PreprocessedScan


class Prediction(NamedTuple):
    """Calibrated probabilities of shape (num_classes,), their label, and the reason for review or ""."""

    probabilities: np.ndarray
    label: str
    confidence: float
    review: str


class Predictor:
    """Loads the model's files on construction, and may then be called from several threads."""

    def __init__(self, model: SavedModel) -> None:
        self._card, self._infer, self._distribution = model.card, model.infer, model.feature_distribution

    def __call__(self, scan: PreprocessedScan) -> Prediction:
        logits, features = self._infer(scan.image[None])
        check_finite_outputs(logits, features)
        probabilities = self._card.compute_probabilities(logits)
        (label,), (confidence,) = self._card.select_labels(probabilities)
        residual = self._distribution.compute_residuals(features)[0] if self._distribution else 0
        return Prediction(
            probabilities[0], label, float(confidence), get_review_reason(scan, confidence, residual, self._card)
        )
