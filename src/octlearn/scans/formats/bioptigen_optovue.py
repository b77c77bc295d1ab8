"""The unrelated formats named `.oct`: Bioptigen's, through oct-converter, and Optovue's, with a `.txt` beside it."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from octlearn.errors import UnreadableScan
from octlearn.scans.formats.limits import check_shape
from octlearn.scans.formats.series import TRUNCATED_MESSAGE, FileContents, Series, Skipped
from octlearn.scans.names import parse_eye

_NOT_MACULA = re.compile(r"(?<![a-z])(disc|onh|rnfl|nerve fiber|cornea|pachymetry|angle)(?![a-z])", re.IGNORECASE)
_MAX_ALIGNMENT_SCANS = 5


class _FrameLocation(NamedTuple):
    offset: int
    dtype: str
    columns: int
    depth: int
    deepest_first: bool


def read_metadata(path: str) -> FileContents:
    return _build_index(path)[0]


def read_frames(path: str, frame_indices: Sequence[int]) -> Iterator[np.ndarray]:
    _, index = _build_index(path)
    for frame in (index[number] for number in frame_indices):
        values = np.fromfile(path, frame.dtype, frame.columns * frame.depth, offset=frame.offset)
        pixels = values.reshape(frame.columns, frame.depth).T
        yield pixels[::-1] if frame.deepest_first else pixels


def _build_index(path: str) -> tuple[FileContents, list[_FrameLocation]]:
    with open(path, "rb") as stream:
        start = stream.read(32)
    if start.startswith(b"PK"):
        raise UnreadableScan("Thorlabs' format is not read; export the scans from ThorImageOCT as TIFF")
    series, index = _index_bioptigen(path) if b"FRAMEHEADER" in start else _index_optovue(path)
    size = os.path.getsize(path)
    if any(frame.offset + frame.columns * frame.depth * np.dtype(frame.dtype).itemsize > size for frame in index):
        raise UnreadableScan(TRUNCATED_MESSAGE)
    return series, index


def _index_bioptigen(path: str) -> tuple[FileContents, list[_FrameLocation]]:
    from oct_converter.readers.binary_structs import boct_binary

    header = boct_binary.bioptigen_oct_header_struct.parse_file(path)
    check_shape(header.linelength.value, header.linecount.value, header.framecount.value)
    frame_records = boct_binary.bioptigen_file_structure.parse_file(path).data
    acquisition_time = frame_records[0].header.framedatetime.value
    eye = re.search(r"(?<![A-Za-z])O[DS](?![A-Za-z])", os.path.basename(path))
    visit = f"{acquisition_time.year:04}-{acquisition_time.month:02}-{acquisition_time.day:02}"
    index = [
        _FrameLocation(frame.image.offset, "<u2", frame.image.columns, frame.image.rows, False)
        for frame in frame_records
    ]
    return [Series(len(index), "", eye[0] if eye else "", visit, "Bioptigen")], index


def _index_optovue(path: str) -> tuple[FileContents, list[_FrameLocation]]:
    text_path = Path(path).with_suffix(".txt")
    if not text_path.exists():
        raise UnreadableScan("an Optovue file needs the .txt file of the same name; copy it beside the scan")
    if protocol := _NOT_MACULA.search(text_path.stem):
        return [Skipped("it is not a scan of the macula", f"the {protocol[0]} scan")], []
    text = text_path.read_text("latin-1")
    depth = int(re.findall(r"Window Height\s*=\s*(\d+)", text)[0])
    shapes = [(int(a), int(b)) for a, b in re.findall(r"Scan Length\s*=\s*(\d+).*\s+.*Scan Usage\s*=\s*(\d+)", text)]
    eye = parse_eye("".join(re.findall(r"Eye Scanned\s*=\s*(\w+)", text)[:1]))
    dates = re.findall(r"(\d{4})-(\d\d?)-(\d\d?)_\d", path)
    visit = "{}-{:0>2}-{:0>2}".format(*dates[-1]) if dates else ""
    largest_count = max(count for _, count in shapes)
    contents: FileContents = []
    index, offset = [], 0
    for width, count in shapes:
        # A cube is followed by a few scans that only served to align it.
        if count <= _MAX_ALIGNMENT_SCANS and largest_count > 20 * count:
            contents.append(Skipped("Optovue alignment scan"))
        else:
            check_shape(depth, width, count)
            contents.append(Series(count, "", eye, visit, "Optovue"))
            index += [_FrameLocation(offset + 4 * width * depth * i, "<f4", width, depth, True) for i in range(count)]
        offset += 4 * width * depth * count
    return contents, index
