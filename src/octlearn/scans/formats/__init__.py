"""One module per file format, each with `read_metadata(path)` and `read_frames(path, frame_indices)`.

`read_metadata` reads headers only. `read_frames` yields the pixels of the given frames, in ascending order.
"""

import hashlib
import importlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from types import ModuleType

import numpy as np

from octlearn.errors import OctlearnError, UnreadableScan
from octlearn.scans.formats.grayscale import validate_pixels
from octlearn.scans.formats.limits import check_size
from octlearn.scans.formats.series import FileContents

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".jp2", ".pgm"}
FORMATS = {
    **dict.fromkeys(IMAGE_SUFFIXES, "image"),
    **dict.fromkeys((".tif", ".tiff"), "tiff"),
    **dict.fromkeys((".dcm", ".dicom"), "dicom"),
    **dict.fromkeys((".npy", ".npz"), "arrays"),
    **dict.fromkeys((".fda", ".fds"), "topcon"),
    ".vol": "heidelberg_vol",
    **dict.fromkeys((".e2e", ".sdb"), "heidelberg_e2e"),
    **dict.fromkeys((".nii", ".nii.gz"), "nifti"),
    **dict.fromkeys((".mhd", ".mha"), "metaimage"),
    ".mat": "matlab",
    ".avi": "avi",
    ".img": "cirrus",
    ".oct": "bioptigen_optovue",
}
# Known formats that are not read, each with the way to export its scans.
EXPORT_REMEDIES = {
    **dict.fromkeys((".zip", ".7z", ".rar", ".tar"), "an archive is not opened; unpack it"),
    **dict.fromkeys((".mp4", ".mov", ".wmv"), "this video format is not read; export the scans as AVI or images"),
    **dict.fromkeys((".h5", ".hdf5", ".nrrd"), "this format is not read; save each volume as NIfTI or .npy"),
    **dict.fromkeys((".heic", ".gif"), "this image format is not read; save it as PNG"),
    ".opt": "Optopol's own format is not read; export the scans as DICOM or images",
    ".exd": "this vendor format is not read; export the scans as DICOM or images",
}


def get_suffix(path: str) -> str:
    return ".nii.gz" if path[-7:].lower() == ".nii.gz" else os.path.splitext(path)[1].lower()


def remove_suffix(path: str) -> str:
    return path[: len(path) - len(get_suffix(path))]


def detect_format(path: str) -> str | None:
    """Return the name of the format's module, or None for a file that contains no scans."""
    if name := FORMATS.get(get_suffix(path)):
        return name
    # DICOM files often have no suffix, or the tail of a UID for one.
    with _translate_errors("scan"), open(path, "rb") as stream:
        return "dicom" if stream.read(132)[128:] == b"DICM" else None


def read_metadata(path: str, name: str) -> FileContents:
    """Return the series in a file of the format `name`, without decoding any pixel."""
    with _translate_errors(name):
        size = os.path.getsize(path)
        check_size(size)
        if not size:
            raise UnreadableScan("the file is empty; copy or export it again")
        contents: FileContents = _import_reader(name).read_metadata(path)
    return contents


def read_frames(path: str, frame_indices: Sequence[int]) -> Iterator[np.ndarray]:
    """Yield the given frames of a file in their own dtype, shape (height, width) or (height, width, 3)."""
    name = detect_format(path) or "image"
    with _translate_errors(name):
        yield from map(validate_pixels, _import_reader(name).read_frames(path, frame_indices))


def hash_content(path: str) -> str:
    """Return a hash of everything that determines a file's frames."""
    suffix, paths = get_suffix(path), [path]
    with _translate_errors(FORMATS.get(suffix, "scan")):
        if suffix == ".mhd":
            paths.append(_import_reader("metaimage").get_data_path(path))
        elif suffix == ".oct":
            paths += filter(os.path.isfile, [os.path.splitext(path)[0] + ".txt"])
        # A Cirrus cube's shape is in its name.
        return "".join(map(_hash_file, paths)) + (os.path.basename(path) if suffix == ".img" else "")


def _hash_file(path: str) -> str:
    check_size(os.path.getsize(path))
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@cache
def _import_reader(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}")


@contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    try:
        yield
    except OctlearnError:
        raise
    except ModuleNotFoundError as error:
        package = str(error.name).split(".")[0].replace("_", "-")
        raise UnreadableScan(f"this format needs an extra package: run `pip install {package}`") from None
    except FileNotFoundError:
        raise UnreadableScan("no such file; restore it or correct the path") from None
    except PermissionError:
        raise UnreadableScan("no permission to read it; change its access rights") from None
    except Exception as error:
        # Decoders raise anything on damaged files, and their messages can quote a header's names.
        kind = name.replace("_", " ")
        raise UnreadableScan(
            f"the file is truncated, damaged or not a valid {kind} file ({type(error).__name__}); "
            "copy or export it again"
        ) from None
