"""NIfTI `.nii` and `.nii.gz`, through NiBabel."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import nibabel
import numpy as np

from octlearn.scans.formats.limits import check_size
from octlearn.scans.formats.series import FileContents
from octlearn.scans.formats.volume_axes import describe_volume, iter_volume_slices


def read_metadata(path: str) -> FileContents:
    return [describe_volume(_open_array(path).shape)]


def read_frames(path: str, frame_indices: Sequence[int]) -> Iterator[np.ndarray]:
    return iter_volume_slices(np.asanyarray(_open_array(path)), frame_indices)


def _open_array(path: str) -> Any:
    image: Any = nibabel.load(path)
    check_size(math.prod(image.shape) * image.get_data_dtype().itemsize)
    return image.dataobj
