"""Resample a curved strip of a scan into a rectangle, and map a rectangle back onto the scan."""

import cv2
import numpy as np

from octlearn.prepare.retina import RetinaRegion, shrink


def straighten(scan: np.ndarray, region: RetinaRegion, height: int, width: int, focus: float) -> np.ndarray:
    """Resample `region` into an image of shape (height, width). What lies outside the scan is black.

    With a `focus` above 0, the center, where the macula is, gets more columns and the sides fewer.
    """
    rows, columns = max(1, round(height / region.height)), round(width / (1 - focus))
    # Upsampling is left to the remap, which touches only the region.
    scan = shrink(scan, min(rows, scan.shape[0]), columns)
    row_offsets = (np.arange(height, dtype=np.float32)[:, None] + 0.5) * np.float32(region.height / height)
    y = (region.compute_top_edge(columns) + row_offsets) * scan.shape[0] - 0.5
    x = np.tile(np.arange(columns, dtype=np.float32), (height, 1))
    flattened = cv2.remap(scan, x, y, cv2.INTER_LINEAR)
    return _merge_columns(flattened, _compute_column_edges(width, focus) * columns) if focus else flattened


def unstraighten(image: np.ndarray, region: RetinaRegion, height: int, width: int, focus: float) -> np.ndarray:
    """Resample a map of the straightened `region` onto a scan of shape (height, width), with 0 outside it."""
    rows, columns = image.shape
    column_positions = np.interp(
        (np.arange(width) + 0.5) / width, _compute_column_edges(width, focus), np.linspace(0, 1, width + 1)
    )
    row_offsets = (np.arange(height, dtype=np.float32)[:, None] + 0.5) / height
    depth_fraction = (row_offsets - region.compute_top_edge(width)) / np.float32(region.height)
    x, y = np.tile(column_positions.astype(np.float32) * columns - 0.5, (height, 1)), depth_fraction * rows - 0.5
    remapped = cv2.remap(image.astype(np.float32), x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return remapped * ((depth_fraction >= 0) & (depth_fraction <= 1))


def _compute_column_edges(columns: int, focus: float) -> np.ndarray:
    """Return the `columns` + 1 column boundaries, as fractions of the scan's width."""
    uniform_edges = np.linspace(-1, 1, columns + 1)
    return ((1 - focus) * uniform_edges + focus * uniform_edges**3 + 1) / 2


def _merge_columns(image: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Average the pixels between consecutive `edges`, which may be fractional."""
    integer_edges = np.minimum(edges.astype(int), image.shape[1] - 1)
    excess = (integer_edges + 1 - edges).astype(np.float32)
    cumulative = np.diff(cv2.integral(image).take(integer_edges + 1, axis=1), axis=0)
    sums = cumulative.astype(np.float32) - image.take(integer_edges, axis=1) * excess
    return (np.diff(sums, axis=1) / np.diff(edges).astype(np.float32)).round().astype(np.uint8)


def stretch_contrast(image: np.ndarray) -> np.ndarray:
    """Map the background level to black and the brightest tissue to white, as scanners differ in both."""
    counts = cv2.calcHist([image], [0], None, [256], [0, 256]).ravel()
    counts[:3] = 0  # padding, not background
    cumulative = np.cumsum(counts)
    low, high = np.searchsorted(cumulative, np.array([0.1, 0.997]) * cumulative[-1])
    levels = (np.arange(256) - low) * (255 / max(high - low, 8))
    return cv2.LUT(image, levels.clip(0, 255).round().astype(np.uint8))
