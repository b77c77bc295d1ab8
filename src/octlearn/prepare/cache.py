"""Preprocessed scans on disk, keyed by the file's content and the settings. The cache is safe to delete."""

import hashlib
import struct
from dataclasses import astuple
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from octlearn.prepare import fingerprint
from octlearn.prepare.panels import Panel
from octlearn.prepare.preprocessing import PreprocessedScan, PreprocessingConfig
from octlearn.prepare.retina import RetinaRegion
from octlearn.utils.disk_cache import DiskCache

MAX_BYTES = 8 * 2**30
_METADATA = struct.Struct("<5d2I16s3d")
_PANEL = struct.Struct("<5I3?")


class PreprocessingCache:
    def __init__(self, preprocessing: PreprocessingConfig) -> None:
        self._cache = DiskCache("prepared", MAX_BYTES)
        self._shape = preprocessing.height, preprocessing.width
        self._salt = f"{preprocessing} {_hash_source_code()}"

    def get_key(self, content: str, frame: int) -> str:
        return f"{self._salt} {content} {frame}"

    def get(self, key: str) -> PreprocessedScan | None:
        if not (payload := self._cache.get(key)):
            return None
        a, b, c, above, below, height, width, digest, *levels = _METADATA.unpack_from(payload)
        arrays = np.frombuffer(payload, np.uint8, offset=_METADATA.size + _PANEL.size)
        fields = _PANEL.unpack_from(payload, _METADATA.size)
        panel, region = Panel(fields[:4], *fields[4:]), RetinaRegion((a, b, c), above, below)
        image, fingerprint_bytes = arrays[fingerprint.SIZE :].reshape(self._shape), arrays[: fingerprint.SIZE].copy()
        return PreprocessedScan(image, panel, region, height, width, digest, fingerprint_bytes, *levels)

    def put(self, key: str, scan: PreprocessedScan) -> None:
        region = scan.region
        sizes = region.above, region.below, scan.height, scan.width
        levels = scan.contrast, scan.white_fraction, scan.edge_level
        box, *appearance = astuple(scan.panel)
        metadata = _METADATA.pack(*region.curve, *sizes, scan.digest, *levels) + _PANEL.pack(*box, *appearance)
        self._cache.put(key, metadata + scan.fingerprint.tobytes() + scan.image.tobytes())


@cache
def _hash_source_code() -> str:
    """Hash the code that decodes and preprocesses, so that no release reads another's entries."""
    package = Path(__file__).parents[1]
    sources = [path for name in ("prepare", "scans/formats") for path in (package / name).iterdir() if path.is_file()]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(sources))).hexdigest() + cv2.__version__
