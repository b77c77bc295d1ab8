"""A small network that finds the B-scan panels and the retina in any image. `locator/train_locator.py` rebuilds it."""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from octlearn.utils.onnx import create_session

GRAPH_PATH = Path(__file__).with_name("locator.onnx")
THUMBNAIL_SIZE = 128, 96
FLAGS = ("inverted", "flipped", "hazy", "overlaid", "other_image")


class Segmentation(NamedTuple):
    """Probabilities for one image. The masks have the shape `THUMBNAIL_SIZE`.

    Attributes:
        thumbnail: The network's input.
        retina: From the inner surface to the pigment epithelium.
        panels: The B-scan panels, inset by one pixel at each edge that lies inside the image.
        flags: By the names in `FLAGS`.
    """

    thumbnail: np.ndarray
    retina: np.ndarray
    panels: np.ndarray
    flags: dict[str, float]


def make_thumbnail(image: np.ndarray) -> np.ndarray:
    """Convert a uint8 gray or RGB image into the network's input, shape (*THUMBNAIL_SIZE, 3)."""
    rows, columns = THUMBNAIL_SIZE
    # Linear resizing by at most a factor of 2 does not alias, and is several times as fast as area resizing.
    while image.shape[:2] != (2 * rows, 2 * columns):
        size = max(2 * columns, image.shape[1] // 2), max(2 * rows, image.shape[0] // 2)
        image = cv2.resize(image, size)
    thumbnail = cv2.resize(image, (columns, rows))
    return thumbnail if thumbnail.ndim == 3 else cv2.cvtColor(thumbnail, cv2.COLOR_GRAY2RGB)


def segment_image(image: np.ndarray) -> Segmentation:
    """Run the network on a uint8 gray or RGB image. It may be called from several threads."""
    thumbnail = make_thumbnail(image)
    batch = thumbnail.transpose(2, 0, 1)[None].astype(np.float32, order="C")
    masks, flags = (0.5 + 0.5 * np.tanh(logits[0] / 2) for logits in _load_session().run(None, {"thumbnail": batch}))
    return Segmentation(thumbnail, masks[0], masks[1], dict(zip(FLAGS, flags.tolist(), strict=True)))


@cache
def _load_session() -> Any:
    return create_session(GRAPH_PATH.read_bytes())
