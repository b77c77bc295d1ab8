"""The `octlearn` command: thin calls of the Python API."""

import io
import sys

from octlearn.cli.commands import app
from octlearn.errors import OctlearnError
from octlearn.utils.text import remove_control_characters


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A Windows pipe can't encode every class name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="octlearn")
    except OctlearnError as error:
        _exit_with_error(str(error))
    except OSError as error:
        _exit_with_error(
            f"{error.filename or 'A file'}: {error.strerror or error}. Check the path, its rights and the free space."
        )
    except MemoryError:
        _exit_with_error("Out of memory. Close other programs, or use a smaller --set batch=N.")


def _exit_with_error(message: str) -> None:
    sys.exit(f"Error: {remove_control_characters(message)}")
