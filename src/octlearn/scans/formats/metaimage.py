"""MetaImage: an `.mhd` header beside its data file, or an `.mha` that holds both."""

import math
import os
import zlib
from collections.abc import Iterator, Sequence

import numpy as np

from octlearn.errors import UnreadableScan
from octlearn.scans.formats.limits import check_size
from octlearn.scans.formats.series import FileContents
from octlearn.scans.formats.volume_axes import describe_volume, iter_volume_slices

_DTYPES = {"CHAR": "i1", "UCHAR": "u1", "SHORT": "i2", "USHORT": "u2", "INT": "i4", "UINT": "u4"}
_DTYPES |= {"FLOAT": "f4", "DOUBLE": "f8"}


def read_metadata(path: str) -> FileContents:
    header, _, _ = _read_header(path)
    return [describe_volume(_get_shape(header))]


def read_frames(path: str, frame_indices: Sequence[int]) -> Iterator[np.ndarray]:
    header, data_path, offset = _read_header(path)
    byte_order = header.get("BinaryDataByteOrderMSB") or header.get("ElementByteOrderMSB", "")
    dtype = np.dtype((">" if byte_order.lower() == "true" else "<") + _DTYPES[header["ElementType"][4:]])
    shape, header_size = _get_shape(header), int(header.get("HeaderSize", 0))
    size = math.prod(shape) * dtype.itemsize
    check_size(size)
    # A HeaderSize of -1 puts the data at the end of the file.
    offset = os.path.getsize(data_path) - size if header_size == -1 else offset + header_size
    content = np.memmap(data_path, np.uint8, "r", offset).data
    if header.get("CompressedData", "").lower() == "true":
        content = memoryview(zlib.decompressobj().decompress(content, size))
    return iter_volume_slices(np.ndarray(shape, dtype, content, order="F"), frame_indices)


def get_data_path(path: str) -> str:
    return _read_header(path)[1]


def _get_shape(header: dict[str, str]) -> list[int]:
    if header.get("ElementNumberOfChannels", "1") != "1":
        raise UnreadableScan("it has several channels; save the structural OCT as a gray volume")
    return [int(size) for size in header["DimSize"].split()]


def _read_header(path: str) -> tuple[dict[str, str], str, int]:
    """Return the header's fields, and the path and the offset of the data."""
    header = {}
    with open(path, "rb") as stream:
        while "ElementDataFile" not in header:
            key, value = os.fsdecode(stream.readline(4096)).split("=", 1)
            header[key.strip()] = value.strip()
        if (name := header["ElementDataFile"]).upper() == "LOCAL":
            return header, path, stream.tell()
    data_path = os.path.join(os.path.dirname(path), os.path.basename(name))
    if not os.path.isfile(data_path):
        raise UnreadableScan(f"its one data file, {os.path.basename(name)}, is not beside it; copy it there")
    return header, data_path, 0
