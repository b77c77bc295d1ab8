"""The B-scans of a volume whose format does not say which axis is which."""

from collections.abc import Iterator, Sequence

import numpy as np

from octlearn.errors import NotAScan, UnreadableScan
from octlearn.scans.formats.limits import check_shape
from octlearn.scans.formats.series import Series

_MAX_MASK_VALUE = 15


def describe_volume(shape: Sequence[int]) -> Series:
    """Return the series of an array with this shape, whose shortest axis counts the slices."""
    sizes = sorted(size for size in shape if size != 1)
    if len(sizes) not in (2, 3):
        raise UnreadableScan(f"an array of shape {tuple(shape)} is no scan or volume; save one gray volume a file")
    count, height, width = [1, *sizes][-3:]
    check_shape(height, width, count)
    return Series(count)


def iter_volume_slices(volume: np.ndarray, frame_indices: Sequence[int]) -> Iterator[np.ndarray]:
    """Yield slices with the depth along their rows. Of two equally short axes, the last counts the slices."""
    volume = np.atleast_3d(volume.squeeze())
    slices = np.moveaxis(volume, 2 - int(np.argmin(volume.shape[::-1])), 0)
    sample = np.nan_to_num(slices[:: max(1, len(slices) // 8)])
    if sample.dtype.kind in "iu" and 0 < sample.max() <= _MAX_MASK_VALUE:
        raise NotAScan("segmentation mask")
    # The retina's layers make the brightness vary more with depth than along the scan.
    is_transposed = sample.mean(axis=1).std(axis=1).mean() > sample.mean(axis=2).std(axis=1).mean()
    for index in frame_indices:
        yield slices[index].T if is_transposed else slices[index]
