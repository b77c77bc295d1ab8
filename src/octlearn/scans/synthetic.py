"""Synthetic B-scans: layered bands with a foveal pit, drusen or cysts, from two simulated scanners."""

from dataclasses import dataclass

import cv2
import numpy as np

CLASSES = ("DME", "DRUSEN", "NORMAL")
# Brightness by depth, from the inner surface (0) to the pigment epithelium (1) and into the choroid.
_LAYER_DEPTHS = (-0.02, 0.0, 0.1, 0.14, 0.34, 0.4, 0.48, 0.54, 0.6, 0.8, 0.84, 0.9, 0.94, 1.02, 1.08, 1.7)
_LAYER_INTENSITIES = (0.0, 0.75, 0.7, 0.42, 0.48, 0.25, 0.25, 0.45, 0.18, 0.18, 0.7, 0.45, 0.95, 0.95, 0.35, 0.0)


@dataclass(frozen=True)
class Scanner:
    height: int
    width: int
    speckle: float
    background: float
    gamma: float


SCANNER_A = Scanner(248, 384, speckle=0.12, background=0.05, gamma=1.0)
SCANNER_B = Scanner(300, 320, speckle=0.25, background=0.12, gamma=0.8)


def generate_scan(label: str, rng: np.random.Generator, scanner: Scanner = SCANNER_A) -> np.ndarray:
    """Return a uint8 scan of a class in `CLASSES`, or of `DME; DRUSEN`, shape (scanner.height, scanner.width)."""
    return generate_scan_with_mask(label, rng, scanner)[0]


def generate_scan_with_mask(label: str, rng: np.random.Generator, scanner: Scanner) -> tuple[np.ndarray, np.ndarray]:
    """Return a scan, and a Boolean mask of the layers that its cysts or drusen affect."""
    x = np.linspace(-1, 1, scanner.width)
    y = np.linspace(0, 1, scanner.height)[:, None]

    def compute_bump(center: float, width: float) -> np.ndarray:
        return np.exp(-(((x - center) / width) ** 2))

    outer = rng.uniform(0.58, 0.68) + rng.uniform(-0.1, 0.1) * x - rng.uniform(0, 0.12) * x**2
    thickness = rng.uniform(0.19, 0.24) * (1 - 0.35 * compute_bump(rng.uniform(-0.15, 0.15), 0.16))
    center = rng.uniform(-0.5, 0.5)
    lesion_centers = center + np.array([-0.16, 0, 0.16]) + rng.uniform(-0.02, 0.02, 3)
    inner = outer - thickness - (0.07 * compute_bump(center, 0.3) if "DME" in label else 0)
    baseline = outer
    if "DRUSEN" in label:
        outer = outer - sum(
            rng.uniform(0.04, 0.07) * compute_bump(lesion_center, 0.05) for lesion_center in lesion_centers
        )
    depth = (y - inner) / (outer - inner)
    image = np.interp(depth, _LAYER_DEPTHS, _LAYER_INTENSITIES)
    if "DME" in label:
        for lesion_center in lesion_centers:
            image[((x - lesion_center) / rng.uniform(0.05, 0.07)) ** 2 + ((depth - 0.45) / 0.24) ** 2 < 1] = 0.02
    for vessel in rng.uniform(-1, 1, 4):
        image = image * (1 - 0.4 * compute_bump(vessel, 0.012) * (depth > 0.15))

    image = cv2.GaussianBlur(image, (3, 3), 0) ** scanner.gamma * 0.8 + scanner.background
    scan = (image * rng.normal(1, scanner.speckle, image.shape) * 255).clip(0, 255).astype(np.uint8)
    layers = (depth > 0) & (depth < 1) if "DME" in label else (depth > 0.5) & (y < baseline + 0.02)
    return scan, layers & (abs(x - center) < 0.25) & (label != "NORMAL")
