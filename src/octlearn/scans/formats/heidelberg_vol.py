"""Heidelberg's raw export, `.vol`: line, circle, radial and volume scans."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import construct
import numpy as np
from eyepy.io.he.vol_reader import vol_format

from octlearn.errors import UnreadableScan
from octlearn.scans.formats.limits import check_shape
from octlearn.scans.formats.series import TRUNCATED_MESSAGE, FileContents, Series
from octlearn.scans.names import parse_eye, sanitize_patient_id
from octlearn.scans.table import OPTIC_DISC

SCANNER = "Heidelberg Spectralis"
CIRCLE_SCAN_PATTERN = 2

# eyepy's record layout, without the localizer and the B-scans, which its reader loads all at once.
_HEADER = construct.Struct(*vol_format.subcons[:-2])
_HEADER_BYTES = 2048


def read_metadata(path: str) -> FileContents:
    header = _read_header(path)
    birth_date = header.dob[:10].replace("-", "")
    patient = sanitize_patient_id(header.patient_id, birth_date=birth_date) or str(header.pid or "")
    anatomy = OPTIC_DISC if header.scan_pattern == CIRCLE_SCAN_PATTERN else ""
    return [
        Series(
            header.n_bscans, patient, parse_eye(header.scan_position), header.visit_date[:10], SCANNER, anatomy=anatomy
        )
    ]


def read_frames(path: str, frame_indices: Sequence[int]) -> Iterator[np.ndarray]:
    header = _read_header(path)
    for index in frame_indices:
        offset = _get_frame_offset(header, index) + header.bscan_hdr_size
        raw = np.fromfile(path, "<f4", header.size_y * header.size_x, offset=offset)
        yield apply_display_curve(raw.reshape(header.size_y, header.size_x))


def apply_display_curve(raw: np.ndarray) -> np.ndarray:
    """Map linear intensities to uint8 on the logarithmic scale of Heidelberg's viewer. Invalid pixels are 0."""
    valid = np.where((raw >= 0) & (raw < 1.99), raw, 0)
    return (((np.log(valid + 2.44e-4) + 8.3) / 8.285).clip(0, 1) * 255).round().astype(np.uint8)


def _read_header(path: str) -> Any:
    header: Any = _HEADER.parse_file(path)
    check_shape(header.size_y, header.size_x, header.n_bscans)
    # Files written by eyepy state this size correctly only in each B-scan's own header.
    header.bscan_hdr_size = int(np.fromfile(path, "<u4", 1, offset=_get_frame_offset(header, 0) + 12)[0])
    if os.path.getsize(path) < _get_frame_offset(header, header.n_bscans):
        raise UnreadableScan(TRUNCATED_MESSAGE)
    return header


def _get_frame_offset(header: Any, index: int) -> int:
    frame_bytes = header.bscan_hdr_size + 4 * header.size_x * header.size_y
    return int(_HEADER_BYTES + header.size_x_slo * header.size_y_slo + index * frame_bytes)
