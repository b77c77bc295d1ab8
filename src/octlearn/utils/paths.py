"""Path manipulation."""

import os
from collections.abc import Iterable
from pathlib import Path

StrPath = str | os.PathLike[str]


def to_absolute_path(path: StrPath) -> Path:
    """Expand `~` and make `path` absolute, without resolving symbolic links."""
    return Path(os.path.abspath(os.path.expanduser(path)))


def get_sidecar_path(path: Path, suffix: str) -> Path:
    """Return the sibling of `path` whose name is that of `path` followed by `suffix`."""
    return path.with_name(path.name + suffix)


def get_common_directory(files: Iterable[str]) -> str:
    """Return the deepest directory that contains all `files`, or "" if there is none, as across drives."""
    return os.path.commonprefix([os.path.dirname(file) + os.sep for file in files]).rpartition(os.sep)[0]
