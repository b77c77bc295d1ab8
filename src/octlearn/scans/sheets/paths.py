"""Resolution of the paths in a sheet, however they were written."""

import os
import unicodedata
from collections import defaultdict
from functools import cached_property

from octlearn.errors import OctlearnError
from octlearn.scans.discovery.listing import walk_directory
from octlearn.scans.formats import FORMATS, get_suffix, remove_suffix
from octlearn.scans.table import LoadReport
from octlearn.utils.text import format_truncated_list


class PathResolver:
    """Resolves paths relative to a sheet's `directory`."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._real_directory = os.path.realpath(directory)

    def resolve_path(self, text: str) -> str:
        """Return the absolute path: as written if that exists, else the one file below the directory that ends so."""
        path = self.join_path(text)
        if os.path.exists(path):
            return path
        matches = self._find_by_suffix(text.replace("\\", "/"))
        if len(matches) > 1:
            raise OctlearnError(f"{text} could be any of {format_truncated_list(matches, 3)}. Give its directory too.")
        return matches[0] if matches else path

    def join_path(self, text: str) -> str:
        """Return the absolute path as written, whether it exists or not."""
        text = text.replace("\\", "/")
        # `..` is relative to the real directory, not to a link to it.
        base = self._real_directory if text.startswith("..") else self._directory
        return os.path.normpath(os.path.join(base, os.path.expanduser(text)))

    def names_file(self, text: str) -> bool:
        return bool(self._find_by_suffix(text))

    def _find_by_suffix(self, text: str) -> list[str]:
        parts = _split_path(text)
        # An absolute path from another computer may have any prefix, but must agree in its last directory.
        is_absolute = text.startswith("/") or text[1:3] == ":/"
        parents = parts[-2:-1] if is_absolute else parts[:-1]
        candidates = self._files_by_name.get(parts[-1], []) if parts else []
        return [file for file in candidates if _split_path(file)[-1 - len(parents) : -1] == parents]

    @cached_property
    def _files_by_name(self) -> dict[str, list[str]]:
        files = defaultdict(list)
        for path in walk_directory(self._directory, LoadReport()):
            name = _split_path(os.path.basename(path))[-1]
            files[name].append(path)
            if get_suffix(name) in FORMATS:
                files[remove_suffix(name)].append(path)
        return files


def _split_path(path: str) -> list[str]:
    normalized = unicodedata.normalize("NFC", path).casefold().replace("\\", "/")
    return [part for part in normalized.split("/") if part not in ("", ".")]
