"""MATLAB `.mat` up to version 7, through SciPy. A file holds one scan or volume, and perhaps its annotations."""

import math
import re
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.io import loadmat, matlab, whosmat

from octlearn.errors import UnreadableScan
from octlearn.scans.formats.limits import check_size
from octlearn.scans.formats.series import FileContents, Skipped
from octlearn.scans.formats.volume_axes import describe_volume, iter_volume_slices

_NUMERIC_CLASS = re.compile(r"u?int\d+|single|double")
_ANNOTATION_NAME = re.compile("layer|fluid|mask|label|seg|flow|angio|enface|slo|fundus", re.IGNORECASE)
_MIN_SIDE = 64


def read_metadata(path: str) -> FileContents:
    shapes = _list_scan_variables(path)
    if len(shapes) > 1:
        raise UnreadableScan(f"{len(shapes)} of its variables could be the scans; save those alone in a file")
    return [describe_volume(shape) for shape in shapes.values()] or [Skipped("MATLAB file with no scan array")]


def read_frames(path: str, frame_indices: Sequence[int]) -> Iterator[np.ndarray]:
    ((name, shape),) = _list_scan_variables(path).items()
    check_size(8 * math.prod(shape))
    return iter_volume_slices(loadmat(path, variable_names=[name])[name], frame_indices)


def _list_scan_variables(path: str) -> dict[str, tuple[int, ...]]:
    if matlab.matfile_version(path)[0] == 2:
        raise UnreadableScan("MATLAB's version 7.3 format can't be read; save it again with the option '-v7'")
    return {
        name: shape
        for name, shape, class_name in whosmat(path)
        if _NUMERIC_CLASS.fullmatch(class_name) and sorted(shape)[-2] >= _MIN_SIDE and not _ANNOTATION_NAME.search(name)
    }
