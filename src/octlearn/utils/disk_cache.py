"""Byte strings on disk, by key. The cache is safe to delete."""

import hashlib
import os
import secrets
import zlib
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_dir

_NUM_SHARDS = 256


class DiskCache:
    """A cache that can't be read or written only costs time, so its failures are never raised."""

    def __init__(self, name: str, max_bytes: int) -> None:
        self._root = Path(os.environ.get("OCTLEARN_CACHE") or user_cache_dir("octlearn")) / name
        self._max_bytes = max_bytes
        self._pruned: set[str] = set()

    def get(self, key: str) -> bytes | None:
        try:
            with open(self._get_path(key), "rb") as stream:
                checksum, payload = stream.read(4), stream.read()
        except OSError:
            return None
        return payload if payload and checksum == _compute_crc(payload) else None

    def put(self, key: str, payload: bytes) -> None:
        path = self._get_path(key)
        temporary_path = f"{path}.{secrets.token_hex(4)}"
        try:
            self._evict_old_entries(os.path.dirname(path))
            with open(temporary_path, "wb") as stream:
                stream.write(_compute_crc(payload) + payload)
            os.replace(temporary_path, path)
        except OSError:
            with suppress(OSError):
                os.unlink(temporary_path)

    def _get_path(self, key: str) -> str:
        digest = hashlib.sha256(key.encode(errors="surrogateescape")).hexdigest()
        return os.path.join(self._root, digest[:2], digest[2:40])

    def _evict_old_entries(self, shard: str) -> None:
        """Once per run, delete a shard's oldest entries beyond its part of the size limit."""
        if shard in self._pruned:
            return
        self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.makedirs(shard, exist_ok=True)
        self._pruned.add(shard)
        total_bytes = 0
        for entry in sorted(os.scandir(shard), key=lambda entry: -entry.stat().st_mtime):
            total_bytes += entry.stat().st_size
            if total_bytes > self._max_bytes // _NUM_SHARDS:
                os.unlink(entry)


def _compute_crc(payload: bytes) -> bytes:
    return zlib.crc32(payload).to_bytes(4, "little")
