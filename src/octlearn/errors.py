"""Errors that the user can fix. Each message gives the file, the cause and the remedy."""

from typing import Any


class OctlearnError(Exception):
    """Bad input or an unusable environment. The command prints it with no traceback."""


class MissingInput(OctlearnError):
    """A method needs scans or weights that it was not given."""


class PartlyRead(OctlearnError):
    """Some scans could not be read. `results` is the table of all the others."""

    def __init__(self, message: str, results: Any = None) -> None:
        super().__init__(message)
        self.results = results


class UnreadableScan(OctlearnError):
    """A file that should hold scans can't be read. The message is the cause, without the file."""


class NotAScan(OctlearnError):
    """A valid file that contains something else. The message says what, as in "fundus photo"."""


class Diverged(OctlearnError):
    """The loss or the model's output is not finite."""
