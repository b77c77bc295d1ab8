"""The original pixels of a table's scans."""

import itertools
from collections.abc import Iterator

import numpy as np

from octlearn.errors import NotAScan, UnreadableScan
from octlearn.scans.formats import read_frames
from octlearn.scans.formats.grayscale import validate_pixels
from octlearn.scans.table import Scans


def iter_original_scans(scans: Scans) -> Iterator[tuple[int, np.ndarray | UnreadableScan | NotAScan]]:
    """Yield each row's index with its pixels, as `read_frames` gives them, or with the error that reading gave."""
    rows = enumerate(zip(scans.table.path, scans.table.frame, strict=True))
    for path, group in itertools.groupby(rows, lambda row: row[1][0]):
        pending = {index: frame for index, (_, frame) in group}
        indices, frames = list(pending), list(pending.values())
        try:
            arrays = scans.arrays
            images = read_frames(path, frames) if arrays is None else (validate_pixels(arrays[f]) for f in frames)
            for index, pixels in zip(indices, images, strict=True):
                del pending[index]
                yield index, pixels
        except (UnreadableScan, NotAScan) as error:
            yield from zip(pending, itertools.repeat(error))
