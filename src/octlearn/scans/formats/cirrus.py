"""Zeiss Cirrus `.img`: raw bytes, whose shape, patient, date and eye are in the file name."""

import math
import os
import re
from collections.abc import Iterator, Sequence

import numpy as np

from octlearn.errors import UnreadableScan
from octlearn.scans.formats.limits import check_shape
from octlearn.scans.formats.series import FileContents, Series, Skipped

_DEPTH = 1024
# An angiography cube's name gives its side in millimeters, and its size gives that in A-scans.
_ANGIOGRAPHY_SIDES = (245, 350)
_FILE_NAME = re.compile(
    r"(?P<patient>.+?)_(?P<protocol>[^_]+)_(?P<month>\d\d?)-(?P<day>\d\d?)-(?P<year>\d{4})_[\d-]+"
    r"_(?P<eye>O[DS])_[^_]+_(?P<part>.+)\.img",
    re.IGNORECASE,
)
# A de-identified name, which keeps the protocol and the part, and perhaps the eye.
_SHORT_FILE_NAME = re.compile(
    r"(?P<patient>.*?)[ _-]*(?P<protocol>(macular|(optic.)?disc|anterior.segment).cube.\d+x\d+)"
    r"(.*?[ _-](?P<eye>O[DS])(?=[ _-]))?.*?[ _-](?P<part>(flow)?cube_(z|raw))\.img",
    re.IGNORECASE,
)


def read_metadata(path: str) -> FileContents:
    name = _parse_file_name(path)
    protocol, part = name["protocol"].lower(), name["part"].lower()
    if "disc" in protocol or "anterior" in protocol:
        return [Skipped("it is not a scan of the macula", name["protocol"])]
    if "flow" in part:
        return [Skipped("angiography flow volume")]
    if part.startswith("line") or part.startswith("cube_") and not _find_shape(path):
        return [Skipped("its shape is unknown; export it as DICOM or as images", f"the {name['protocol']} scan")]
    if not part.startswith("cube_"):
        return [Skipped("Cirrus overview or noise file")]
    directory, file = os.path.split(path)
    if part == "cube_raw" and any(
        other.lower() == file.lower().replace("cube_raw", "cube_z") for other in os.listdir(directory)
    ):
        return [Skipped("Cirrus cube_raw copy")]
    visit = f"{name['year']}-{name['month']:0>2}-{name['day']:0>2}" if "year" in name else ""
    return [Series(_get_shape(path)[0], name["patient"], name["eye"].upper(), visit, "Zeiss Cirrus")]


def read_frames(path: str, frame_indices: Sequence[int]) -> Iterator[np.ndarray]:
    _, width = _get_shape(path)
    for index in frame_indices:
        pixels = np.fromfile(path, np.uint8, _DEPTH * width, offset=index * _DEPTH * width)
        # Cirrus stores a B-scan rotated by 180 degrees.
        yield pixels.reshape(_DEPTH, width)[::-1, ::-1]


def _parse_file_name(path: str) -> dict[str, str]:
    file_name = os.path.basename(path)
    if match := _FILE_NAME.fullmatch(file_name) or _SHORT_FILE_NAME.fullmatch(file_name):
        return match.groupdict("")
    raise UnreadableScan(
        "a Cirrus file's shape is in its name; restore the name that the export gave it, "
        "such as P001_Macular Cube 512x128_1-2-2020_9-30-0_OD_sn1234_cube_z.img"
    )


def _find_shape(path: str) -> tuple[int, int] | None:
    """Return the numbers of slices and of A-scans, or None if neither the name nor the size tells them."""
    protocol, size = _parse_file_name(path)["protocol"], os.path.getsize(path)
    if shape_match := re.search(r"(\d{3,})x(\d+)", protocol):
        return int(shape_match[2]), int(shape_match[1])
    side = math.isqrt(size // _DEPTH)
    return (side, side) if side in _ANGIOGRAPHY_SIDES and size == side * side * _DEPTH else None


def _get_shape(path: str) -> tuple[int, int]:
    slices, width = _find_shape(path) or (0, 0)
    check_shape(_DEPTH, width, slices)
    size, expected_size = os.path.getsize(path), slices * _DEPTH * width
    if size != expected_size:
        raise UnreadableScan(
            f"it has {size:,} bytes, but a {width}x{slices} cube has {expected_size:,}; copy or export it again"
        )
    return slices, width
