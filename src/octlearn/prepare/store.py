"""Preprocessed images for random access, spilled to disk when they exceed a memory limit."""

import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from octlearn.errors import OctlearnError, UnreadableScan
from octlearn.prepare.preprocessing import PreprocessedScan, PreprocessingConfig
from octlearn.prepare.stream import iter_preprocessed_scans
from octlearn.scans.table import Scans, format_unreadable
from octlearn.utils.atomic import create_write_error

_MAX_MEMORY_BYTES = 256 * 2**20
_METADATA_COLUMNS = [
    "panel",
    "region",
    "height",
    "width",
    "digest",
    "fingerprint",
    "contrast",
    "white_fraction",
    "edge_level",
]


class ReadResult(NamedTuple):
    """The rows of the readable scans, and the cause and remedy for each unreadable path."""

    table: pd.DataFrame
    unreadable: dict[str, str]

    def require_all(self) -> pd.DataFrame:
        """Return the table, or raise if any file was unreadable."""
        if self.unreadable:
            raise OctlearnError(format_unreadable(self.unreadable))
        return self.table


class ImageStore:
    """Holds images by index. Its tables have that index as `image`, and the other fields of `PreprocessedScan`."""

    def __init__(self, preprocessing: PreprocessingConfig) -> None:
        self.preprocessing = preprocessing
        self._image_bytes = preprocessing.height * preprocessing.width
        self._file = tempfile.SpooledTemporaryFile(_MAX_MEMORY_BYTES)  # noqa: SIM115
        self._count = 0
        weakref.finalize(self, self._file.close)

    def add_scans(self, scans: Scans) -> ReadResult:
        """Read, preprocess and store the scans. The result includes the files that could not be listed."""
        metadata, unreadable = {}, dict(scans.report.unreadable)
        for index, scan in iter_preprocessed_scans(scans, self.preprocessing):
            if isinstance(scan, UnreadableScan):
                unreadable[scans.table.path.iloc[index]] = str(scan)
                continue
            try:
                self._file.seek(self._count * self._image_bytes)
                self._file.write(scan.image.tobytes())
            except OSError as error:
                raise create_write_error(tempfile.gettempdir(), error) from error
            metadata[index] = vars(scan) | {"image": self._count, "digest": scan.digest.hex()}
            self._count += 1
        columns = pd.DataFrame(list(metadata.values()), columns=["image", *_METADATA_COLUMNS])
        return ReadResult(scans.select_rows(list(metadata)).table.join(columns), unreadable)

    def get_images(self, indices: Iterable[int]) -> np.ndarray:
        """Return uint8 images of shape (num_scans, height, width)."""
        content = bytearray()
        for index in indices:
            self._file.seek(int(index) * self._image_bytes)
            content += self._file.read(self._image_bytes)
        return np.frombuffer(content, np.uint8).reshape(-1, self.preprocessing.height, self.preprocessing.width)

    def iter_scans(self, table: pd.DataFrame) -> Iterator[PreprocessedScan]:
        """Yield the scan of each row of a table from `add_scans`."""
        for row in table[["image", *_METADATA_COLUMNS]].to_dict("records"):
            image, digest = self.get_images([row["image"]])[0], bytes.fromhex(row["digest"])
            yield PreprocessedScan(**row | {"image": image, "digest": digest})
