"""Rendering of heatmaps on scans, as RGB arrays."""

import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

_OPACITY = 0.6
_THUMBNAIL_SIZE = 240, 160


def render_overlay(scan: np.ndarray, heatmap: np.ndarray, caption: str) -> np.ndarray:
    """Tint the scan from transparent at 0 through red to yellow at 1, on the same scale for every scan."""
    tint = cv2.merge([np.full_like(scan, 255), cv2.convertScaleAbs(heatmap * heatmap, alpha=230), np.zeros_like(scan)])
    weight = (heatmap * _OPACITY).astype(np.float32)
    return draw_caption(cv2.blendLinear(tint, cv2.cvtColor(scan, cv2.COLOR_GRAY2RGB), weight, 1 - weight), caption)


def draw_caption(image: np.ndarray, caption: str) -> np.ndarray:
    """Draw over the top left corner, so that the image keeps the scan's size."""
    if not caption:
        return image
    font = _load_font(max(10, min(image.shape[1] // 36, image.shape[0] // 18)))
    top_rows = Image.fromarray(image[: 3 * int(font.size)])
    drawing = ImageDraw.Draw(top_rows)
    left, top, right, bottom = drawing.textbbox((3, 2), caption, font)
    drawing.rectangle((0, 0, right + 3, bottom + 2), "black")
    drawing.text((3, 2), caption, "white", font)
    image[: top_rows.height] = np.asarray(top_rows)
    return image


def render_thumbnail(scan: np.ndarray, heatmap: np.ndarray, caption: str) -> np.ndarray:
    small_scan, small_heatmap = (
        cv2.resize(part, _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA) for part in (scan, heatmap)
    )
    return render_overlay(small_scan, small_heatmap, caption)


def render_overview(thumbnails: Sequence[np.ndarray]) -> np.ndarray:
    columns = math.ceil(math.sqrt(len(thumbnails)))
    cells = [*thumbnails, *[np.zeros_like(thumbnails[0])] * (-len(thumbnails) % columns)]
    padded = [np.pad(cell, ((1, 1), (1, 1), (0, 0)), constant_values=90) for cell in cells]
    return np.vstack([np.hstack(padded[first : first + columns]) for first in range(0, len(padded), columns)])


def resize_to_fit(image: np.ndarray, max_side: int) -> np.ndarray:
    """Downscale the image, if needed, so that neither side exceeds `max_side` pixels."""
    scale = min(1, max_side / max(image.shape[:2]))
    size = [max(1, round(scale * length)) for length in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def encode_image(image: np.ndarray, suffix: str = ".png") -> bytes:
    return cv2.imencode(suffix, image[..., ::-1] if image.ndim == 3 else image)[1].tobytes()


@cache
def _load_font(size: int) -> ImageFont.FreeTypeFont:
    # Pillow's own font has no accents, Greek or Cyrillic.
    from matplotlib import get_data_path

    return ImageFont.truetype(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), size)
