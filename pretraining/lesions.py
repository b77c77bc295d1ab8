"""Synthetic findings that Kermany's labels lack, drawn on healthy preprocessed scans (float32, values in [0, 1]).

They only make the encoder attend to the retina's surface, inner layers and continuity. No accuracy claim rests on them.
"""

import cv2
import numpy as np


class Canvas:
    """A scan, with the rows of its inner surface and of its pigment epithelium in each column."""

    def __init__(self, image: np.ndarray, rng: np.random.Generator) -> None:
        self.image, self.rng = image.copy(), rng
        height, width = image.shape
        self.rows, self.columns = np.arange(height, dtype=np.float32)[:, None], np.arange(width, dtype=np.float32)
        smooth = cv2.blur(image, (9, 3))
        self.inner = smooth_curve((smooth > 0.22).argmax(axis=0), 5)
        self.outer = smooth_curve(height * 5 // 8 + smooth[height * 5 // 8 :].argmax(axis=0), 41)
        self.outer = np.maximum(self.outer, self.inner + 8)
        self.center = width // 3 + int(self.inner[width // 3 : -width // 3].argmax())

    def make_bump(self, low_width: float, high_width: float, power: float = 2, jitter: float = 4) -> np.ndarray:
        offsets = self.columns - self.center - self.rng.normal(0, jitter)
        return np.exp(-(np.abs(offsets / self.rng.uniform(low_width, high_width)) ** power))

    def make_noise(self, grain: float) -> np.ndarray:
        values = self.rng.standard_normal((1, int(len(self.columns) / grain) + 2), np.float32)
        return cv2.resize(values, (len(self.columns), 1), interpolation=cv2.INTER_CUBIC)[0]

    def move_surface(self, inner: np.ndarray) -> None:
        """Stretch the tissue between the pigment epithelium and a new surface."""
        inner = np.clip(inner, 4, self.outer - 6)
        heights = self.outer - self.rows
        scale = (self.outer - self.inner) / (self.outer - inner)
        self.remap_rows(np.where(heights > 0, self.outer - heights * scale, self.rows))
        self.inner = inner

    def remap_rows(self, source_rows: np.ndarray) -> None:
        columns = np.tile(self.columns, (len(self.rows), 1))
        self.image = cv2.remap(self.image, columns, source_rows.astype(np.float32), cv2.INTER_LINEAR)

    def draw_membrane(self, rows: np.ndarray, visibility: np.ndarray | float) -> None:
        line = np.exp(-(((self.rows - rows) / self.rng.uniform(0.7, 1.5)) ** 2)) * visibility
        self.image = np.maximum(self.image, line * (self.rng.uniform(0.5, 1) + 0.1 * self.make_noise(3)))

    def fill_with_fluid(self, mask: np.ndarray) -> None:
        weight = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), self.rng.uniform(0.5, 1.2))
        self.image = self.image * (1 - self.rng.uniform(0.8, 1) * weight)

    def draw_cysts(self, count: int, spread: float) -> None:
        for _ in range(count):
            x = int(np.clip(self.center + self.rng.normal(0, spread), 0, len(self.columns) - 1))
            y = self.inner[x] + (self.outer[x] - self.inner[x]) * self.rng.uniform(0.3, 0.7)
            radii = self.rng.uniform((1.5, 2), (5, 12))
            self.fill_with_fluid(((self.columns - x) / radii[0]) ** 2 + ((self.rows - y) / radii[1]) ** 2 < 1)


def smooth_curve(values: np.ndarray, size: int) -> np.ndarray:
    return cv2.blur(values[None].astype(np.float32), (size, 1))[0]


def draw_epiretinal_membrane(canvas: Canvas) -> None:
    rng, extent = canvas.rng, canvas.make_bump(50, 150, 4, 30)
    flat = smooth_curve(cv2.erode(canvas.inner[None], np.ones((1, 71), np.uint8))[0], 51)
    surface = canvas.inner + rng.uniform(0.2, 1) * (flat - canvas.inner) - rng.uniform(0, 12) * canvas.make_bump(30, 80)
    gaps = np.abs(canvas.make_noise(rng.uniform(3, 14))) * rng.uniform(0.5, 4) * extent
    canvas.move_surface(surface + gaps + 1)
    canvas.draw_membrane(np.clip(smooth_curve(surface, 15), 3, None), extent > 0.4)


def draw_macular_hole(canvas: Canvas) -> None:
    rng = canvas.rng
    canvas.move_surface(canvas.inner - rng.uniform(8, 35) * canvas.make_bump(25, 55))
    canvas.draw_cysts(rng.integers(0, 9), 22)
    depth = ((canvas.rows - canvas.inner.min()) / (canvas.outer - canvas.inner.min())).clip(0, 1)
    half_width = np.interp(depth, np.linspace(0, 1, 4), rng.uniform((8, 2, 2, 3), (30, 16, 20, 34)))
    bottom = canvas.outer - (3 if rng.random() < 0.7 else rng.uniform(15, 30))
    canvas.fill_with_fluid((np.abs(canvas.columns - canvas.center) < half_width) & (canvas.rows < bottom))


def draw_vitreomacular_traction(canvas: Canvas) -> None:
    rng = canvas.rng
    canvas.move_surface(canvas.inner - rng.uniform(8, 32) * canvas.make_bump(8, 25, 1.3, 1))
    canvas.draw_cysts(rng.integers(0, 3), 5)
    distances = (np.abs(canvas.columns - canvas.center) - rng.uniform(2, 15)).clip(0)
    rows = canvas.inner[canvas.center] - rng.uniform(0.6, 2.5) * distances**0.6
    canvas.draw_membrane(np.minimum(rows, canvas.inner), rng.uniform(0.5, 1))


def draw_subretinal_fluid(canvas: Canvas) -> None:
    lift, base = canvas.rng.uniform(5, 26) * canvas.make_bump(15, 70, 2.5, 15), canvas.outer - 3
    canvas.remap_rows(np.where(canvas.rows < base, np.minimum(canvas.rows + lift, base), canvas.rows))
    canvas.fill_with_fluid((canvas.rows < base) & (canvas.rows > base - lift + 1))


def draw_inner_ischemia(canvas: Canvas) -> None:
    rng = canvas.rng
    extent = canvas.make_bump(70, 250, 6, 70) * (1 - canvas.make_bump(8, 16, 2, 0))
    canvas.move_surface(canvas.inner - rng.uniform(0, 12) * extent)
    depth = (canvas.rows - canvas.inner) / (canvas.outer - canvas.inner)
    inner_layers = np.interp(depth, (0, 0.05, 0.5, 0.62), (0, 1, 1, 0)) * extent * rng.uniform(0.4, 0.8)
    outer_layers = np.interp(depth, (0.55, 0.7), (0, 1)) * extent * rng.uniform(0.2, 0.6)
    canvas.image = (canvas.image + inner_layers * (0.9 - canvas.image)) * (1 - outer_layers)


def remove_fovea(canvas: Canvas) -> None:
    """Imitate a healthy slice far from the fovea, from one side of the scan and its mirror image."""
    side = canvas.image[:, :: canvas.rng.choice([-1, 1])][
        :, : int(canvas.rng.uniform(0.25, 0.38) * len(canvas.columns))
    ]
    extended = np.hstack([side, side[:, ::-1], side])
    start = canvas.rng.integers(side.shape[1])
    part = extended[:, start : start + int(canvas.rng.uniform(1.2, 2) * side.shape[1])]
    canvas.image = cv2.resize(part, canvas.image.shape[::-1])


# The first is healthy.
LESIONS = (
    remove_fovea,
    draw_epiretinal_membrane,
    draw_macular_hole,
    draw_vitreomacular_traction,
    draw_subretinal_fluid,
    draw_inner_ischemia,
)


def draw_lesion(image: np.ndarray, lesion_index: int, rng: np.random.Generator) -> np.ndarray:
    canvas = Canvas(image, rng)
    LESIONS[lesion_index](canvas)
    return canvas.image.astype(np.float32).clip(0, 1)
