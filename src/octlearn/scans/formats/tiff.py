"""TIFF. Several pages are the slices of a volume."""

import itertools
import logging
import struct
from collections.abc import Iterator, Sequence

import numpy as np
import tifffile

from octlearn.errors import UnreadableScan
from octlearn.scans.formats.limits import MAX_SLICES, check_shape
from octlearn.scans.formats.series import TRUNCATED_MESSAGE, FileContents, Series

# tifffile logs what it finds odd in a header, and may quote it.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)

_IMAGE_DESCRIPTION_TAG = 270
# For each value of the Orientation tag (TIFF 6.0, section 8): whether to transpose, and which axes to flip then.
_ORIENTATIONS: dict[int, tuple[bool, tuple[int, ...]]] = {
    1: (False, ()),
    2: (False, (1,)),
    3: (False, (0, 1)),
    4: (False, (0,)),
    5: (True, ()),
    6: (True, (1,)),
    7: (True, (0, 1)),
    8: (True, (0,)),
}


def read_metadata(path: str) -> FileContents:
    if _is_one_plain_page(path):
        return [Series(1)]
    with tifffile.TiffFile(path) as tiff:
        pages = _list_pages(tiff)
        return [Series(_count_contiguous_frames(tiff) or len(pages))]


def read_frames(path: str, frame_indices: Sequence[int]) -> Iterator[np.ndarray]:
    with tifffile.TiffFile(path) as tiff:
        pages, is_contiguous = _list_pages(tiff), bool(_count_contiguous_frames(tiff))
        for index in frame_indices:
            page = pages[0 if is_contiguous else index]
            if is_contiguous:
                tiff.filehandle.seek(page.dataoffsets[0] + index * page.nbytes)
                dtype = np.dtype(page.dtype).newbyteorder(tiff.byteorder)
                pixels = tiff.filehandle.read_array(dtype, page.size).reshape(page.shape)
            else:
                pixels = page.asarray(maxworkers=1)
            pixels = _convert_colors(np.moveaxis(pixels, 0, -1) if page.axes.startswith("S") else pixels, page)
            transposes, flipped_axes = _ORIENTATIONS.get(int(page.tags.valueof("Orientation", 1)), _ORIENTATIONS[1])
            yield np.flip(pixels.swapaxes(0, 1) if transposes else pixels, flipped_axes)


def _convert_colors(pixels: np.ndarray, page: tifffile.TiffPage) -> np.ndarray:
    photometric = tifffile.PHOTOMETRIC
    white = 2**page.bitspersample - 1 if pixels.dtype.kind in "ub" else pixels.max()
    if page.photometric == photometric.PALETTE and page.colormap is not None:
        return page.colormap.T[pixels]
    if page.photometric == photometric.MINISWHITE:
        return white - pixels
    if page.photometric == photometric.SEPARATED:
        return ((white - pixels[..., :3]) * (1 - pixels[..., 3:4] / white)).round().astype(pixels.dtype)
    # The JPEG decoder has already converted its pages to RGB.
    is_jpeg = page.compression in (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG)
    if page.photometric == photometric.YCBCR and not is_jpeg or page.photometric == photometric.CIELAB:
        return pixels[..., 0] if pixels.ndim == 3 else pixels
    return pixels


def _count_contiguous_frames(tiff: tifffile.TiffFile) -> int:
    """Return the number of frames if they all follow a single directory, as ImageJ writes large stacks, else 0."""
    page = tiff.pages.first
    if len(tiff.pages) > 1 or not (tiff.is_imagej or tiff.is_shaped):
        return 0
    count = int((tiff.imagej_metadata or {}).get("images", 0)) or tiff.series[0].size // page.size
    check_shape(page.imagelength, page.imagewidth, count)
    if count > 1 and (not page.is_contiguous or page.dataoffsets[0] + count * page.nbytes > tiff.filehandle.size):
        raise UnreadableScan(TRUNCATED_MESSAGE)
    return count if count > 1 else 0


def _list_pages(tiff: tifffile.TiffFile) -> list[tifffile.TiffPage]:
    pages = [page.aspage() for page in itertools.islice(tiff.pages, MAX_SLICES + 1)]
    full_size = [page for page in pages if not page.is_reduced]
    for page in full_size:
        check_shape(page.imagelength, page.imagewidth, len(pages))
    # tifffile stops quietly at a pointer that leads out of a truncated file.
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    if any(tiff.filehandle.read(tiff.tiff.offsetsize)) or not full_size:
        raise UnreadableScan(TRUNCATED_MESSAGE)
    return full_size


def _is_one_plain_page(path: str) -> bool:
    """Return whether the file has one directory and no description of a stack. Ten times as fast as tifffile."""
    with open(path, "rb") as stream:
        start = stream.read(8)
        if start[:4] not in (b"II*\0", b"MM\0*"):
            return False
        order = "<" if start[:2] == b"II" else ">"
        stream.seek(struct.unpack(order + "I", start[4:])[0])
        entries = stream.read(12 * struct.unpack(order + "H", stream.read(2))[0])
        tags = [tag for (tag,) in struct.iter_unpack(order + "H10x", entries)]
        return stream.read(4) == bytes(4) and _IMAGE_DESCRIPTION_TAG not in tags
