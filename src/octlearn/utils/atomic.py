"""Atomic writes, which either complete or leave nothing behind."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from octlearn.errors import OctlearnError


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary sibling of `path`. The file or directory written there then replaces `path`."""
    temporary_path = path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary_path
        for written_path in temporary_path.iterdir() if temporary_path.is_dir() else [temporary_path]:
            with written_path.open("r+b") as stream:
                os.fsync(stream.fileno())
        os.replace(temporary_path, path)
    except OSError as error:
        raise create_write_error(path, error) from error
    finally:
        shutil.rmtree(temporary_path, ignore_errors=True)
        with suppress(OSError):
            temporary_path.unlink()


def write_text(path: Path, text: str, encoding: str = "utf-8") -> None:
    write_bytes(path, text.encode(encoding, errors="backslashreplace"))


def write_bytes(path: Path, content: bytes) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def check_writable(path: Path) -> None:
    """Raise if no file can be created next to `path`, before time is spent on its content."""
    probe_path = path.with_name(f".{secrets.token_hex(4)}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        probe_path.touch()
        probe_path.unlink()
    except OSError as error:
        raise create_write_error(path, error) from error


def create_write_error(path: Path | str, error: OSError) -> OctlearnError:
    return OctlearnError(
        f"{path}: can't be written ({error.strerror or error}). "
        "Free some disk space, close any program that has it open, or choose another location."
    )
