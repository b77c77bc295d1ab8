"""Preprocessing of one scan, from its pixels to the network's input."""

import hashlib
from dataclasses import dataclass

import numpy as np

from octlearn.prepare.extraction import assume_bare_scan, extract_bscan
from octlearn.prepare.fingerprint import compute_fingerprint
from octlearn.prepare.panels import Box, Panel
from octlearn.prepare.retina import WHOLE_SCAN, RetinaRegion, shrink
from octlearn.prepare.straighten import straighten, stretch_contrast, unstraighten
from octlearn.scans.formats.grayscale import convert_to_grayscale

# A scan whose gray levels have a lower standard deviation is blank.
BLANK_CONTRAST = 1.5
_MIN_BARE_FRACTION = 0.6


@dataclass(frozen=True)
class PreprocessingConfig:
    height: int = 112
    width: int = 320
    straighten: bool = True
    # These apply only with `straighten`.
    focus: float = 0.35
    locate: bool = True
    # Applies only without `straighten`: keep the central square, of 224/256 of the shorter side.
    center_crop: bool = False

    def __post_init__(self) -> None:
        if not (0 < self.height <= 1024 and 0 < self.width <= 1024 and 0 <= self.focus < 1):
            raise ValueError(f"height and width must be in [1, 1024] and focus in [0, 1), got {self}")


@dataclass(frozen=True)
class PreprocessedScan:
    """The network's input, and properties of the original scan.

    Attributes:
        image: uint8, shape (config.height, config.width).
        panel: Where the B-scan lies in the original.
        region: Where `image` lies in the upright panel.
        height: The original's, in pixels, as is `width`.
        digest: A hash of the B-scan's pixels.
        contrast: The standard deviation of its gray levels.
        white_fraction: The fraction of it that was a white border.
        edge_level: The mean gray level of its first and last rows.
    """

    image: np.ndarray
    panel: Panel
    region: RetinaRegion
    height: int
    width: int
    digest: bytes
    fingerprint: np.ndarray
    contrast: float
    white_fraction: float
    edge_level: float

    def map_to_original(self, heatmap: np.ndarray, preprocessing: PreprocessingConfig) -> np.ndarray:
        """Resample a heatmap of the preprocessed image, at any resolution, onto the original scan."""
        original = np.zeros((self.height, self.width), np.float32)
        area = original[self.panel.slices][:: -1 if self.panel.is_flipped else 1]
        area[:] = unstraighten(
            heatmap, self.region, len(area), area.shape[1], preprocessing.focus * preprocessing.straighten
        )
        return original


def preprocess_scan(pixels: np.ndarray, preprocessing: PreprocessingConfig) -> PreprocessedScan:
    """Preprocess pixels from `validate_pixels`."""
    height, width = pixels.shape[:2]
    if preprocessing.straighten:
        scan, blanked, found_region, panel = (extract_bscan if preprocessing.locate else assume_bare_scan)(pixels)
        region = found_region or WHOLE_SCAN
        image = stretch_contrast(
            straighten(blanked, region, preprocessing.height, preprocessing.width, preprocessing.focus)
        )
        white_fraction = float(((blanked[::8, ::8] == 0) & (scan[::8, ::8] > 0)).mean())
    else:
        box = _get_central_box(height, width) if preprocessing.center_crop else (0, 0, width, height)
        scan, region, panel, white_fraction = convert_to_grayscale(pixels), WHOLE_SCAN, Panel(box), 0
        image = shrink(scan[panel.slices], preprocessing.height, preprocessing.width)
    digest = hashlib.sha256(np.ascontiguousarray(scan).data).digest()[:16]
    contrast, edge_level = float(scan[::4, ::4].std()), float(scan[0].mean() + scan[-1].mean()) / 2
    # Stored fingerprints are of whole images. But those of different screenshots would match, by their windows.
    is_trimmed = _MIN_BARE_FRACTION * height * width < scan.size < height * width
    fingerprint = compute_fingerprint(convert_to_grayscale(pixels) if is_trimmed else scan)
    return PreprocessedScan(
        image, panel, region, height, width, digest, fingerprint, contrast, white_fraction, edge_level
    )


def _get_central_box(height: int, width: int) -> Box:
    side = min(height, width) * 224 // 256
    left, top = (width - side) // 2, (height - side) // 2
    return left, top, left + side, top + side
