"""NumPy `.npy` and `.npz`: a scan, a volume with slices first or last, or a data set such as OCTMNIST."""

import math
import os
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, NamedTuple

import numpy as np
from numpy.lib import format as npy

from octlearn.errors import UnreadableScan
from octlearn.scans.formats.limits import MAX_DATASET_SCANS, MAX_SLICES, check_shape, check_size
from octlearn.scans.formats.series import FileContents, Series, Skipped
from octlearn.scans.names import parse_split

_MAX_LAST_SLICES = 256
_OCTMNIST_CLASSES = ("CNV", "DME", "DRUSEN", "NORMAL")


class _StoredArray(NamedTuple):
    stream: IO[bytes]
    start: int
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype

    def read_all(self) -> np.ndarray:
        self.stream.seek(0)
        return npy.read_array(self.stream, allow_pickle=False)


def get_stack_shape(shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """Return `shape` with a first axis that counts scans, or None if it is not the shape of scans."""
    if len(shape) == 2 or len(shape) == 3 and shape[2] <= 4:
        shape = (1, *shape)
    is_stack = len(shape) == 3 or len(shape) == 4 and shape[3] <= 4
    return shape if is_stack and min(shape[1:3]) > 4 else None


def has_slices_last(shape: tuple[int, ...]) -> bool:
    """Return whether a volume has the shape (height, width, slices), as MATLAB and NIfTI tools save it.

    The last axis counts slices if it is at most half as long as each of the others, and at most `_MAX_LAST_SLICES`.
    """
    return len(shape) == 3 and 4 < shape[2] <= _MAX_LAST_SLICES and 2 * shape[2] <= min(shape[:2])


def read_metadata(path: str) -> FileContents:
    contents: FileContents = []
    with _open_arrays(path) as arrays:
        for name, array in arrays.items():
            shape = _get_array_stack_shape(name, array.shape)
            if not shape:
                if not name.endswith("labels"):
                    contents.append(Skipped(f"shape {array.shape} is not that of scans", name))
                continue
            is_dataset = name.endswith("images")
            check_shape(shape[1], shape[2], shape[0], MAX_DATASET_SCANS if is_dataset else MAX_SLICES)
            labels = arrays.get(name.removesuffix("images") + "labels") if is_dataset else None
            label_names = [str(label) for label in labels.read_all().ravel()] if labels else []
            if label_names and len(label_names) != shape[0]:
                raise UnreadableScan(f"{name} has {shape[0]} scans but {len(label_names)} labels; save it again")
            if "octmnist" in os.path.basename(path).lower():
                label_names = [_OCTMNIST_CLASSES[int(number)] for number in label_names]
            split = parse_split(name.removesuffix("images")) if is_dataset else ""
            contents.append(Series(shape[0], is_volume=not is_dataset, split=split, labels=label_names))
    return contents


def read_frames(path: str, frame_indices: Sequence[int]) -> Iterator[np.ndarray]:
    first_frame = 0
    with _open_arrays(path) as arrays:
        for name, array in arrays.items():
            if not (shape := _get_array_stack_shape(name, array.shape)):
                continue
            local_indices = [index - first_frame for index in frame_indices if 0 <= index - first_frame < shape[0]]
            first_frame += shape[0]
            is_transposed = _is_transposed(name, array.shape)
            if local_indices and (array.fortran_order or is_transposed):
                stack = np.moveaxis(array.read_all(), 2, 0) if is_transposed else array.read_all().reshape(shape)
                yield from (stack[index] for index in local_indices)
                continue
            size = math.prod(shape[1:]) * array.dtype.itemsize
            for index in local_indices:
                array.stream.seek(array.start + index * size)
                yield np.frombuffer(array.stream.read(size), array.dtype).reshape(shape[1:])


def _is_transposed(name: str, shape: tuple[int, ...]) -> bool:
    return has_slices_last(shape) and not name.endswith("images")


def _get_array_stack_shape(name: str, shape: tuple[int, ...]) -> tuple[int, ...] | None:
    return get_stack_shape((shape[2], *shape[:2]) if _is_transposed(name, shape) else shape)


@contextmanager
def _open_arrays(path: str) -> Iterator[dict[str, _StoredArray]]:
    if path.lower().endswith(".npy"):
        with open(path, "rb") as stream:
            yield {"the array": _read_header(stream)}
    else:
        with zipfile.ZipFile(path) as archive:
            yield {name.removesuffix(".npy"): _read_header(archive.open(name)) for name in archive.namelist()}


def _read_header(stream: IO[bytes]) -> _StoredArray:
    is_first_version = npy.read_magic(stream) == (1, 0)
    shape, fortran_order, dtype = (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(stream)
    if dtype.hasobject:
        raise UnreadableScan("it holds pickled objects, which are never loaded; save plain number arrays")
    check_size(math.prod(shape) * dtype.itemsize)
    return _StoredArray(stream, stream.tell(), shape, fortran_order, dtype)
