"""A trained model, with the functions that take one as its methods."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from octlearn.api.evaluate import evaluate
from octlearn.api.export import export
from octlearn.api.predict import predict
from octlearn.errors import OctlearnError
from octlearn.inference.review import get_unusable_reason
from octlearn.metrics.evaluation import Evaluation
from octlearn.model.saved import SavedModel
from octlearn.prepare.preprocessing import preprocess_scan
from octlearn.scans.formats.grayscale import validate_pixels
from octlearn.scans.formats.image import convert_to_array
from octlearn.scans.loading import ScanSource
from octlearn.utils.paths import StrPath


class Model(SavedModel):
    """A trained classifier.

    Attributes:
        suspects: The user's labels, the most doubtful first. Only a model returned by `train` has them.
    """

    suspects: pd.DataFrame | None = None

    @property
    def verdict(self) -> str:
        """The accuracy to expect, in words."""
        return "\n".join(self.card.trust.format_summary())

    def predict(self, data: ScanSource, out: StrPath | None = None, **options: Any) -> pd.DataFrame:
        """Call `octlearn.predict` with this model."""
        return predict(self, data, out, **options)

    def evaluate(self, data: ScanSource, **options: Any) -> Evaluation:
        """Call `octlearn.evaluate` with this model."""
        return evaluate(self, data, **options)

    def explain(self, data: ScanSource, out: StrPath, **options: Any) -> pd.DataFrame:
        """Call `octlearn.explain` with this model."""
        from octlearn.api.explain import explain

        return explain(self, data, out, **options)

    def export(self, out: StrPath, **options: Any) -> Path:
        """Call `octlearn.export` with this model."""
        return export(self, out, **options)

    def prepare(self, scan: np.ndarray | Image.Image) -> np.ndarray:
        """Convert one scan into the exported graph's input.

        Args:
            scan: Pixels of shape (height, width) or (height, width, channels), or a PIL image.

        Returns:
            float32 values in [0, 1], shape (1, 1, height, width).

        Raises:
            OctlearnError: If the scan is blank or shows no retina, since the graph's result would be meaningless.
        """
        pixels = validate_pixels(convert_to_array(scan) if isinstance(scan, Image.Image) else scan)
        preprocessed = preprocess_scan(pixels, self.card.preprocessing)
        if reason := get_unusable_reason(preprocessed, self.card.preprocessing):
            raise OctlearnError(f"The scan can't be classified: {reason}. Send it to review, or acquire it again.")
        return preprocessed.image[None, None] / np.float32(255)


def load(path: StrPath) -> Model:
    """Open the model in the directory `path`, or the bundled one if `path` is "starter"."""
    return Model.load(path)
