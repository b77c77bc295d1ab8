"""Synthetic images that are not B-scans: fundus photos, en-face images, maps, text and charts. All are uint8 RGB."""

import string

import cv2
import numpy as np

from octlearn.prepare.palettes import list_palettes

_CHARACTERS = list(string.ascii_letters + string.digits + "     /:.")


def sample_field(rng: np.random.Generator, height: int, width: int, rows: int, columns: int) -> np.ndarray:
    """Return Gaussian noise on a grid of `rows` x `columns`, interpolated to `height` x `width`."""
    noise = rng.standard_normal((rows, columns), np.float32)
    return cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC)


def sample_color(rng: np.random.Generator) -> tuple[int, ...]:
    """Return the color of a margin or a window: mostly black, white or gray."""
    level = rng.choice([0, 0, 255, rng.integers(0, 80), rng.integers(0, 256), rng.integers(200, 256)])
    return tuple((rng.integers(0, 256, 3) if rng.random() < 0.2 else np.full(3, level)).tolist())


def draw_text(
    rng: np.random.Generator, image: np.ndarray, line_count: int, color: tuple[int, ...] | None = None
) -> None:
    height, width = image.shape[:2]
    scale, x, y = rng.uniform(0.18, 0.5), rng.integers(0, max(1, width * 3 // 4)), rng.integers(0, height)
    color = color or ((0, 0, 0) if image[y, x].mean() > 128 else (255, 255, 255))
    for line in range(line_count):
        text = "".join(rng.choice(_CHARACTERS, rng.integers(3, 40)))
        cv2.putText(
            image, text, (int(x), int(y + line * 38 * scale)), cv2.FONT_HERSHEY_SIMPLEX, scale, color, 1, cv2.LINE_AA
        )


def draw_fundus(rng: np.random.Generator, height: int, width: int) -> np.ndarray:
    """Draw an infrared, color, autofluorescence or angiography image."""
    y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    disc_x, disc_y = rng.uniform(-1, 1), rng.uniform(-0.3, 0.3)
    image = rng.uniform(0.15, 0.75) * np.exp(-rng.uniform(0, 0.7) * (x * x + y * y)).astype(np.float32)
    for size, strength in ((3, 0.25), (12, 0.12), (50, 0.15), (150, 0.2)):
        image *= 1 + rng.uniform(0, strength) * sample_field(rng, height, width, size, size)
    image *= 1 + rng.uniform(-0.9, 0.9) * np.exp(
        -((((x - disc_x) ** 2 + (y - disc_y) ** 2) / rng.uniform(0.02, 0.1)) ** 2)
    )
    image *= 1 - rng.uniform(-0.4, 0.7) * np.exp(-(x * x + y * y) / rng.uniform(0.01, 0.2))
    vessels, is_angiogram = np.zeros((height, width), np.uint8), rng.random() < 0.2
    for _ in range(rng.integers(4, 70 if is_angiogram else 18)):
        angles = rng.uniform(0, 2 * np.pi) + np.cumsum(rng.normal(rng.normal(0, 0.05), 0.15, 30))
        start = (disc_x, disc_y) if rng.random() < 0.7 else rng.uniform(-1, 1, 2)
        points = (start + 0.07 * np.cumsum(np.c_[np.cos(angles), np.sin(angles)], axis=0) + 1) * (width, height) / 2
        cv2.polylines(
            vessels, [points.astype(np.int32)], False, 255, int(rng.integers(1, 2 + width // 70)), cv2.LINE_AA
        )
    image *= 1 + (1.5 if is_angiogram else -rng.uniform(0.1, 0.6)) * cv2.blur(vessels, (2, 2)) / np.float32(255)
    tint = np.ones(3)
    if rng.random() < 0.35:
        tint = np.array([1, rng.uniform(0.3, 0.8), rng.uniform(0.05, 0.5)]) * rng.uniform(0.25, 1.5)
    if rng.random() < (0.7 if tint[2] != 1 else 0.15):
        image *= (x * width / min(height, width)) ** 2 + (y * height / min(height, width)) ** 2 < rng.uniform(0.7, 1.6)
    rgb = cv2.merge([cv2.convertScaleAbs(image.clip(0), alpha=255 * gain) for gain in tint])
    if rng.random() < 0.4:
        color = [(0, 255, 0), (0, 255, 255), (255, 255, 255)][rng.integers(3)]
        for row in np.linspace(height // 2, height // 5, rng.choice([1, 1, 12])).astype(int).tolist():
            cv2.line(rgb, (width // 8, row), (width * 7 // 8, row), color)
    return rgb


def draw_thickness_map(rng: np.random.Generator, height: int, width: int) -> np.ndarray:
    levels = (128 + 50 * sample_field(rng, height, width, rng.integers(2, 8), rng.integers(2, 8))).clip(0, 255)
    return np.ascontiguousarray(list_palettes()[rng.integers(len(list_palettes()))][levels.astype(np.uint8)])


def draw_chart(rng: np.random.Generator, height: int, width: int) -> np.ndarray:
    """Draw a block of text, a table or a plot of bands."""
    image = np.full((height, width, 3), sample_color(rng), np.uint8)
    for _ in range(rng.integers(0, 4)):
        curve = height * (rng.uniform(0.2, 0.8) + 0.1 * sample_field(rng, 1, width, 1, rng.integers(2, 8))[0])
        points = np.c_[np.arange(width), curve].astype(np.int32)
        cv2.polylines(image, [points], False, rng.integers(0, 256, 3).tolist(), int(rng.choice([1, 1, 2, 10])))
    for row in range(0, height, rng.integers(6, 30)) if rng.random() < 0.4 else ():
        cv2.line(image, (0, row), (width, row), (128, 128, 128))
    for _ in range(rng.integers(1, 5)):
        draw_text(rng, image, rng.integers(1, 16))
    return image


def draw_distractor(rng: np.random.Generator, height: int, width: int) -> np.ndarray:
    return [draw_fundus, draw_fundus, draw_fundus, draw_thickness_map, draw_chart][rng.integers(5)](rng, height, width)
