"""Conversion of any pixel array to 8-bit grayscale, so that bit depth and color mode do not matter."""

import cv2
import numpy as np

from octlearn.errors import NotAScan, UnreadableScan
from octlearn.scans.formats.limits import check_shape


def validate_pixels(pixels: np.ndarray) -> np.ndarray:
    """Convert gray, gray with alpha, RGB or RGBA pixels to shape (height, width) or (height, width, 3).

    Raises:
        UnreadableScan: If the array is not an image.
        NotAScan: If it is a color fundus photo.
    """
    if pixels.dtype.kind not in "buif" or not (pixels.ndim == 2 or pixels.ndim == 3 and pixels.shape[2] <= 4):
        raise UnreadableScan(f"an array of {pixels.dtype} with shape {pixels.shape} is not an image")
    check_shape(*pixels.shape[:2])
    if pixels.ndim == 3 and pixels.shape[2] in (2, 4):
        alpha, pixels = pixels[..., -1:], pixels[..., :-1]
        # An alpha of zero throughout is an unused channel, not an invisible scan.
        if alpha.any() and not alpha.all():
            pixels = pixels * (alpha > 0)
    if pixels.ndim == 2 or pixels.shape[2] == 1:
        return np.ascontiguousarray(pixels.reshape(pixels.shape[:2]))
    red, green, blue = np.moveaxis(pixels, 2, 0)
    if np.array_equal(red, green) and np.array_equal(red, blue):
        return np.ascontiguousarray(red)
    if _is_fundus_photo(convert_to_uint8(pixels)):
        raise NotAScan("fundus photo")
    return np.ascontiguousarray(pixels)


def convert_to_grayscale(pixels: np.ndarray) -> np.ndarray:
    """Convert pixels from `validate_pixels` to uint8 of shape (height, width)."""
    pixels = convert_to_uint8(pixels)
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if pixels.ndim == 3 else pixels


def convert_to_uint8(pixels: np.ndarray) -> np.ndarray:
    """Scale pixels of any numeric dtype and range to uint8, in the same shape."""
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind != "u":
        pixels = np.nan_to_num(pixels.astype(np.float64), posinf=0, neginf=0)
    low, high = pixels.min(), pixels.max()
    if low < 0 or low > high / 2:
        pixels, high = pixels - low, high - low
    if pixels.dtype.kind == "f":
        if 0 < high < 64 or high > 2**32:
            pixels, high = pixels * (255 / (1 if 1 / 16 < high <= 1 else high)), 255
        pixels, high = pixels.round().astype(np.uint64), round(high)
    # Dropping bits in pairs exactly undoes every usual way to widen 8 bits to 10, 12, 14 or 16.
    extra_bits = max(0, int(high).bit_length() - 8)
    return (pixels >> (extra_bits + extra_bits % 2)).astype(np.uint8)


def _is_fundus_photo(rgb: np.ndarray) -> bool:
    """A photo's center is orange throughout, whereas most of a B-scan is dark or blue even in false color."""
    height, width, _ = rgb.shape
    center = rgb[height // 5 : -height // 5 : 4, width // 5 : -width // 5 : 4].astype(np.int16)
    red, green, blue = np.moveaxis(center, 2, 0)
    if ((red > blue * 1.3 + 25) & (red > green)).mean() <= 0.8:
        return False
    # A B-scan in a warm palette has bright layers, which a photo lacks.
    row_means = green.mean(axis=1)
    if np.abs(np.diff(row_means, 2)).max(initial=0) > 0.5 * row_means.mean() + 5:
        return False
    # Other warm images are neither uniform nor circular. They are left for `predict` to flag.
    corners = rgb[[0, 0, -1, -1], [0, -1, 0, -1]].max(axis=1)
    return bool(red.std() < 0.15 * red.mean() or np.median(corners) < 30)
