"""Undoing of what a viewer or an export does to a B-scan's intensities."""

import cv2
import numpy as np

from octlearn.prepare.palettes import invert_false_color
from octlearn.prepare.retina import shrink
from octlearn.scans.formats.grayscale import convert_to_grayscale

# A pixel is colored if its channels differ by more.
_MIN_CHROMA = 40
_MIN_FALSE_COLOR_FRACTION = 0.12
# In rows of the locator's mask, above the retina's surface.
_VITREOUS_OFFSET = 4
# The retina's median over its 99th percentile: about 0.55 on a log scale, and under 0.2 on a linear one.
_MAX_LINEAR_RATIO, _USUAL_RATIO = 0.21, 0.55


def clip_hot_pixels(pixels: np.ndarray) -> np.ndarray:
    """Limit values far above the brightest tissue, which would leave it few gray levels in 8 bits."""
    if pixels.dtype.itemsize == 1:
        return pixels
    peak = cv2.medianBlur(np.nan_to_num(pixels.astype(np.float32)), 3).max()
    is_hot = pixels > 4 * peak
    return np.where(is_hot, peak, pixels).astype(pixels.dtype) if peak > 0 and is_hot.any() else pixels


def remove_color(image: np.ndarray) -> np.ndarray:
    """Convert a uint8 panel to gray: invert a false-color palette, or paint over colored lines and text."""
    if image.ndim == 2:
        return image
    red, green, blue = cv2.split(image)
    chroma = cv2.max(cv2.absdiff(red, green), cv2.max(cv2.absdiff(red, blue), cv2.absdiff(green, blue)))
    is_colored = cv2.threshold(chroma, _MIN_CHROMA, 255, cv2.THRESH_BINARY)[1]
    colored_count = cv2.countNonZero(is_colored)
    if colored_count > _MIN_FALSE_COLOR_FRACTION * chroma.size:
        return invert_false_color(image)
    gray = convert_to_grayscale(image)
    return _inpaint(gray, is_colored) if colored_count else gray


def remove_text(scan: np.ndarray) -> np.ndarray:
    """Paint over thin strokes that are as bright as the scan gets, and far brighter than their surroundings."""
    contrast = cv2.subtract(scan, cv2.medianBlur(scan, 15))
    is_stroke = ((scan >= 0.96 * scan.max()) & (contrast > 70)).astype(np.uint8)
    return _inpaint(scan, cv2.dilate(is_stroke, np.ones((3, 3), np.uint8))) if is_stroke.any() else scan


def remove_hot_pixels(scan: np.ndarray) -> np.ndarray:
    """Replace isolated white pixels, if the dark background has any."""
    white_level, sample = 0.9 * scan.max(), scan[::2]
    neighbors = cv2.dilate(sample, np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], np.uint8))
    if not ((sample > int(white_level)) & (neighbors < int(white_level / 3))).any():
        return scan
    median = cv2.medianBlur(scan, 3)
    is_hot = (scan > int(white_level)) & (cv2.subtract(scan, median) > int(white_level / 5))
    return cv2.copyTo(median, is_hot.view(np.uint8), scan.copy())


def compress_linear_intensities(scan: np.ndarray, pixels: np.ndarray, is_retina: np.ndarray) -> np.ndarray:
    """Apply a power curve if the scan has linear intensities, and otherwise return it as it is.

    Args:
        scan: uint8 gray pixels.
        pixels: The same in their full precision.
        is_retina: A mask of the retina, in any size.
    """
    values = np.sort(cv2.resize(scan, is_retina.shape[::-1])[is_retina], kind="stable")
    if values[len(values) // 2] >= _MAX_LINEAR_RATIO * values[len(values) * 99 // 100]:
        return scan
    linear = np.nan_to_num(pixels.astype(np.float32)).clip(0)
    linear /= linear.max()
    size = is_retina.shape[::-1]
    # The exponent at which the retina has its usual contrast. A few fixed-point iterations find it.
    exponent = 0.5
    for _ in range(3):
        median, peak = np.percentile(
            cv2.resize(linear**exponent, size, interpolation=cv2.INTER_AREA)[is_retina], [50, 99]
        )
        exponent = float(np.clip(exponent * np.log(_USUAL_RATIO) / np.log(max(median / peak, 1e-3) - 1e-4), 0.15, 1))
    return cv2.convertScaleAbs(linear**exponent, alpha=255)


def measure_haze(thumbnail: np.ndarray, retina: np.ndarray) -> float:
    """Return the vitreous' level on a scale from the background's, 0, to the retina's, 1. The arrays have one shape."""
    is_retina = retina > 0.5
    surface = is_retina.argmax(axis=0)
    rows, columns = surface - _VITREOUS_OFFSET, np.arange(len(surface))
    signal = np.sort(thumbnail[thumbnail > 2], kind="stable")
    if (rows >= 0).sum() < len(rows) // 4 or not len(signal):
        return 0
    background, tissue = float(signal[len(signal) // 12]), float(thumbnail[is_retina].mean())
    return (float(thumbnail[rows[rows >= 0], columns[rows >= 0]].mean()) - background) / max(tissue - background, 1)


def remove_haze(scan: np.ndarray, inner_rows: np.ndarray) -> np.ndarray:
    """Dim the vitreous to the background's level. `inner_rows` is the retina's surface, in fractions of the height."""
    height, width = scan.shape
    surface = cv2.resize(inner_rows[None].astype(np.float32), (width, 1)) * height
    weight = ((surface - np.arange(height, dtype=np.float32)[:, None]) * (150 / height)).clip(0, 1)
    thumbnail = shrink(scan, 64, 32)
    background = float(np.percentile(thumbnail[thumbnail > 2], 8)) + 1
    size = width // 8 + 1, height // 8 + 1
    numerator, denominator = (
        cv2.GaussianBlur(cv2.resize(part, size, interpolation=cv2.INTER_AREA), (0, 0), 1)
        for part in (scan * weight, weight)
    )
    gain = cv2.resize(background / np.maximum(numerator / (denominator + 1e-4), background), (width, height))
    return cv2.convertScaleAbs(scan * (1 - weight * (1 - gain)))


def _inpaint(scan: np.ndarray, mask: np.ndarray) -> np.ndarray:
    left, top, width, height = cv2.boundingRect(mask)
    area, result = np.s_[max(0, top - 3) : top + height + 3, max(0, left - 3) : left + width + 3], scan.copy()
    result[area] = cv2.inpaint(scan[area], mask[area], 2, cv2.INPAINT_NS)
    return result
