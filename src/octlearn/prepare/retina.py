"""Localization of the retina in a B-scan: the curve of its outer band, and the extent of the tissue."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

# The search runs on a thumbnail: averaging removes speckle, and the cost is the same for any scan.
TRACE_ROWS, TRACE_COLUMNS = 160, 48
_COLUMN_CENTERS = np.linspace(-1, 1, TRACE_COLUMNS, endpoint=False) + 1 / TRACE_COLUMNS
_VANDERMONDE = np.vander(_COLUMN_CENTERS, 3)


@dataclass(frozen=True)
class RetinaRegion:
    """A curved strip of a scan. Lengths are fractions of the scan's height.

    The strip extends from `above` over to `below` under a parabola, whose coefficients `curve` are for x from -1 at
    the scan's left edge to 1 at its right.
    """

    curve: tuple[float, float, float]
    above: float
    below: float

    @property
    def height(self) -> float:
        return self.above + self.below

    def compute_top_edge(self, columns: int) -> np.ndarray:
        """Return the strip's upper edge at the centers of `columns` equal columns."""
        x = (np.arange(columns, dtype=np.float32) * 2 + 1) / columns - 1
        a, b, c = self.curve
        return (a * x + b) * x + (c - self.above)


class Boundaries(NamedTuple):
    """The retina in a thumbnail of `TRACE_ROWS` x `TRACE_COLUMNS`. Each field has one value per column.

    Attributes:
        inner: The row of the inner surface.
        outer: The row of the pigment epithelium.
        has_tissue: Whether the column shows the retina.
    """

    inner: np.ndarray
    outer: np.ndarray
    has_tissue: np.ndarray


WHOLE_SCAN = RetinaRegion((0.0, 0.0, 0.0), 0.0, 1.0)


def blank_white_borders(scan: np.ndarray) -> np.ndarray:
    """Blacken the white wedges and frames that registration and export leave along the edges."""
    white_level = int(scan.max()) * 0.96
    height, width = scan.shape
    mask = None
    for edge, get_point in (
        (scan[0], lambda i: (i, 0)),
        (scan[-1], lambda i: (i, height - 1)),
        (scan[:, 0], lambda i: (0, i)),
        (scan[:, -1], lambda i: (width - 1, i)),
    ):
        transitions = np.flatnonzero(np.diff(edge > white_level, prepend=False, append=False))
        for start, stop in transitions.reshape(-1, 2).tolist():
            # Saturated tissue also meets the sides, but only for a few pixels at a time.
            if stop - start < max(8, len(edge) // 20):
                continue
            if mask is None:
                mask = cv2.threshold(scan, white_level, 1, cv2.THRESH_BINARY)[1]
            cv2.floodFill(mask, None, get_point((start + stop) // 2), (2,))
    if mask is None:
        return scan
    # Compression and interpolation leave a gray fringe around the white.
    border = cv2.dilate(cv2.threshold(mask, 1, 255, cv2.THRESH_BINARY)[1], np.ones((5, 5), np.uint8))
    return cv2.subtract(scan, border)


def find_retina(scan: np.ndarray) -> RetinaRegion | None:
    """Return the strip that contains the retina, or None if the scan shows no bright band."""
    boundaries = trace_boundaries(scan)
    return fit_region(boundaries) if boundaries else None


def trace_boundaries(scan: np.ndarray) -> Boundaries | None:
    """Trace the retina by its brightness, in a scan that shows nothing else."""
    thumbnail = cv2.GaussianBlur(shrink(scan, TRACE_ROWS, TRACE_COLUMNS), (3, 3), 0)
    tissue = _segment_tissue(thumbnail)
    if tissue is None:
        return None
    mass = np.cumsum(tissue, axis=0)
    has_tissue = mass[-1] > 0.15 * np.sort(mass[-1])[TRACE_COLUMNS * 3 // 4]
    ridges = cv2.morphologyEx(thumbnail, cv2.MORPH_TOPHAT, np.ones((15, 1), np.uint8))
    energy = np.cumsum(tissue * ridges, axis=0)
    # A retina spans the scan and has thin bright layers, unlike a bright edge of the image.
    if has_tissue.sum() < TRACE_COLUMNS // 2 or (energy[-9] - energy[7]).sum() < 4 * mass[-1].sum():
        return None

    # The pigment epithelium is the last bright layer. Unlike the centroid, it does not move in edema.
    outer = (energy < 0.85 * energy[-1]).sum(axis=0)
    return Boundaries((mass < 0.01 * mass[-1]).sum(axis=0), outer, has_tissue)


def fit_region(boundaries: Boundaries) -> RetinaRegion | None:
    """Fit a strip around the boundaries. Returns None if they are too far apart for a retina."""
    inner, outer, has_tissue = boundaries
    curve = _fit_robust_parabola(outer[has_tissue] + 0.5, _VANDERMONDE[has_tissue])
    line = _VANDERMONDE @ curve

    heights = np.sort((line - inner)[has_tissue])
    typical_height, max_height = max(heights[len(heights) // 3], 4.0), heights[-2]
    if typical_height > 0.7 * TRACE_ROWS:
        return None
    above = max(max_height + 0.2 * typical_height, 1.45 * typical_height)
    max_depth = np.sort((outer - line)[has_tissue])[-len(heights) // 8]
    below = max(0.5 * typical_height, max_depth + 0.25 * typical_height)
    a, b, c = (curve / TRACE_ROWS).tolist()
    return RetinaRegion((a, b, c), float(above / TRACE_ROWS), float(below / TRACE_ROWS))


def shrink(scan: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Resize without aliasing. Halving first is several times as fast as one uneven area resize."""
    while scan.shape[0] >= 2 * rows and scan.shape[1] >= 2 * columns:
        scan = cv2.resize(scan, (scan.shape[1] // 2, scan.shape[0] // 2), interpolation=cv2.INTER_LINEAR)
    if scan.shape[1] > columns:
        scan = cv2.resize(scan, (columns, scan.shape[0]), interpolation=cv2.INTER_AREA)
    interpolation = cv2.INTER_AREA if scan.shape[0] > 1.5 * rows else cv2.INTER_LINEAR
    return cv2.resize(scan, (columns, rows), interpolation=interpolation)


def _segment_tissue(thumbnail: np.ndarray) -> np.ndarray | None:
    """Return the brightness above the noise floor, and zero outside the large bright regions."""
    # Padding is darker than the vitreous, and would make noise look like tissue.
    signal = thumbnail[thumbnail > 2]
    if signal.size < thumbnail.size // 50:
        return None
    level = cv2.threshold(signal, 0, 1, cv2.THRESH_OTSU)[0]
    bright = cv2.threshold(thumbnail, level, 1, cv2.THRESH_BINARY)[1]
    count, regions = cv2.connectedComponents(bright, connectivity=4)
    if count < 2:
        return None
    # Regions are weighted by their clearly bright pixels, of which vitreous haze has none.
    is_clearly_bright = thumbnail > (level + cv2.mean(thumbnail, bright)[0]) / 2
    areas = np.bincount(regions[is_clearly_bright], minlength=count)
    keep = (areas > 0.03 * areas.max())[regions]
    tissue = (thumbnail.astype(np.float32) - 0.8 * level) * keep
    if thumbnail[keep].mean() < 1.25 * thumbnail[~keep].mean() + 4:
        return None
    return tissue


def _fit_robust_parabola(rows: np.ndarray, vandermonde: np.ndarray) -> np.ndarray:
    weights = np.ones(len(rows))
    ridge = np.diag([0.05, 0.01, 0.0])
    for scale in (6.0, 4.0, 2.5, 2.0, 2.0, 2.0):
        weighted = vandermonde.T * weights
        curve = np.linalg.solve(weighted @ vandermonde + ridge * weights.mean(), weighted @ rows)
        residual = rows - vandermonde @ curve
        # Lesions only raise the band, so points above the curve get a lower weight.
        weights = np.where(residual < 0, 0.5, 1.0) / (1 + (residual / scale) ** 2)
    return curve
