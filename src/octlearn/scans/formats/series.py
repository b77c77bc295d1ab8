"""What a format's reader reports about a file before any pixel is decoded."""

from collections.abc import Sequence
from dataclasses import dataclass

TRUNCATED_MESSAGE = "the file is truncated; copy or export it again"


@dataclass(frozen=True)
class Series:
    """`count` B-scans that were acquired together. A file's frames are numbered from 0 through all its series."""

    count: int
    patient: str = ""
    eye: str = ""
    visit: str = ""
    scanner: str = ""
    # For a volume in several files: the id that the files share, and the position of this file's first slice.
    shared_id: str = ""
    position: float = 0
    # False for a data set in one file, whose scans are unrelated.
    is_volume: bool = True
    split: str = ""
    labels: Sequence[str] = ()
    anatomy: str = ""


@dataclass(frozen=True)
class Skipped:
    """A part of a file that is not read. It is listed if it has a `name`, and otherwise only counted."""

    reason: str
    name: str = ""


FileContents = list[Series | Skipped]
