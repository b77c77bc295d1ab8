"""A model's heatmap on an original scan, with its prediction."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from octlearn.inference.predictor import Prediction, Predictor
from octlearn.inference.review import BLANK
from octlearn.model.saved import SavedModel
from octlearn.prepare.preprocessing import PreprocessedScan, preprocess_scan
from octlearn.utils.parallel import map_in_parallel


class Explanation(NamedTuple):
    # In the original scan's size. It peaks near the probability of the class that it shows.
    heatmap: np.ndarray
    prediction: str
    confidence: float
    review: str
    shows: str
    probability: float

    @property
    def caption(self) -> str:
        shown_index = "" if self.shows == self.prediction else f"; map of {self.shows} {self.probability:.0%}"
        return f"{self.prediction} {self.confidence:.0%}{shown_index}" + (
            f"\nreview: {self.review}" if self.review else ""
        )


class Explainer:
    def __init__(self, model: SavedModel, kind: str = "evidence", class_name: str | None = None) -> None:
        from octlearn.saliency.cam import CamGenerator

        self._card, self._class_name = model.card, class_name
        self._cam_generator, self._predictor = CamGenerator(model, kind), Predictor(model)

    def __call__(self, scans: Sequence[np.ndarray]) -> list[Explanation]:
        preprocessed, predictions = zip(*map_in_parallel(self._predict_scan, scans, chunk_size=1), strict=True)
        shown_index = np.array([self._select_class(prediction.probabilities) for prediction in predictions])
        heatmaps = self._cam_generator(np.stack([scan.image for scan in preprocessed]), shown_index)
        cases = zip(preprocessed, predictions, shown_index, heatmaps, strict=True)
        return list(map_in_parallel(lambda case: self._build_explanation(*case), cases, chunk_size=1))

    def _predict_scan(self, scan: np.ndarray) -> tuple[PreprocessedScan, Prediction]:
        preprocessed = preprocess_scan(scan, self._card.preprocessing)
        return preprocessed, self._predictor(preprocessed)

    def _select_class(self, probabilities: np.ndarray) -> int:
        classes = self._card.classes
        if self._class_name:
            return classes.index(self._class_name)
        # The healthy class is the absence of a lesion, and has no location.
        return int(np.where(np.array(classes) == self._card.healthy, -1, probabilities).argmax())

    def _build_explanation(
        self, scan: PreprocessedScan, prediction: Prediction, shown_index: int, heatmap: np.ndarray
    ) -> Explanation:
        classes, probability = self._card.classes, float(prediction.probabilities[shown_index])
        heatmap = scan.map_to_original(
            heatmap * (0 if prediction.review == BLANK else probability), self._card.preprocessing
        )
        return Explanation(
            heatmap,
            prediction.label,
            prediction.confidence,
            prediction.review,
            classes[shown_index],
            probability,
        )
