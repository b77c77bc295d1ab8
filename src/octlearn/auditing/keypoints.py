"""Detection of scans that may be crops of each other, by matching keypoints.

Keypoints are taken from the straightened scan, whose scale barely changes with a crop or a resize. They are matched
through an approximate nearest-neighbor index, so that the cost grows with the number of scans and not of pairs.
"""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from octlearn.prepare.retina import RetinaRegion

_NUM_KEYPOINTS = 32
_MARGIN = 10
_ROW_OFFSETS, _COLUMN_OFFSETS = np.mgrid[-9:10:3, -6:7:3].reshape(2, -1)
_NUM_NEIGHBORS = 4
_MIN_MATCHES = 4
# As a fraction of the scan's width or height.
_TOLERANCE = 0.012


class Keypoints(NamedTuple):
    # x and y as fractions of the original scan's width and height, shape (num_keypoints, 2)
    coordinates: np.ndarray
    descriptors: np.ndarray


class Alignment(NamedTuple):
    """The map from coordinates in one scan to those in another: `coordinates * scale + shift`, for x and y."""

    scale: np.ndarray
    shift: np.ndarray


IDENTITY_ALIGNMENT = Alignment(np.ones(2), np.zeros(2))


def detect_keypoints(image: np.ndarray, region: RetinaRegion) -> Keypoints:
    """Find the strongest blobs in a straightened image, which lies at `region` in its scan."""
    smooth = cv2.GaussianBlur(image.astype(np.float32), (0, 0), 1.3)
    # The layers are similar in all eyes, so they are subtracted.
    detail = smooth - cv2.blur(smooth, (13, 1))
    strength = np.abs(detail)
    is_peak = (strength == cv2.dilate(strength, np.ones((9, 11), np.uint8))) & (strength > 2)
    rows, columns = (axis + _MARGIN for axis in np.nonzero(is_peak[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]))
    top_indices = np.argsort(-strength[rows, columns])[:_NUM_KEYPOINTS]
    rows, columns = rows[top_indices], columns[top_indices]
    descriptors = detail[rows[:, None] + _ROW_OFFSETS, columns[:, None] + _COLUMN_OFFSETS]
    height, width = image.shape
    coordinates = np.stack(
        [(columns + 0.5) / width, region.compute_top_edge(width)[columns] + (rows + 0.5) / height * region.height],
        axis=1,
    )
    return Keypoints(coordinates.astype(np.float32), descriptors / np.linalg.norm(descriptors, axis=1, keepdims=True))


def iter_aligned_pairs(scans: list[Keypoints]) -> Iterator[tuple[int, int, Alignment]]:
    """Yield the index pairs of scans in which several keypoints match under one alignment."""
    scan_indices = np.repeat(np.arange(len(scans)), [len(scan.coordinates) for scan in scans])
    if len(scan_indices) <= _NUM_NEIGHBORS:
        return
    coordinates, descriptors = (np.concatenate(part) for part in zip(*scans, strict=True))
    cv2.setRNGSeed(0)
    index = cv2.flann.Index(descriptors, {"algorithm": 1, "trees": 2})
    nearest, _ = index.knnSearch(descriptors, _NUM_NEIGHBORS, params={"checks": 48})
    queries, neighbors = np.repeat(np.arange(len(scan_indices)), _NUM_NEIGHBORS), np.asarray(nearest, np.int64).ravel()
    links = np.unique(
        (np.minimum(queries, neighbors) * len(scan_indices) + np.maximum(queries, neighbors))[
            scan_indices[queries] != scan_indices[neighbors]
        ]
    )
    first, second = np.divmod(links, len(scan_indices))
    pair = scan_indices[first] * len(scans) + scan_indices[second]
    order = np.argsort(pair, kind="stable")
    _, starts, match_counts = np.unique(pair[order], return_index=True, return_counts=True)
    for start, count in zip(
        starts[match_counts >= _MIN_MATCHES], match_counts[match_counts >= _MIN_MATCHES], strict=True
    ):
        matched = order[start : start + count]
        if alignment := _fit_alignment(coordinates[first[matched]], coordinates[second[matched]]):
            yield int(scan_indices[first[matched[0]]]), int(scan_indices[second[matched[0]]]), alignment


def _fit_alignment(source_points: np.ndarray, target_points: np.ndarray) -> Alignment | None:
    is_inlier = np.ones(len(source_points), bool)
    lines = []
    for axis in (0, 1):
        x, y = source_points[is_inlier, axis], target_points[is_inlier, axis]
        # Exhaustive RANSAC: of the lines through any two matches, keep the one with the most inliers.
        i, j = np.nonzero(x[:, None] - x > 2 * _TOLERANCE)
        slopes = (y[i] - y[j]) / (x[i] - x[j])
        inliers = np.abs(y[i, None] + slopes[:, None] * (x - x[i, None]) - y) < _TOLERANCE
        inliers = inliers[(slopes > 0.3) & (slopes < 3)]
        if not len(inliers) or (best := inliers[inliers.sum(axis=1).argmax()]).sum() < _MIN_MATCHES:
            return None
        lines.append(np.polyfit(x[best], y[best], 1))
        is_inlier[is_inlier] = best
    return Alignment(*np.transpose(lines))
