"""Synthetic exports: real B-scans, corrupted and composed with other panels, with the masks that describe them."""

from typing import NamedTuple

import cv2
import numpy as np
from distractors import draw_distractor, draw_text, sample_color, sample_field

from octlearn.prepare.locator import FLAGS, THUMBNAIL_SIZE, make_thumbnail
from octlearn.prepare.palettes import interpolate_palette, list_palettes
from octlearn.prepare.retina import TRACE_ROWS, blank_white_borders, shrink, trace_boundaries

SOURCE_SIZE = 256, 192
Box = tuple[int, int, int, int]


class Source(NamedTuple):
    """A bare scan of `SOURCE_SIZE`, without and with its white borders, and the mask of its retina from 0 to 255."""

    scan: np.ndarray
    white_border: np.ndarray
    retina: np.ndarray


def trace_source(scan: np.ndarray) -> Source | None:
    """Label a bare scan by the brightness rule. Returns None where that rule's result is implausible."""
    blanked = blank_white_borders(scan)
    boundaries = trace_boundaries(blanked)
    if not boundaries or boundaries.has_tissue.mean() < 0.85:
        return None
    inner, outer = (cv2.medianBlur(curve[None].astype(np.uint8), 3).astype(np.float32) for curve in boundaries[:2])
    if np.sort(abs(np.diff(inner[0])))[-3] > 7 or np.sort(abs(np.diff(outer[0])))[-3] > 6 or np.median(inner) < 3:
        return None
    height, width = SOURCE_SIZE
    inner, outer = (cv2.resize(curve, (width, 1)) * height / TRACE_ROWS for curve in (inner, outer + 0.5))
    rows = np.arange(height)[:, None]
    has_tissue = cv2.resize(boundaries.has_tissue[None].astype(np.uint8), (width, 1))
    retina = (rows + 1 - inner).clip(0, 1) * (outer - rows).clip(0, 1) * has_tissue
    return Source(
        shrink(blanked, height, width), shrink(scan - blanked, height, width), (255 * retina).astype(np.uint8)
    )


def compose_export(rng: np.random.Generator, sources: list[Source]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a thumbnail (height, width, 3), its retina and panel masks (height, width, 2), and its `FLAGS`."""
    layout = rng.choice(["bare", "panels", "none", "empty"], p=[0.36, 0.5, 0.12, 0.02])
    height, width = SOURCE_SIZE if layout in ("bare", "empty") else (256, int(rng.integers(200, 500)))
    canvas, masks = np.full((height, width, 3), sample_color(rng), np.uint8), np.zeros((height, width, 2), np.uint8)
    flags = dict.fromkeys(FLAGS, False)
    flags |= {"inverted": rng.random() < 0.15, "flipped": rng.random() < 0.15, "other_image": layout == "none"}
    flags |= {"hazy": rng.random() < 0.2, "overlaid": rng.random() < 0.2}
    is_whole = layout in ("bare", "empty") or layout == "none" and rng.random() < 0.6
    boxes = [(0, 0, width, height)] if is_whole else _divide_canvas(rng, canvas)
    scan_count = 0 if layout == "none" else 1 + (rng.random() < 0.25)
    for index, (left, top, right, bottom) in enumerate(boxes):
        size, area = (bottom - top, right - left), np.s_[top:bottom, left:right]
        if index >= scan_count:
            canvas[area] = draw_distractor(rng, *size) if index == 0 or rng.random() < 0.9 else canvas[area]
            continue
        canvas[area], masks[area][..., 0] = _render_scan(rng, sources[rng.integers(len(sources))], size, flags, layout)
        # Inner edges are inset by one thumbnail pixel, so that adjacent panels stay separate components.
        dy, dx = round(height / THUMBNAIL_SIZE[0]), round(width / THUMBNAIL_SIZE[1])
        rows = slice(top + dy * (top > 0), bottom - dy * (bottom < height))
        masks[rows, left + dx * (left > 0) : right - dx * (right < width), 1] = 255
    masks = cv2.resize(masks, THUMBNAIL_SIZE[::-1], interpolation=cv2.INTER_AREA)
    return make_thumbnail(canvas), masks, np.array([flags[name] for name in FLAGS], np.float32)


def _divide_canvas(rng: np.random.Generator, canvas: np.ndarray) -> list[Box]:
    """Draw a window's decoration, and return the boxes of its panels, the B-scan's first."""
    height, width = canvas.shape[:2]
    margins = rng.uniform(0, 1, 4) ** 1.5 * rng.choice([0.08, 0.2, 0.36]) * (rng.random(4) < rng.choice([0.35, 0.9]))
    left, top, right, bottom = (margins * (width, height, -width, -height) + (0, 0, width, height)).astype(int).tolist()
    for bar in (
        np.s_[:top],
        np.s_[bottom:],
        np.s_[:, :left],
        np.s_[:, right:],
        np.s_[: top // 2],
        np.s_[:, : left // 2],
    ):
        if canvas[bar].size and rng.random() < 0.35:
            canvas[bar] = sample_color(rng)
        for _ in range(rng.integers(0, 4) if canvas[bar].size else 0):
            patch = np.ascontiguousarray(canvas[bar])
            draw_text(rng, patch, rng.integers(1, 12))
            canvas[bar] = patch
    boxes = [(left, top, right, bottom)]
    for _ in range(rng.choice(4, p=[0.3, 0.42, 0.18, 0.1])):
        box, axis = list(boxes.pop(0)), int(rng.random() < 0.25)
        length, gap = box[axis + 2] - box[axis], int(rng.choice([0, 0, 2, 6]))
        if length < 130:
            boxes.insert(0, (box[0], box[1], box[2], box[3]))
            continue
        position, first, second = box[axis] + int(length * rng.uniform(0.25, 0.75)), box.copy(), box.copy()
        first[axis + 2], second[axis] = position - gap, position + gap
        parts = sorted([first, second], key=lambda part: (part[axis] - part[axis + 2]) * rng.uniform(0.7, 1.3))
        boxes = [*(tuple(part) for part in parts), *boxes]
    return boxes


def _render_scan(
    rng: np.random.Generator, source: Source, size: tuple[int, int], flags: dict[str, bool], layout: str
) -> tuple[np.ndarray, np.ndarray]:
    height, width = size
    scan, white_border, retina, is_inside = _warp_source(rng, source, height, width)
    if layout == "empty":
        scan, retina = np.zeros_like(scan) + rng.uniform(0, 0.1), np.zeros_like(retina)
    is_above = (np.cumsum(retina, axis=0) < 20) & retina.any(axis=0)
    is_below = (np.cumsum(retina[::-1], axis=0)[::-1] < 20) & retina.any(axis=0)
    if rng.random() < 0.3:
        # A dim inner retina over a bright choroid.
        depth = np.cumsum(retina, axis=0, dtype=np.float32) / retina.sum(axis=0, dtype=np.float32).clip(1)
        scan *= 1 - rng.uniform(0.1, 0.65) * (depth < 0.8) + rng.uniform(0, 1.3) * is_below
    if flags["hazy"]:
        field = rng.uniform(0.1, 0.45) * (
            1 + 0.5 * sample_field(rng, height, width, rng.integers(2, 12), rng.integers(1, 7))
        )
        field *= 1 + rng.uniform(0, 0.3) * sample_field(rng, height, width, height // 2, width // 2)
        haze = field.clip(0) * (
            is_above if rng.random() < 0.7 else np.linspace(1.3, 0, height, dtype=np.float32)[:, None]
        )
        scan = np.maximum(scan, haze) if rng.random() < 0.6 else scan + haze * (1 - scan)
    scan = scan.clip(0, 1) ** np.float32(
        rng.uniform(2.2, 4.5) if rng.random() < 0.07 else np.exp(rng.uniform(-0.4, 0.4))
    )
    floor = np.float32(rng.uniform(0, 0.4) * (rng.random() < 0.45))
    noise = rng.standard_normal(size, np.float32) * np.float32(rng.uniform(0, 0.13) * (rng.random() < 0.6))
    scan = (floor + (np.float32(rng.uniform(0.5, 1.15)) - floor * 0.6) * scan) * (1 + 2 * noise) + noise / 4
    scan *= is_inside | (rng.random() < 0.65)
    gray = cv2.convertScaleAbs(scan.clip(0, 1), alpha=255)
    gray = cv2.add(gray, white_border) if rng.random() < 0.6 else gray
    image = _apply_palette(rng, gray, flags)
    _draw_overlays(rng, image, retina, flags)
    return (image[::-1], retina[::-1]) if flags["flipped"] else (image, retina)


def _warp_source(rng: np.random.Generator, source: Source, height: int, width: int) -> tuple[np.ndarray, ...]:
    """Vary the depth range, position, tilt and curvature. What lies outside the source continues its background."""
    x, y = np.linspace(-1, 1, width, dtype=np.float32), np.linspace(-1, 1, height, dtype=np.float32)[:, None]
    center = 2 * np.average(np.arange(SOURCE_SIZE[0]), weights=source.retina.sum(axis=1)) / SOURCE_SIZE[0] - 1
    strength = float(rng.random() < 0.7)
    zoom, target = np.exp(rng.uniform(-0.8, 0.7) * strength), center + strength * (rng.uniform(-0.55, 0.5) - center)
    bend = strength * (rng.normal(0, 0.12) * x + rng.normal(-0.05, 0.12) * (x * x - 1 / 3))
    rows = (((y - target - bend) * zoom + center + 1) * (SOURCE_SIZE[0] - 1) / 2).astype(np.float32)
    columns = np.tile(
        (x * rng.choice([-1, 1]) * (1 - strength * rng.uniform(0, 0.3)) + 1) * (SOURCE_SIZE[1] - 1) / 2, (height, 1)
    )
    background = float(np.percentile(source.scan[::4, ::4], 25))
    scan, white_border, retina = (
        cv2.remap(image, columns.astype(np.float32), rows, cv2.INTER_LINEAR, borderValue=fill)
        for image, fill in zip(source, (background, 0, 0), strict=True)
    )
    is_inside = (rows >= 0) & (rows < SOURCE_SIZE[0])
    return scan / np.float32(255), white_border * (strength == 0), retina, is_inside


def _apply_palette(rng: np.random.Generator, gray: np.ndarray, flags: dict[str, bool]) -> np.ndarray:
    if flags["inverted"] or rng.random() > 0.15:
        return cv2.cvtColor(255 - gray if flags["inverted"] else gray, cv2.COLOR_GRAY2RGB)
    palette = list_palettes()[rng.integers(len(list_palettes()))]
    return interpolate_palette((palette[::32] + rng.normal(0, 15, (8, 3))).clip(0, 255))[gray]


def _draw_overlays(rng: np.random.Generator, image: np.ndarray, retina: np.ndarray, flags: dict[str, bool]) -> None:
    height, width = retina.shape
    white = (0, 0, 0) if flags["inverted"] else (255, 255, 255)
    if rng.random() < 0.15:
        for boundary in ((retina > 128).argmax(axis=0), height - (retina[::-1] > 128).argmax(axis=0)):
            points = np.c_[np.arange(width), boundary][(retina > 128).any(axis=0)].astype(np.int32)
            cv2.polylines(
                image, [points], False, (255 * rng.permutation([1, 0, rng.integers(2)])).tolist(), 1, cv2.LINE_AA
            )
    if rng.random() < 0.2:
        # A scale bar or an orientation icon in a lower corner.
        left, side = int(rng.choice([3, width - 28])), int(rng.integers(8, 24))
        cv2.rectangle(image, (left, height - 4 - side), (left + side, height - 4), white)
    for _ in range(rng.integers(1, 4) if flags["overlaid"] else 0):
        draw_text(rng, image, rng.integers(1, 3), white)
