"""Class activation maps of preprocessed scans."""

from collections.abc import Callable

import cv2
import numpy as np

from octlearn.errors import OctlearnError
from octlearn.model.graph import has_padded_stride
from octlearn.model.saved import GRAPH_FILE, SavedModel
from octlearn.saliency.gradients import create_gradient_function

_DARK_INTENSITY = 0.25


def compute_grad_cam(activations: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """Weight each channel by its mean gradient (Selvaraju et al., 2017). Both are (channels, rows, columns)."""
    return np.asarray(np.tensordot(gradient.mean(axis=(1, 2)), activations, 1).clip(0))


def compute_evidence_map(activations: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """Add Grad-CAM, which shows a lesion's extent, and HiResCAM, which localizes its center.

    HiResCAM is computed relative to the median activation of the same scan.
    """
    baseline = np.median(activations, axis=(1, 2), keepdims=True)
    extent, center = compute_grad_cam(activations, gradient), (gradient * (activations - baseline)).sum(axis=0).clip(0)
    return _normalize_peak(extent) + _normalize_peak(center)


CAM_METHODS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "evidence": compute_evidence_map,
    "grad-cam": compute_grad_cam,
}


class CamGenerator:
    def __init__(self, model: SavedModel, kind: str = "evidence") -> None:
        if kind not in CAM_METHODS:
            raise OctlearnError(f"--kind {kind}: no such map. Choose from {', '.join(CAM_METHODS)}.")
        model.require_network()
        self._compute_cam, self._compute_gradients = CAM_METHODS[kind], create_gradient_function(model)
        self._is_padded = has_padded_stride(model.read(GRAPH_FILE))
        self._logit_weights = np.eye(len(model.classes), dtype=np.float32)
        if kind == "evidence" and not model.card.multilabel:
            # What raises all logits equally is evidence for no class.
            self._logit_weights -= 1 / len(model.classes)

    def __call__(self, images: np.ndarray, class_indices: np.ndarray) -> np.ndarray:
        """Compute one map per image.

        Args:
            images: uint8, shape (num_scans, height, width).
            class_indices: The class to explain for each.

        Returns:
            Maps in the shape of `images`, each with a maximum of 1, or all 0.
        """
        activations, gradients = self._compute_gradients(images, self._logit_weights[class_indices])
        return np.stack([self._draw_heatmap(*parts) for parts in zip(images, activations, gradients, strict=True)])

    def _draw_heatmap(self, image: np.ndarray, activations: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        heatmap = np.nan_to_num(self._compute_cam(activations, gradient)).astype(np.float32)
        if self._compute_cam is compute_evidence_map:
            # Networks store global information in empty regions, which are therefore damped.
            rows, columns = heatmap.shape
            cells = cv2.resize(image, (4 * columns, 4 * rows), interpolation=cv2.INTER_AREA).reshape(
                rows, 4, columns, 4
            )
            heatmap *= (cells.max(axis=(1, 3)) / (255 * _DARK_INTENSITY)).clip(max=1) ** 2
        scale_y, scale_x = np.divide(heatmap.shape, image.shape)
        left, top = (0, 0) if self._is_padded else ((scale_x - 1) / 2, (scale_y - 1) / 2)
        transform, flags = np.array([[scale_x, 0, left], [0, scale_y, top]]), cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        heatmap = cv2.warpAffine(heatmap, transform, image.shape[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)
        return _normalize_peak(heatmap.clip(0))


def _normalize_peak(heatmap: np.ndarray) -> np.ndarray:
    return np.asarray(heatmap / max(heatmap.max(), 1e-20))
