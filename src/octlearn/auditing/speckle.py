"""Distinguishes one exposure saved twice from two exposures of one retina: only the former share their speckle."""

import cv2
import numpy as np

from octlearn.auditing.keypoints import Alignment
from octlearn.prepare.retina import RetinaRegion, shrink

_PATCH_SIZE = np.array([40, 32])
_SEARCH_RADIUS = 14
_NUM_PATCHES = 7


def compute_speckle_correlation(
    first: np.ndarray, second: np.ndarray, region: RetinaRegion, alignment: Alignment
) -> float:
    """Return the median correlation of high-pass patches along `region` of the first scan."""
    first_size, second_size = np.array(first.shape[::-1]), np.array(second.shape[::-1])
    # Pixels of the second scan per pixel of the first.
    ratio = alignment.scale * second_size / first_size
    # Most crops keep the pixel size, and an exact ratio of 1 beats any estimate.
    scale_candidates = [np.ones(2)] if np.all(np.abs(ratio - 1) < 0.12) else []
    if np.any(ratio != 1):
        scale_candidates.append(ratio)
    return max(_correlate_patches(first, second, region, alignment, scale) for scale in scale_candidates)


def _correlate_patches(
    first: np.ndarray, second: np.ndarray, region: RetinaRegion, alignment: Alignment, ratio: np.ndarray
) -> float:
    first, second = _rescale_scan(first, np.minimum(ratio, 1)), _rescale_scan(second, np.minimum(1 / ratio, 1))
    correlations = []
    for index, top in enumerate(region.compute_top_edge(_NUM_PATCHES)):
        position = np.array([(index + 0.5) / _NUM_PATCHES, top + region.above])
        matched_position = position * alignment.scale + alignment.shift
        if not (np.all((matched_position > 0.04) & (matched_position < 0.96)) and 0 < position[1] < 1):
            continue
        patch, window = (
            _extract_high_pass_patch(first, position, _PATCH_SIZE),
            _extract_high_pass_patch(second, matched_position, _PATCH_SIZE + 2 * _SEARCH_RADIUS),
        )
        if patch.std() > 0.2:
            correlations.append(cv2.matchTemplate(window, patch, cv2.TM_CCOEFF_NORMED).max())
    return float(np.median(correlations)) if len(correlations) >= 3 else 0


def _rescale_scan(scan: np.ndarray, factor: np.ndarray) -> np.ndarray:
    width, height = np.maximum(np.array(scan.shape[::-1]) * factor, 8).round().astype(int).tolist()
    return scan if scan.shape == (height, width) else shrink(scan, height, width)


def _extract_high_pass_patch(scan: np.ndarray, position: np.ndarray, size: np.ndarray) -> np.ndarray:
    center = position * scan.shape[::-1]
    patch = cv2.getRectSubPix(scan, size.tolist(), center.round().tolist(), patchType=cv2.CV_32F)
    smooth = cv2.GaussianBlur(patch, (0, 0), 0.6)
    detail = smooth - cv2.GaussianBlur(smooth, (0, 0), 1.2)
    # Remove layer edges and vessel shadows, which two exposures do share.
    detail = detail - cv2.blur(detail, (7, 1))
    return detail / np.sqrt(cv2.blur(detail * detail, (7, 7)) + 0.25)
