"""Conversion of files into rows: one per B-scan, with the metadata of its header."""

import itertools
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator

from octlearn.errors import UnreadableScan
from octlearn.scans import formats
from octlearn.scans.formats.series import FileContents, Series, Skipped
from octlearn.scans.names import get_natural_sort_key
from octlearn.scans.table import LoadReport, ScanRow, create_row

SHEET_SUFFIXES = {".csv", ".tsv", ".xlsx", ".xlsm", ".xls", ".ods"}
# Marks a directory of `explain`'s images or of a report's tables, which must not be listed as scans.
MAPS_MARKER = ".octlearn-maps"
_SYSTEM_FILES = {"__macosx", "thumbs.db", "desktop.ini", "dicomdir", "$recycle.bin", "@eadir"}


def walk_directory(directory: str, report: LoadReport, ancestors: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield the files below `directory` in natural order, except hidden and system files."""
    real_path = os.path.realpath(directory)
    if real_path in ancestors:
        return
    try:
        with os.scandir(directory) as iterator:
            entries = sorted(iterator, key=lambda entry: (get_natural_sort_key(entry.name), entry.name))
    except OSError as error:
        report.unreadable[directory] = f"the directory can't be opened ({error.strerror}); check its access rights"
        return
    if any(entry.name == MAPS_MARKER for entry in entries):
        report.skipped_counts["directory of octlearn's output"] += 1
        return
    for entry in entries:
        if entry.name.startswith((".", "~$")) or entry.name.lower() in _SYSTEM_FILES:
            continue
        if entry.is_dir():
            yield from walk_directory(entry.path, report, (*ancestors, real_path))
        elif entry.is_file():
            yield entry.path
        else:
            report.skipped_counts["broken link or special file"] += 1


def list_scans(files: Iterable[str], report: LoadReport) -> list[ScanRow]:
    """Return a row for each B-scan in `files`, and add the other files to `report`."""
    files = list(files)
    exported_images = _read_export_indexes(files, report)
    rows: list[ScanRow] = []
    shared_slices: dict[str, list[tuple[float, ScanRow]]] = defaultdict(list)
    for path in files:
        suffix = formats.get_suffix(path)
        if suffix in formats.IMAGE_SUFFIXES and path not in exported_images:
            # Most files are single images, which are listed without being opened.
            rows.append(create_row(path=path))
            continue
        frame = number = 0
        contents = [exported_images[path]] if path in exported_images else _read_contents(path, suffix, report)
        has_several_series = sum(isinstance(item, Series) for item in contents) > 1
        for item in contents:
            if isinstance(item, Skipped):
                if item.name:
                    report.notes.append(f"skipped {item.name} in {path}: {item.reason}")
                report.skipped_counts["vendor record" if item.name else item.reason] += 1
                continue
            number += 1
            volume = f"{path}#{number}" if has_several_series else path if item.count > 1 else ""
            rows.extend(_iter_series_rows(path, item, frame, volume))
            frame += item.count
            if item.shared_id:
                shared_slices[item.shared_id].extend(
                    zip(itertools.count(item.position), rows[-item.count :], strict=False)
                )
    for slices in shared_slices.values():
        if len(slices) > 1:
            assign_volume([row for _, row in sorted(slices, key=lambda pair: pair[0])])
    return rows


def assign_volume(rows: list[ScanRow]) -> None:
    """Make one volume of slices that are in several files. It is named after the first."""
    for number, row in enumerate(rows, 1):
        row["volume"], row["slice"] = rows[0]["path"], number


def _read_contents(path: str, suffix: str, report: LoadReport) -> FileContents:
    if suffix in SHEET_SUFFIXES or suffix == ".xml":
        return []
    try:
        if suffix in formats.EXPORT_REMEDIES:
            report.notes.append(f"skipped {path}: {formats.EXPORT_REMEDIES[suffix]}")
            return [Skipped("other file")]
        name = formats.detect_format(path)
        return formats.read_metadata(path, name) if name else [Skipped("report" if suffix == ".pdf" else "other file")]
    except UnreadableScan as error:
        report.unreadable[path] = str(error)
        return []


def _iter_series_rows(path: str, series: Series, first_frame: int, volume: str) -> Iterator[ScanRow]:
    metadata = {name: getattr(series, name) for name in ("patient", "eye", "visit", "scanner", "split", "anatomy")}
    for index in range(series.count):
        # The scans of a data set are numbered through the file, so that a sheet can refer to each.
        number = (index if series.is_volume else first_frame + index) + 1
        yield create_row(
            path=path,
            frame=first_frame + index,
            slice=number if volume else 0,
            volume=volume if series.is_volume else "",
            label=series.labels[index] if series.labels else "",
            **metadata,
        )


def _read_export_indexes(files: list[str], report: LoadReport) -> dict[str, Series | Skipped]:
    """Return what the Heidelberg XML indexes among `files` state about the images next to them."""
    exported_images = {}
    for index in (path for path in files if path[-4:].lower() == ".xml"):
        from octlearn.scans.formats.heidelberg_xml import read_export_index

        try:
            contents_by_name = read_export_index(index)
        except (UnreadableScan, OSError) as error:
            report.unreadable[index] = str(error)
            continue
        for name, content in contents_by_name.items():
            path = os.path.join(os.path.dirname(index), name)
            exported_images[path] = content
            if isinstance(content, Series) and not os.path.isfile(path):
                report.unreadable[path] = f"{os.path.basename(index)} lists it, but it is missing; export again"
    return exported_images
