"""Scans that are passed to the Python API as arrays or PIL images."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from octlearn.errors import OctlearnError
from octlearn.scans.formats.arrays import get_stack_shape, has_slices_last
from octlearn.scans.formats.image import convert_to_array
from octlearn.scans.table import Scans, create_row, create_table


def load_arrays(data: np.ndarray | Sequence[Any]) -> Scans:
    """Wrap one scan, a volume, or a sequence of unrelated scans."""
    shape = None
    if isinstance(data, np.ndarray):
        data = np.moveaxis(data, 2, 0) if has_slices_last(data.shape) else data
        shape = get_stack_shape(data.shape)
        data = data.reshape(shape) if shape else np.atleast_1d(data)
    arrays = [convert_to_array(item) if isinstance(item, Image.Image) else item for item in data]
    if not arrays or not all(isinstance(array, np.ndarray) and array.ndim > 1 for array in arrays):
        raise OctlearnError(
            "data must be a path, a PIL image, an array of shape (height, width) or (slices, height, width), "
            "or a non-empty list of paths, images or arrays."
        )
    if shape and shape[0] > 1:
        rows = [create_row(path="array", volume="array", frame=index, slice=index + 1) for index in range(len(arrays))]
    else:
        rows = [create_row(path=f"array {index}", frame=index) for index in range(len(arrays))]
    return Scans("arrays", create_table(rows), arrays=dict(enumerate(arrays)))
