"""The box of the B-scan in an exported image, from the locator's masks."""

import itertools
from dataclasses import dataclass

import cv2
import numpy as np

from octlearn.prepare.locator import THUMBNAIL_SIZE, Segmentation

Box = tuple[int, int, int, int]
# In pixels of the locator's masks.
_MIN_RETINA_AREA, _SEARCH_RADIUS, _MIN_MARGIN = 30, 3, 2
_MIN_EDGELESS_MARGIN, _MAX_SLIVER = 14, 3
_MIN_EDGE_STRENGTH = 3
_MIN_SEPARATOR_DIP = 0.04


@dataclass(frozen=True)
class Panel:
    """Where an image shows its B-scan, and how.

    Attributes:
        box: Left, top, right and bottom, in pixels.
        count: The number of B-scans in the image. The box is that of the largest.
        is_inverted: Whether tissue is dark on a bright background.
        is_flipped: Whether the vitreous is at the bottom.
        is_other_image: Whether the image is something else, such as a fundus photo or a report.
    """

    box: Box
    count: int = 1
    is_inverted: bool = False
    is_flipped: bool = False
    is_other_image: bool = False

    @property
    def slices(self) -> tuple[slice, slice]:
        left, top, right, bottom = self.box
        return slice(top, bottom), slice(left, right)


def find_panel_box(image: np.ndarray, segmentation: Segmentation) -> tuple[Box, int]:
    """Return the box of the largest B-scan, or of the whole image, and the number of B-scans.

    Args:
        image: uint8 gray or RGB pixels.
        segmentation: The locator's result for them.
    """
    height, width = image.shape[:2]
    is_panel, is_retina = segmentation.panels > 0.5, segmentation.retina > 0.5
    has_one_band = np.count_nonzero(is_retina[1:] > is_retina[:-1]) < 1.2 * THUMBNAIL_SIZE[1]
    if has_one_band and segmentation.panels[1:-1, 1:-1].min() > 0.9:
        return (0, 0, width, height), int(np.count_nonzero(is_retina) >= _MIN_RETINA_AREA)
    _separate_stacked_panels(is_panel, is_retina)
    _separate_adjacent_panels(is_panel, segmentation)
    count, labels = cv2.connectedComponents(is_panel.astype(np.uint8), connectivity=4)
    retina_areas = np.bincount(labels[is_retina & is_panel], minlength=count)
    if retina_areas.max() < _MIN_RETINA_AREA:
        return (0, 0, width, height), 0
    mask = labels == retina_areas.argmax()
    (left, right), (top, bottom) = (_find_extent(mask.sum(axis=axis)) for axis in (0, 1))
    row_scale, column_scale = height / THUMBNAIL_SIZE[0], width / THUMBNAIL_SIZE[1]
    rows = image[round(top * row_scale) : round(bottom * row_scale)]
    columns = image[:, round(left * column_scale) : round(right * column_scale)].swapaxes(0, 1)
    left, right = _snap_edges(rows, left, right, THUMBNAIL_SIZE[1])
    top, bottom = _snap_edges(columns, top, bottom, THUMBNAIL_SIZE[0])
    return (left, top, right, bottom), int((retina_areas > 0.25 * retina_areas.max()).sum())


def _separate_stacked_panels(is_panel: np.ndarray, is_retina: np.ndarray) -> None:
    """Clear a row of `is_panel` between two wide retinas that lie above each other."""
    _, _, stats, _ = cv2.connectedComponentsWithStats((is_retina & is_panel).astype(np.uint8))
    boxes = sorted((top, top + height, left, left + width) for left, top, width, height, _ in stats[1:].tolist())
    boxes = [box for box in boxes if box[3] - box[2] > 0.5 * is_panel.sum(axis=1).max()]
    for (_, bottom, left, right), (top, _, other_left, other_right) in itertools.pairwise(boxes):
        rows = slice(bottom, top)
        is_merged = is_panel[rows, max(left, other_left) : min(right, other_right)]
        if is_merged.size and len(is_merged) > _SEARCH_RADIUS and is_merged.any(axis=1).all():
            is_panel[(bottom + 2 * top) // 3] = False


def _separate_adjacent_panels(is_panel: np.ndarray, segmentation: Segmentation) -> None:
    """Fill narrow gaps in `is_panel`, and clear the columns with both a dip in probability and a long edge.

    The locator also has doubts at a macular hole or a shadow, but those do not reach through the vitreous.
    """
    is_panel[:] = cv2.morphologyEx(is_panel.astype(np.uint8), cv2.MORPH_CLOSE, np.ones((1, 7), np.uint8))
    counts = is_panel.sum(axis=0).clip(1)
    confidences = (segmentation.panels * is_panel).sum(axis=0) / counts
    surroundings = cv2.morphologyEx(confidences[None], cv2.MORPH_CLOSE, np.ones((1, 9), np.uint8))[0]
    is_dip = surroundings - confidences > _MIN_SEPARATOR_DIP
    if is_dip.any():
        gray = cv2.blur(segmentation.thumbnail.max(axis=2), (1, 5))
        has_step = cv2.morphologyEx(gray, cv2.MORPH_GRADIENT, np.ones((1, 3), np.uint8)) > 2 * _MIN_EDGE_STRENGTH
        is_panel[:, is_dip & ((has_step & is_panel).sum(axis=0) > 0.88 * counts)] = False


def _find_extent(counts: np.ndarray) -> tuple[int, int]:
    indices = np.flatnonzero(counts > counts.max() / 2)
    return int(indices[0]), int(indices[-1]) + 1


def _snap_edges(image: np.ndarray, start: int, stop: int, mask_length: int) -> tuple[int, int]:
    """Convert a range of mask columns into image columns, each end at the nearest straight edge."""
    length = image.shape[1]
    first = _snap_edge(image, start, length / mask_length)
    last = length - _snap_edge(image[:, ::-1], mask_length - stop, length / mask_length)
    return (first, last) if last - first >= 16 else (0, length)


def _snap_edge(image: np.ndarray, position: int, scale: float) -> int:
    if position < _MIN_MARGIN:
        return 0
    # The mask is inset by one pixel.
    expected = (position - 1) * scale
    start, stop = max(0, int(expected - _SEARCH_RADIUS * scale)), int(expected + _SEARCH_RADIUS * scale) + 2
    strip = np.atleast_3d(image[:: max(1, len(image) // 128), start:stop]).astype(np.float32)
    # Unlike speckle, a panel's edge changes many rows in the same direction.
    steps = np.diff(strip, axis=1)
    steps = np.abs(cv2.blur(steps, (1, 15)).reshape(steps.shape)).mean(axis=2)
    strengths = steps.mean(axis=0)
    # A frame has two edges, and the inner one is the panel's.
    edge = int(np.flatnonzero(strengths >= 0.6 * strengths.max())[-1])
    # The rim of the optic disc is a strong edge too, but it is short, and has tissue on both sides.
    is_long = np.percentile(steps[:, edge], 30) > _MIN_EDGE_STRENGTH
    is_margin = strip[:, max(0, edge - 2)].std(axis=0).max() < 0.2 * strip[:, -1].std(axis=0).max()
    if strengths.max() > max(_MIN_EDGE_STRENGTH, 2 * np.median(strengths)) and (is_long or is_margin):
        # Registration leaves slivers of white, which are blanked later.
        is_sliver = position <= _MAX_SLIVER and np.median(strip[:, edge]) > 240
        return 0 if is_sliver else start + 1 + edge
    return round(expected) if position > _MIN_EDGELESS_MARGIN else 0
