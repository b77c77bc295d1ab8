"""False-color palettes of OCT viewers, and their inversion."""

from functools import cache

import cv2
import numpy as np

_OPENCV_PALETTES = ("JET", "TURBO", "HOT", "INFERNO", "VIRIDIS", "PLASMA", "PARULA")
# The colors of vendors' own scales, from no reflection to the strongest, at even steps.
_VENDOR_PALETTES = (
    ((0, 0, 0), (0, 0, 255), (0, 255, 0), (255, 255, 0), (255, 0, 0), (255, 255, 255)),
    ((0, 0, 0), (0, 0, 255), (0, 255, 255), (0, 255, 0), (255, 255, 0), (255, 0, 0), (255, 255, 255)),
    ((0, 0, 0), (0, 0, 140), (0, 140, 60), (60, 220, 0), (255, 230, 0), (255, 40, 0), (255, 255, 255)),
    ((0, 0, 0), (0, 0, 255), (0, 255, 0), (255, 255, 0), (255, 0, 0)),
    ((0, 0, 255), (0, 255, 255), (0, 255, 0), (255, 255, 0), (255, 0, 0)),
)
_BITS = 5
_BIN_COLORS = np.mgrid[4:256:8, 4:256:8, 4:256:8].reshape(3, -1).T
# The mean RGB distance from a known palette, past which the image has another one.
_MAX_PALETTE_ERROR = 14
_MAX_CURVE_COLORS = 160


def interpolate_palette(colors: np.ndarray) -> np.ndarray:
    """Expand evenly spaced RGB colors to uint8 of shape (256, 3)."""
    positions = np.linspace(0, 255, len(colors))
    return (
        np.stack([np.interp(range(256), positions, channel) for channel in colors.T], axis=1).round().astype(np.uint8)
    )


@cache
def list_palettes() -> list[np.ndarray]:
    """Return the known palettes, each as uint8 RGB of shape (256, 3)."""
    levels = np.arange(256, dtype=np.uint8)[:, None]
    standard = [cv2.applyColorMap(levels, getattr(cv2, f"COLORMAP_{name}"))[:, 0, ::-1] for name in _OPENCV_PALETTES]
    return standard + [interpolate_palette(np.array(colors)) for colors in _VENDOR_PALETTES]


def invert_false_color(rgb: np.ndarray) -> np.ndarray:
    """Return the uint8 intensities behind a false-color image, by the closest known palette or else by its own."""
    sample = rgb[:: max(1, len(rgb) // 24), :: max(1, rgb.shape[1] // 24)].reshape(-1, 3)
    errors = [np.sqrt(_compute_distances(sample, palette[::3]).min(axis=1)).mean() for palette in list_palettes()]
    red, green, blue = cv2.split((rgb >> (8 - _BITS)).astype(np.uint16))
    codes = (red << 2 * _BITS) | (green << _BITS) | blue
    is_known = min(errors) < _MAX_PALETTE_ERROR
    return np.asarray(
        (_build_inverse_table(int(np.argmin(errors))) if is_known else _infer_inverse_table(codes))[codes]
    )


def _infer_inverse_table(codes: np.ndarray) -> np.ndarray:
    """Take the image's colors as a curve in RGB, and a color's distance along it from the background as its level."""
    from scipy.sparse import csgraph

    counts = np.bincount(codes.ravel(), minlength=len(_BIN_COLORS))
    frequent = np.argsort(-counts, kind="stable")[: min(_MAX_CURVE_COLORS, np.count_nonzero(counts))]
    colors = _BIN_COLORS[frequent]
    tree = csgraph.minimum_spanning_tree(np.sqrt(_compute_distances(colors, colors)))
    distances = csgraph.shortest_path(tree, directed=False)
    # The end that is far from the most frequent color is the brightest.
    levels = distances[distances[distances[0].argmax()].argmax()]
    levels = (levels * 255 / max(levels.max(), 1)).astype(np.uint8)
    table, used = np.zeros(len(counts), np.uint8), np.flatnonzero(counts)
    table[used] = levels[_compute_distances(_BIN_COLORS[used], colors).argmin(axis=1)]
    return table


def _compute_distances(colors: np.ndarray, palette: np.ndarray) -> np.ndarray:
    colors, palette = colors.astype(np.float32), palette.astype(np.float32)
    return np.asarray((colors**2).sum(1)[:, None] - 2 * colors @ palette.T + (palette**2).sum(1)).clip(0)


@cache
def _build_inverse_table(palette_index: int) -> np.ndarray:
    return np.asarray(_compute_distances(_BIN_COLORS, list_palettes()[palette_index]).argmin(axis=1), np.uint8)
