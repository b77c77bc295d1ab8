"""Heidelberg's `.e2e`, and the `.sdb` files of its database: any number of patients, visits and series in one file.

The layout is LibE2E's. Only the needed fields are unpacked, so that an odd byte in another one is harmless.
"""

import os
import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from octlearn.errors import UnreadableScan
from octlearn.scans.formats.heidelberg_vol import CIRCLE_SCAN_PATTERN, SCANNER, apply_display_curve
from octlearn.scans.formats.limits import check_shape
from octlearn.scans.formats.series import TRUNCATED_MESSAGE, FileContents, Series, Skipped
from octlearn.scans.names import parse_eye, sanitize_patient_id
from octlearn.scans.table import OPTIC_DISC

_PREFIX, _PREFIX_SIZE, _FILE_HEADER_SIZE, _RECORD_HEADER_SIZE = b"E2EMultipleVolumeFile", 64, 36, 60
_DIRECTORY = struct.Struct("<36x3I4x")  # entries, this or the last directory's offset, the previous one's
_ENTRY = struct.Struct("<4x2I4x4i4xI4x")  # offset, size, patient, study, series, slice, type
_IMAGE_HEADER = struct.Struct("<5I")  # bytes, type, values, height, width
_PATIENT, _LATERALITY, _BSCAN_METADATA, _EXAM_TIME, _IMAGE = 9, 11, 10004, 10005, 2**30
_BSCAN_IMAGE_TYPE = 35652097


class _Record(NamedTuple):
    offset: int
    size: int
    patient_id: int
    study_id: int
    series_id: int
    slice_id: int
    type: int


def read_metadata(path: str) -> FileContents:
    contents: FileContents = []
    patient_ids: dict[int, str] = {}
    # The database keeps a patient's record in a file of its own.
    for other in [*(Path(path).parent.glob("*.pdb") if path.lower().endswith(".sdb") else []), Path(path)]:
        patient_ids |= _read_patient_ids(other)
    with open(path, "rb") as stream:
        for records in _group_series(_index_records(stream)):
            first = records[0]
            if not (bscans := _list_bscans(stream, records)):
                contents.append(Skipped("it holds no B-scans, only photos or notes", f"series {first.series_id}"))
                continue
            metadata = _read_first_record(stream, records, _BSCAN_METADATA)
            visit = _parse_date(_read_first_record(stream, records, _EXAM_TIME)[16:24]) or _parse_date(metadata[88:96])
            series = Series(
                len(bscans),
                patient_ids.get(first.patient_id) or f"heyex-{first.patient_id}",
                parse_eye(_read_first_record(stream, records, _LATERALITY)[14:15].decode("latin-1")),
                visit or f"study-{first.study_id}",
                SCANNER,
                anatomy=OPTIC_DISC if int.from_bytes(metadata[72:76], "little") == CIRCLE_SCAN_PATTERN else "",
            )
            contents.append(series)
    if not contents:
        raise UnreadableScan("it holds no series, and may be truncated; export it again")
    return contents


def read_frames(path: str, frame_indices: Sequence[int]) -> Iterator[np.ndarray]:
    with open(path, "rb") as stream:
        bscans = [bscan for records in _group_series(_index_records(stream)) for bscan in _list_bscans(stream, records)]
        for index in frame_indices:
            stream.seek(bscans[index].offset)
            *_, height, width = _IMAGE_HEADER.unpack(stream.read(_IMAGE_HEADER.size))
            yield _build_gray_table()[np.frombuffer(stream.read(2 * height * width), "<u2").reshape(height, width)]


@cache
def _build_gray_table() -> np.ndarray:
    """Return the gray level of each 16-bit code: an unsigned float with a 6-bit exponent and a 10-bit mantissa."""
    codes = np.arange(2**16)
    return apply_display_curve(np.ldexp(1 + (codes & 1023) / 1024, (codes >> 10) - 63))


def _index_records(stream: BinaryIO) -> list[_Record]:
    """Return the file's records in its order, with the offsets of their contents."""
    base = _PREFIX_SIZE if stream.read(len(_PREFIX)) == _PREFIX else 0
    stream.seek(base + _FILE_HEADER_SIZE)
    _, offset, _ = _DIRECTORY.unpack(stream.read(_DIRECTORY.size))
    file_size, directories = os.fstat(stream.fileno()).st_size, {}
    while offset and offset not in directories:
        if stream.seek(base + offset) + _DIRECTORY.size > file_size:
            raise UnreadableScan(TRUNCATED_MESSAGE)
        entry_count, _, previous = _DIRECTORY.unpack(stream.read(_DIRECTORY.size))
        if stream.tell() + entry_count * _ENTRY.size > file_size:
            raise UnreadableScan(TRUNCATED_MESSAGE)
        directories[offset] = list(_ENTRY.iter_unpack(stream.read(entry_count * _ENTRY.size)))
        offset = previous
    entries = [entry for offset in sorted(directories) for entry in directories[offset]]
    records = [_Record(base + start + _RECORD_HEADER_SIZE, *fields) for start, *fields in entries if start]
    if any(record.type == _IMAGE and record.offset + record.size > file_size for record in records):
        raise UnreadableScan(TRUNCATED_MESSAGE)
    return records


def _group_series(records: list[_Record]) -> list[list[_Record]]:
    groups = defaultdict(list)
    for record in records:
        if record.series_id != -1:
            groups[record.patient_id, record.study_id, record.series_id].append(record)
    return list(groups.values())


def _list_bscans(stream: BinaryIO, records: list[_Record]) -> list[_Record]:
    bscans = []
    for record in sorted(records, key=lambda record: record.slice_id):
        if record.type == _IMAGE and record.slice_id != -1:
            stream.seek(record.offset)
            _, image_type, _, height, width = _IMAGE_HEADER.unpack(stream.read(_IMAGE_HEADER.size))
            if image_type == _BSCAN_IMAGE_TYPE:
                bscans.append(record)
                check_shape(height, width, len(bscans))
    return bscans


def _read_first_record(stream: BinaryIO, records: list[_Record], record_type: int) -> bytes:
    for record in records:
        if record.type == record_type:
            stream.seek(record.offset)
            return stream.read(min(record.size, 128))
    return b""


def _read_patient_ids(path: Path) -> dict[int, str]:
    """Return the clinic's id for each of the database's own patient numbers."""
    patient_ids = {}
    with open(path, "rb") as stream:
        for record in _index_records(stream):
            if content := _read_first_record(stream, [record], _PATIENT):
                fields = content[:31], content[31:97], content[102:127]
                first_name, last_name, identifier = (text.split(b"\0")[0].decode("latin-1") for text in fields)
                patient_ids[record.patient_id] = sanitize_patient_id(identifier, f"{first_name} {last_name}")
    return patient_ids


def _parse_date(ticks: bytes) -> str:
    """Return the ISO date of a Windows FILETIME, or "" if it is missing, erased or out of range."""
    days = int.from_bytes(ticks, "little") // (86_400 * 10**7)
    return f"{datetime(1601, 1, 1) + timedelta(days):%Y-%m-%d}" if 0 < days < 10**6 else ""
