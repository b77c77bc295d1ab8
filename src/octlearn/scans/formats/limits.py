"""The size limits past which a file is refused before it is decoded."""

from octlearn.errors import UnreadableScan

MAX_PIXELS = 50_000_000
MIN_SIDE = 8
MAX_SLICES = 5_000
MAX_DATASET_SCANS = 1_000_000
MAX_FILE_BYTES = 8 * 2**30
MAX_IMAGE_BYTES = 512 * 2**20
MAX_TEXT_BYTES = 256 * 2**20
MAX_SHEET_ROWS = 2_000_000


def check_shape(height: int, width: int, slices: int = 1, max_slices: int = MAX_SLICES) -> None:
    if height * width > MAX_PIXELS:
        raise UnreadableScan(f"{width:,} x {height:,} pixels is past the limit of {MAX_PIXELS:,} a scan; shrink it")
    if slices > max_slices:
        raise UnreadableScan(f"it has more slices than the limit of {max_slices:,}; split the file")
    if min(height, width) < MIN_SIDE or slices < 1:
        raise UnreadableScan(f"{slices} x {width} x {height} pixels is too small for a scan")


def check_size(size: int, max_bytes: int = MAX_FILE_BYTES) -> None:
    if size > max_bytes:
        raise UnreadableScan(f"{size / 2**20:,.0f} MB is past the limit of {max_bytes // 2**20:,} MB; split the file")
