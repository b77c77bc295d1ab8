"""How often a prediction on an imitated export equals the one on the bare scan.

    python benchmarks/exports.py MODEL SCANS... --infrared DIRECTORY_OF_VOL_FILES

The exports share no code with the locator's training compositions, and their infrared panels are real.
"""

import argparse
import io
from functools import partial
from pathlib import Path

import cv2
import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

import octlearn
from octlearn.errors import NotAScan
from octlearn.inference.predictor import Predictor
from octlearn.prepare.preprocessing import preprocess_scan
from octlearn.prepare.retina import blank_white_borders, trace_boundaries
from octlearn.scans.formats import read_frames
from octlearn.scans.formats.grayscale import convert_to_grayscale, validate_pixels
from octlearn.utils.parallel import map_in_parallel

CAPTION = "Doe, Jane  03/09/1957  OD, IR 30 + OCT 30 (8.9 mm) ART (25) Q: 31 [HS]"


def read_infrared_image(path):
    content = path.read_bytes()
    width, height = np.frombuffer(content, "<u4", 2, 48).tolist()
    return Image.frombytes("L", (width, height), content[2048:])


def draw_caption(image, position, color, text=CAPTION, size=16):
    ImageDraw.Draw(image).text(position, text, color, ImageFont.load_default(size))
    return image


def add_infrared(scan, rng, infrared, is_left=True, footer=100):
    height, width = scan.shape
    canvas = Image.new("RGB", (width + height, height + footer), ["black", "white", "gray"][rng.integers(3)])
    photo = infrared.resize((height, height)).convert("RGB")
    ImageDraw.Draw(photo).line((10, height // 2, height - 10, height // 2), "lime", 2)
    canvas.paste(photo, (0 if is_left else width, 0))
    canvas.paste(Image.fromarray(scan), (height if is_left else 0, 0))
    return draw_caption(canvas, (10, height + 20), (60, 120, 200))


def add_margins(scan, rng, _):
    return ImageOps.expand(Image.fromarray(scan), tuple(rng.integers(20, 140, 4).tolist()), int(rng.integers(256)))


def add_header_and_footer(scan, rng, _):
    shade = int(rng.integers(256))
    image = draw_caption(ImageOps.expand(Image.fromarray(scan), (0, 50, 0, 90), shade), (8, 12), (shade + 128) % 256)
    return draw_caption(image, (8, image.height - 60), (shade + 128) % 256)


def take_screenshot(scan, rng, infrared):
    view = add_infrared(scan, rng, infrared, footer=0)
    is_dark = rng.random() < 0.5
    window = ImageOps.expand(view, (230, 110, 60, 170), (45, 45, 50) if is_dark else (236, 236, 236))
    drawing = ImageDraw.Draw(window)
    drawing.rectangle((0, 0, window.width, 30), (20, 70, 150))
    for top in range(120, window.height - 60, 45):
        drawing.rectangle((15, top, 200, top + 30), (200, 200, 205), (90, 90, 90))
        draw_caption(window, (22, top + 6), "black", "Examination 2020", 14)
    return draw_caption(window, (240, 60), "white" if is_dark else "black")


def burn_text(scan, rng, _):
    image = draw_caption(Image.fromarray(scan.copy()), (8, 6), 255, CAPTION[:40])
    return draw_caption(image, (8, image.height - 26), 255, "200 um   12/01/2020")


def get_boundaries(scan):
    boundaries = trace_boundaries(blank_white_borders(scan))
    rows = np.array(boundaries[:2], np.float32) if boundaries else np.full((2, 48), 60, np.float32)
    return cv2.resize(cv2.blur(rows, (3, 1)), (scan.shape[1], 2)) * len(scan) / 160


def draw_segmentation(scan, rng, _):
    image = Image.fromarray(scan).convert("RGB")
    for rows, color in zip(get_boundaries(scan), ("red", "cyan"), strict=True):
        ImageDraw.Draw(image).line(list(enumerate(rows.tolist())), color, 2)
    return image


def apply_false_color(scan, rng, _, palettes=("jet", "hot", "turbo")):
    return matplotlib.colormaps[rng.choice(palettes)](scan, bytes=True)


def add_hot_pixels(scan, rng, _):
    return np.where(rng.random(scan.shape) < 1e-4, 65535, scan.astype(np.uint16) * 8).astype(np.uint16)


def add_haze(scan, rng, _):
    is_vitreous = np.arange(len(scan))[:, None] < get_boundaries(scan)[0]
    haze = rng.uniform(30, 70) * rng.gamma(8, 1 / 8, scan.shape) * np.linspace(*rng.uniform(0.6, 1.2, 2), scan.shape[1])
    return (scan + haze * is_vitreous).clip(0, 255).astype(np.uint8)


def brighten_choroid(scan, rng, _):
    depth = (np.arange(len(scan))[:, None] - get_boundaries(scan)[1]) / len(scan)
    return (scan * np.interp(depth, [-0.06, 0.02], [0.7, 1.3])).clip(0, 255).astype(np.uint8)


def save_as_jpeg(image):
    image.save(stream := io.BytesIO(), "JPEG", quality=92)
    return Image.open(stream)


EXPORTS = {
    "infrared on the left, footer": add_infrared,
    "infrared on the right, JPEG": lambda *arguments: save_as_jpeg(add_infrared(*arguments, is_left=False)),
    "header and footer": add_header_and_footer,
    "margins": add_margins,
    "screenshot": take_screenshot,
    "burned-in text": burn_text,
    "segmentation lines": draw_segmentation,
    "black on white": lambda scan, *_: 255 - scan,
    "upside down": lambda scan, *_: scan[::-1],
    "false color": apply_false_color,
    "false color, unknown palette": partial(apply_false_color, palettes=("nipy_spectral", "gnuplot2", "rainbow")),
    "linear intensities": lambda scan, *_: ((scan / 255) ** 4 * 65535).astype(np.uint16),
    "hot pixels": add_hot_pixels,
    "vitreous haze": add_haze,
    "bright choroid": brighten_choroid,
}


def list_held_out_scans(directory, count):
    """The locator was trained on OCTDL's patients with even ids."""
    paths = [path for path in sorted(directory.rglob("*")) if path.suffix in (".jpg", ".tiff")]
    paths = [path for path in paths if path.suffix != ".jpg" or int(path.stem.split("_")[1]) % 2]
    return np.random.default_rng(0).permutation(paths)[:count]


def measure_agreement(model, paths, infrared_images):
    predictor = Predictor(model)

    def classify(image):
        try:
            scan = preprocess_scan(validate_pixels(np.asarray(image)), model.card.preprocessing)
        except NotAScan:
            return None
        return predictor(scan).probabilities.argmax()

    def compare_exports(index):
        scan, rng = convert_to_grayscale(*read_frames(str(paths[index]), [0])), np.random.default_rng(index)
        expected, infrared = classify(scan), infrared_images[index % len(infrared_images)]
        return [classify(export(scan, rng, infrared)) == expected for export in EXPORTS.values()]

    return np.mean(list(map_in_parallel(compare_exports, range(len(paths)))), axis=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("scans", nargs="+", type=Path)
    parser.add_argument("--infrared", type=Path, required=True)
    parser.add_argument("--count", type=int, default=300)
    options = parser.parse_args()
    images = [read_infrared_image(path) for path in sorted(options.infrared.glob("*.vol")) if path.stat().st_size]
    model = octlearn.load(options.model)
    rates = [measure_agreement(model, list_held_out_scans(path, options.count), images) for path in options.scans]
    for name, values in zip(EXPORTS, np.transpose(rates), strict=True):
        print(f"| {name} | " + " | ".join(f"{100 * value:.1f}" for value in values) + " |")
