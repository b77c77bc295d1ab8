"""The pixels that the page shows, cached."""

import threading

import numpy as np
from cachetools import LRUCache

from octlearn.scans.formats.grayscale import convert_to_uint8
from octlearn.scans.pixels import iter_original_scans
from octlearn.scans.table import Scans

_CACHE_SIZE = 48
# Opening a volume can cost far more than decoding one slice, so this many neighbors on each side are read too.
_NUM_PREFETCHED = 4


class ImageCache:
    """Reads scans by row.

    Attributes:
        failed_rows: The rows that were unreadable, or not B-scans.
    """

    def __init__(self, scans: Scans) -> None:
        self._scans, self._lock = scans, threading.Lock()
        self._cache: LRUCache[int, np.ndarray] = LRUCache(_CACHE_SIZE)
        self.failed_rows: frozenset[int] = frozenset()

    def get_pixels(self, row: int) -> np.ndarray | None:
        with self._lock:
            if row not in self._cache and row not in self.failed_rows:
                table = self._scans.table
                neighbors = table.iloc[max(0, row - _NUM_PREFETCHED) : row + _NUM_PREFETCHED + 1]
                rows = neighbors[neighbors.path == table.path[row]].sort_values("frame").index
                for index, pixels in iter_original_scans(self._scans.select_rows(rows)):
                    if isinstance(pixels, np.ndarray):
                        self._cache[rows[index]] = convert_to_uint8(pixels)
            if row not in self._cache:
                self.failed_rows |= {row}
            return self._cache.get(row)
