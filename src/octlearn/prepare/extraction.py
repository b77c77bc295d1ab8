"""Extraction of an upright, gray B-scan and its retina from any exported image."""

from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from octlearn.prepare import restoration
from octlearn.prepare.locator import Segmentation, segment_image
from octlearn.prepare.panels import Panel, find_panel_box
from octlearn.prepare.retina import (
    TRACE_COLUMNS,
    TRACE_ROWS,
    Boundaries,
    RetinaRegion,
    blank_white_borders,
    find_retina,
    fit_region,
    trace_boundaries,
)
from octlearn.scans.formats.grayscale import convert_to_grayscale, convert_to_uint8

_MIN_SIDE = 48
_MAX_CROPS = 2
# About 1% of clear scans measure more.
_MAX_HAZE = 0.32
_MIN_DEEP_SCAN_ROWS, _THIN_RETINA_FRACTION = 768, 0.065
# The probabilities from which each of the locator's flags is acted on.
_THRESHOLDS = {"inverted": 0.5, "flipped": 0.7, "hazy": 0.8, "overlaid": 0.7, "other_image": 0.9}
# The brightness rule is finer than the locator, and is used unless they differ by this fraction of the thickness.
_MAX_DISAGREEMENT = 0.3


class BScan(NamedTuple):
    """A B-scan, and where it came from.

    Attributes:
        pixels: uint8 of the panel's shape, with bright tissue and the vitreous at the top.
        blanked: The same without white borders and haze.
        region: The strip that holds the retina, if there is one.
        panel: Its place and appearance in the image.
    """

    pixels: np.ndarray
    blanked: np.ndarray
    region: RetinaRegion | None
    panel: Panel


def assume_bare_scan(pixels: np.ndarray) -> BScan:
    """Take the whole image as the B-scan, and find its retina by brightness alone."""
    scan = convert_to_grayscale(pixels)
    blanked = blank_white_borders(scan)
    return BScan(scan, blanked, find_retina(blanked), Panel((0, 0, scan.shape[1], scan.shape[0])))


def extract_bscan(pixels: np.ndarray) -> BScan:
    """Find, crop and restore the B-scan in pixels from `validate_pixels`."""
    if min(pixels.shape[:2]) < _MIN_SIDE:
        return assume_bare_scan(pixels)
    pixels = restoration.clip_hot_pixels(pixels)
    image = convert_to_uint8(pixels)
    panel, segmentation = _zoom_to_thin_retina(image, *_locate_panel(image))
    is_set = {name: probability > _THRESHOLDS[name] for name, probability in segmentation.flags.items()}
    if is_set["other_image"] or not panel.count and segmentation.flags["other_image"] > 0.5:
        bare = assume_bare_scan(pixels)
        return bare._replace(region=None, panel=replace(bare.panel, count=0, is_other_image=True))
    if not panel.count:
        return assume_bare_scan(pixels)

    panel = replace(panel, is_inverted=is_set["inverted"], is_flipped=is_set["flipped"])
    scan, retina = restoration.remove_color(np.ascontiguousarray(image[panel.slices])), segmentation.retina
    if panel.is_inverted:
        scan = 255 - scan
    scan = restoration.remove_hot_pixels(scan)
    if is_set["overlaid"]:
        scan = restoration.remove_text(scan)
    is_precise = pixels.ndim == 2 and pixels.dtype.itemsize > 1 and not panel.is_inverted
    if (retina > 0.5).any():
        scan = restoration.compress_linear_intensities(scan, pixels[panel.slices] if is_precise else scan, retina > 0.5)
    if panel.is_flipped:
        scan, retina = cv2.flip(scan, 0), cv2.flip(retina, 0)

    blanked, located = blank_white_borders(scan), _trace_mask(retina)
    haze = restoration.measure_haze(cv2.resize(blanked, retina.shape[::-1]), retina)
    if located and (is_set["hazy"] or haze > _MAX_HAZE):
        blanked = restoration.remove_haze(blanked, located.inner / TRACE_ROWS)
    boundaries = _select_boundaries(trace_boundaries(blanked), located)
    return BScan(scan, blanked, fit_region(boundaries) if boundaries else None, panel)


def _locate_panel(image: np.ndarray) -> tuple[Panel, Segmentation]:
    """Crop, and look again at the higher resolution. The segmentation is of the returned panel."""
    segmentation = segment_image(image)
    panel = Panel((0, 0, image.shape[1], image.shape[0]), count=0)
    for _ in range(_MAX_CROPS):
        crop = image[panel.slices]
        (left, top, right, bottom), count = find_panel_box(crop, segmentation)
        x, y, *_ = panel.box
        panel = Panel((x + left, y + top, x + right, y + bottom), max(count, panel.count))
        if (bottom - top, right - left) == crop.shape[:2]:
            break
        segmentation = segment_image(image[panel.slices])
    return panel, segmentation


def _zoom_to_thin_retina(image: np.ndarray, panel: Panel, segmentation: Segmentation) -> tuple[Panel, Segmentation]:
    """In a scan so deep that the locator can't resolve its retina, crop to the quarter around the brightest band."""
    left, top, right, bottom = panel.box
    is_deep = bottom - top > 2 * _MIN_DEEP_SCAN_ROWS
    if bottom - top < _MIN_DEEP_SCAN_ROWS or segmentation.retina.mean() > _THIN_RETINA_FRACTION and not is_deep:
        return panel, segmentation
    profile = np.convolve(segmentation.thumbnail.mean(axis=(1, 2)), np.ones(7), "same")
    center, radius = top + int(profile.argmax()) * (bottom - top) // len(profile), (bottom - top) // 8
    zoomed_panel = Panel((left, max(top, center - radius), right, min(bottom, center + radius)), max(1, panel.count))
    zoomed = segment_image(image[zoomed_panel.slices])
    is_whole = zoomed.retina.mean() > _THIN_RETINA_FRACTION and zoomed.retina[[0, -1]].max() < 0.5
    return (zoomed_panel, zoomed) if is_whole else (panel, segmentation)


def _trace_mask(retina: np.ndarray) -> Boundaries | None:
    mask = cv2.resize(retina, (TRACE_COLUMNS, TRACE_ROWS))
    mask *= mask > 0.2
    mass = np.cumsum(mask, axis=0)
    thickness = mass[-1]
    has_tissue = thickness > max(2, 0.25 * np.sort(thickness)[TRACE_COLUMNS * 3 // 4])
    if has_tissue.sum() < TRACE_COLUMNS // 2:
        return None
    # The quartiles of each column's mass locate a soft mask's edges better than a threshold does.
    upper, lower = ((mass < fraction * thickness).sum(axis=0) + 0.5 for fraction in (0.25, 0.75))
    columns = np.arange(TRACE_COLUMNS)
    inner = np.interp(columns, columns[has_tissue], (upper - thickness / 4)[has_tissue])
    return Boundaries(inner, lower + thickness / 4 - 0.5, has_tissue)


def _select_boundaries(traced: Boundaries | None, located: Boundaries | None) -> Boundaries | None:
    if not traced or not located:
        return traced or located
    columns = located.has_tissue
    thickness = np.median((located.outer - located.inner)[columns])
    errors = np.maximum(abs(traced.inner - located.inner), abs(traced.outer - located.outer))[columns]
    return located if np.sort(errors)[-len(errors) // 6] > max(3, _MAX_DISAGREEMENT * thickness) else traced
