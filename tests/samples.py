"""Synthetic scans on disk, and the command as a user runs it."""

import subprocess
import sys
import zlib
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from octlearn.scans.formats import read_frames
from octlearn.scans.formats.grayscale import convert_to_grayscale
from octlearn.scans.loading import load_scans
from octlearn.scans.synthetic import CLASSES, SCANNER_A, Scanner, generate_scan

SMALL_SCANNER, OTHER_SCANNER = Scanner(124, 192, 0.12, 0.05, 1.0), Scanner(150, 160, 0.2, 0.1, 0.8)
TINY_SETTINGS = {"height": 32, "width": 64, "backbone_rate": 1}
FAST_TRAIN_OPTIONS = {"backbone": "small-cnn", "steps": 6, "set": TINY_SETTINGS}
# A small-cnn with enough pixels to localize a lesion, trained on synthetic scans. For tests that are not of learning.
FULL_RESOLUTION_MODEL = Path(__file__).parent / "stored" / "full-resolution"
FAST_TRAIN_ARGUMENTS = ["--backbone", "small-cnn", "--set", "height=32", "--set", "width=64"]

# Python's arguments for a run of the command in which the torch extra can't be imported.
WITHOUT_TORCH = (
    "-c",
    "import sys, runpy\n"
    "class Blocker:\n"
    "    def find_spec(self, name, *_):\n"
    "        if name in ('torch', 'torchvision', 'timm', 'accelerate', 'huggingface_hub'):\n"
    "            raise ModuleNotFoundError(name, name=name)\n"
    "sys.meta_path.insert(0, Blocker())\n"
    "runpy.run_module('octlearn', run_name='__main__')",
)


@cache
def make_scan(label="NORMAL", key=0, scanner=SMALL_SCANNER):
    pixels = generate_scan(label, np.random.default_rng(zlib.crc32(f"{label}{key}".encode())), scanner)
    pixels.flags.writeable = False
    return pixels


def save_image(path, pixels=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(make_scan() if pixels is None else pixels).save(path, **options)
    return path


def write_dataset(directory, prefix, count, labeled=None, other_scanner=False):
    lines = ["path,label,patient"]
    for index in range(count):
        label, name = CLASSES[index % 3], f"{prefix}{index:03}"
        save_image(directory / f"{name}.png", make_scan(label, name, OTHER_SCANNER if other_scanner else SMALL_SCANNER))
        lines.append(f"{name}.png,{label if labeled is None or index < labeled else ''},{name}")
    (directory / "labels.csv").write_text("\n".join(lines) + "\n")
    return directory / "labels.csv"


def read_pixels(data):
    table = load_scans(data).table
    return np.array([convert_to_grayscale(*read_frames(row.path, [row.frame])) for row in table.itertuples()])


def run_command(*arguments, python=("-m", "octlearn"), **options):
    command = [sys.executable, *python, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def make_textured_scan(key, exposure=0):
    """A retina with a texture of its own, under the speckle of one exposure."""
    anatomy = cv2.GaussianBlur(make_scan("NORMAL", key, SCANNER_A).astype(float), (0, 0), 1.5)
    texture = cv2.GaussianBlur(np.random.default_rng(key).normal(1, 1.2, anatomy.shape), (0, 0), 2.5)
    speckle = np.random.default_rng([key, exposure, 1]).normal(1, 0.12, anatomy.shape)
    return (anatomy * texture * speckle).clip(0, 255).astype(np.uint8)
