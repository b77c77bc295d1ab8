"""Runtime backends from preprocessed images to logits and features, without torch."""

from collections.abc import Callable

import numpy as np

from octlearn.errors import Diverged
from octlearn.utils.onnx import create_session

# uint8 (num_scans, height, width) -> logits (num_scans, num_classes), features (num_scans, width)
InferenceFunction = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def create_onnx_backend(graph: bytes) -> InferenceFunction:
    """Return a thread-safe backend that uses one core."""
    session = create_session(graph)
    return lambda images: tuple(session.run(["logits", "features"], {"images": images[:, None] / np.float32(255)}))


def extract_hog_features(images: np.ndarray) -> np.ndarray:
    """Return histograms of oriented gradients on up to four levels of each image's Gaussian pyramid."""
    import cv2
    from skimage.feature import hog

    def extract_features(image: np.ndarray) -> np.ndarray:
        levels = [cv2.pyrDown(image)]
        while len(levels) < 4 and min(levels[-1].shape) >= 16:
            levels.append(cv2.pyrDown(levels[-1]))
        return np.concatenate([hog(level, pixels_per_cell=(4, 4), cells_per_block=(2, 2)) for level in levels])

    return np.array([extract_features(image) for image in images], np.float32)


def create_svm_backend(weights: bytes) -> InferenceFunction:
    from safetensors.numpy import load

    arrays = load(weights)

    def infer(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        features = extract_hog_features(images)
        return features @ arrays["weight"].T + arrays["bias"], features

    return infer


def check_finite_outputs(*outputs: np.ndarray) -> None:
    """Raise if the model returned NaN or infinity, from which no class can be read."""
    if not all(np.isfinite(output).all() for output in outputs):
        raise Diverged(
            "The model's output is not finite (NaN or infinity), so its weights are unusable. "
            "Train again, with a lower --set learning_rate or with --set precision=float32."
        )
