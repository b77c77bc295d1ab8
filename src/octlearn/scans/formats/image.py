"""JPEG, PNG, BMP and the other single-image formats."""

import io
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from octlearn.errors import UnreadableScan
from octlearn.scans.formats.limits import MAX_IMAGE_BYTES, MAX_PIXELS, check_shape, check_size
from octlearn.scans.formats.series import FileContents, Series

# Our own limit is lower than the one that Pillow warns about.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)

_DECODERS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "JPEG2000", "PPM")
_PNG_16_BIT_COLOR = (b"\x10\x02", b"\x10\x04", b"\x10\x06")


def read_metadata(path: str) -> FileContents:
    return [Series(1)]


def read_frames(path: str, frame_indices: Sequence[int]) -> Iterator[np.ndarray]:
    check_size(os.path.getsize(path), MAX_IMAGE_BYTES)
    yield decode_image(Path(path).read_bytes())


def decode_image(content: bytes) -> np.ndarray:
    try:
        image: Image.Image = Image.open(io.BytesIO(content), formats=_DECODERS)
    except Image.DecompressionBombError:
        raise UnreadableScan(f"it is past the limit of {MAX_PIXELS:,} pixels a scan; shrink it") from None
    check_shape(image.height, image.width)
    image.load()
    if image.format == "PNG" and content[24:26] in _PNG_16_BIT_COLOR:
        # Pillow keeps only the high byte of these, which is nearly empty in a 12-bit scan.
        flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR
        return np.asarray(cv2.imdecode(np.frombuffer(content, np.uint8), flags))[..., ::-1]
    return convert_to_array(image)


def convert_to_array(image: Image.Image) -> np.ndarray:
    """Return the upright pixels as gray, RGB or RGBA values, whatever the image's color mode."""
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode in ("P", "PA", "CMYK", "YCbCr", "HSV", "LAB"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    return np.asarray(image)
