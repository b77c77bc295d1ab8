"""One image of scans beside what preprocessing makes of them."""

import os

import cv2
import numpy as np
import pandas as pd

from octlearn.prepare.store import ImageStore
from octlearn.report.rendering import draw_caption, encode_image, render_overview
from octlearn.scans.formats import read_frames
from octlearn.scans.formats.grayscale import convert_to_uint8

MAX_SCANS = 49
_ORIGINAL_SIZE, _CROP_SIZE, _BOX_COLOR = (240, 160), (288, 160), (0, 255, 120)


def render_contact_sheet(table: pd.DataFrame, store: ImageStore) -> bytes:
    """Return a PNG of up to `MAX_SCANS` rows from `store.add_scans`, drawn evenly from each kind of correction."""
    kinds = [
        (row.panel.box == (0, 0, row.width, row.height), row.panel.count, row.panel.is_inverted, row.panel.is_flipped)
        for row in table.itertuples()
    ]
    shuffled = table.assign(kind=list(map(str, kinds))).sample(frac=1, random_state=0)
    ranks = shuffled.groupby("kind").cumcount().sort_values(kind="stable")
    cells = []
    for row in table.loc[ranks.index[:MAX_SCANS]].sort_index().itertuples():
        original = cv2.resize(
            convert_to_uint8(*read_frames(row.path, [row.frame])), _ORIGINAL_SIZE, interpolation=cv2.INTER_AREA
        )
        original, crop = map(_convert_to_rgb, (original, cv2.resize(store.get_images([row.image])[0], _CROP_SIZE)))
        corners = (
            np.reshape(row.panel.box, (2, 2)) * (np.array(_ORIGINAL_SIZE) - 1) // (row.width, row.height)
        ).tolist()
        cv2.rectangle(original, corners[0], corners[1], _BOX_COLOR)
        caption = os.path.basename(row.path) + (f", slice {row.slice}" if row.slice else "")
        cells.append(np.hstack([original, draw_caption(crop, caption)]))
    return encode_image(render_overview(cells))


def _convert_to_rgb(image: np.ndarray) -> np.ndarray:
    return image if image.ndim == 3 else cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
