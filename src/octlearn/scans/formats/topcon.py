"""Topcon `.fda` and `.fds`, through oct-converter's record layouts.

Its readers are not used: they load a whole volume, and fail on NumPy 2.3 and later.
"""

import os
import struct
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
from oct_converter.readers.binary_structs import fda_binary as layouts

from octlearn.errors import UnreadableScan
from octlearn.scans.formats.image import decode_image
from octlearn.scans.formats.limits import check_shape
from octlearn.scans.formats.series import FileContents, Series, Skipped
from octlearn.scans.names import sanitize_patient_id

_JPEG = b"@IMG_JPEG"
_BSCAN_CHUNKS = {
    _JPEG: layouts.oct_header,
    b"@IMG_SCAN_03": layouts.oct_header_2,
    b"@IMG_MOT_COMP_03": layouts.oct_header_2,
}
# The eye and the date. The label between them is free text, in the scanner's own encoding.
_CAPTURE_RECORD = struct.Struct("<B105x3H")
# The start of the patient record, read as bytes because names are in the scanner's own encoding.
_PATIENT_RECORD = struct.Struct("<32s32s32s9x3H")


def read_metadata(path: str) -> FileContents:
    with open(path, "rb") as stream:
        chunks = _index_chunks(stream)
        _, header = _parse_first_chunk(stream, chunks, _BSCAN_CHUNKS)
        if header is None:
            return [Skipped("fundus photo")]
        check_shape(header.height, header.width, header.number_slices)
        patient = eye = visit = ""
        if start := chunks.get(b"@PATIENT_INFO_02"):
            stream.seek(start)
            *texts, year, month, day = _PATIENT_RECORD.unpack(stream.read(_PATIENT_RECORD.size))
            identifier, first_name, last_name = (text.split(b"\0")[0].decode("latin-1") for text in texts)
            patient = sanitize_patient_id(identifier, f"{first_name} {last_name}", f"{year:04}{month:02}{day:02}")
        if start := chunks.get(b"@CAPTURE_INFO_02"):
            stream.seek(start)
            side, *date = _CAPTURE_RECORD.unpack(stream.read(_CAPTURE_RECORD.size))
        elif start := chunks.get(b"@CAPTURE_INFO"):
            stream.seek(start)
            capture = layouts.capture_info_header.parse_stream(stream)
            side, date = capture.eye, capture.cap_date
        if start:
            eye, visit = {0: "OD", 1: "OS"}.get(side, ""), "{:04}-{:02}-{:02}".format(*date)
    return [Series(header.number_slices, patient, eye, visit, "Topcon")]


def read_frames(path: str, frame_indices: Sequence[int]) -> Iterator[np.ndarray]:
    with open(path, "rb") as stream:
        chunk, header = _parse_first_chunk(stream, _index_chunks(stream), _BSCAN_CHUNKS)
        for index in range(max(frame_indices) + 1):
            size = _read_length(stream) if chunk == _JPEG else 2 * header.height * header.width
            if index not in frame_indices:
                stream.seek(size, os.SEEK_CUR)
            elif chunk == _JPEG:
                yield decode_image(stream.read(size))
            else:
                yield np.frombuffer(stream.read(size), "<u2").reshape(header.height, header.width)


def _index_chunks(stream: BinaryIO) -> dict[bytes, int]:
    """Return the offset of each named chunk's content."""
    if layouts.header.parse_stream(stream).file_code != "FOCT":
        raise UnreadableScan("it is not a Topcon file; export it again")
    chunks: dict[bytes, int] = {}
    while name_length := stream.read(1)[0]:
        name, size = stream.read(name_length), _read_length(stream)
        chunks.setdefault(name, stream.tell())
        stream.seek(size, os.SEEK_CUR)
    return chunks


def _read_length(stream: BinaryIO) -> int:
    return int(struct.unpack("<I", stream.read(4))[0])


def _parse_first_chunk(
    stream: BinaryIO, chunks: dict[bytes, int], layouts_by_name: dict[bytes, Any]
) -> tuple[bytes, Any]:
    """Return the name and the parsed header of the first of `layouts_by_name` that the file has."""
    for name, layout in layouts_by_name.items():
        if name in chunks:
            stream.seek(chunks[name])
            return name, layout.parse_stream(stream)
    return b"", None
