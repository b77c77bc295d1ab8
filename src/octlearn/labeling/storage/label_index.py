"""The annotation of each scan in a table, from the rows of a `SheetStore`."""

import os
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from octlearn.errors import OctlearnError
from octlearn.labeling.storage.sheet_file import Cells, RowKey, get_row_key
from octlearn.labeling.storage.sheet_store import SheetStore
from octlearn.scans.classes import MAX_CLASSES
from octlearn.scans.findings import canonicalize_findings, join_findings, list_findings, split_findings
from octlearn.scans.names import (
    EXCLUDED_STATUSES,
    is_unlabeled_name,
    normalize_class_name,
    parse_status,
)
from octlearn.scans.sheets.export import convert_to_sheet
from octlearn.scans.sheets.join import match_paths
from octlearn.scans.sheets.parser import SheetRow
from octlearn.scans.sheets.paths import PathResolver
from octlearn.scans.table import REVIEWED, Scans, create_row

_MAX_NAME_LENGTH = 100
_resolve_directory = lru_cache(4096)(os.path.realpath)


class Annotation(NamedTuple):
    label: str = ""
    status: str = ""
    label_of: str = ""


class LabelIndex:
    """Matches a sheet's rows to `scans`.

    Attributes:
        annotations: By row of the scan table, oldest first.
    """

    def __init__(self, scans: Scans, store: SheetStore) -> None:
        self._scans, self.store = scans, store
        self.annotations: dict[int, Annotation] = {}
        self._keys: dict[int, RowKey] = {}
        self._match_error = ""
        self._spellings: dict[str, str] = {}
        if store.rows:
            store.follow_moved_files(self._iter_relative_paths())
        self._match_rows()

    @property
    def classes(self) -> list[str]:
        return self.store.classes

    @property
    def problem(self) -> str:
        return self.store.problem or self._match_error

    def add_classes(self, names: Iterable[str]) -> None:
        known = set(map(normalize_class_name, self.classes))
        new_names: dict[str, str] = {}
        for name in map(_validate_class_name, names):
            if normalize_class_name(name) not in known:
                new_names.setdefault(normalize_class_name(name), name)
        if len(known) + len(new_names) > MAX_CLASSES:
            raise OctlearnError(f"That is past the limit of {MAX_CLASSES} classes. Check the labels.")
        self.store.add_classes(list(new_names.values()))

    def rename_class(self, old_name: str, new_name: str) -> None:
        """Rename a class or, if `new_name` is empty, remove one that no row has. Two classes are never merged."""
        if old_name not in self.classes:
            raise OctlearnError(f"There is no class {old_name!r}. Reload the page.")
        new_name = new_name.strip() and _validate_class_name(new_name)
        others = {normalize_class_name(name) for name in self.classes if name != old_name}
        used = list_findings(row["label"] for row in self.store.rows.values())
        is_used = normalize_class_name(old_name) in map(normalize_class_name, used)
        if normalize_class_name(new_name) in others or is_used and not new_name:
            cause = f"There is already a class {new_name}." if new_name else f"{old_name} has labels."
            raise OctlearnError(f"{cause} Relabel the scans of {old_name} from the gallery, and then remove it.")
        self.store.rename_class(old_name, new_name)
        self.store.sync()
        self._rematch_rows()

    def get_labels(self) -> dict[int, str]:
        """Return the label of each row that may be trained on."""
        items = self.annotations.items()
        return {row: item.label for row, item in items if item.label and item.status not in EXCLUDED_STATUSES}

    def get_strategy(self, row: int) -> str:
        """Return the row's cell in the `drawn` column."""
        return self.store.rows.get(self._keys.get(row, ("", "", "")), {}).get("drawn", "")

    def get_annotated_mask(self) -> np.ndarray:
        mask = np.zeros(len(self._scans), bool)
        mask[list(self.annotations)] = True
        return mask

    def annotate_rows(self, rows: list[int], annotation: Annotation, sampling_strategy: str) -> None:
        """Store an annotation, and return once it is on disk.

        A scan that had one keeps its sampling strategy, unless it is now `REVIEWED`.
        """
        sheet = convert_to_sheet(self._scans.table.iloc[rows], self.store.path.parent).astype("string").fillna("")
        sheet_rows = []
        for row, cells in zip(rows, sheet.drop(columns="scanner", errors="ignore").to_dict("records"), strict=True):
            previous = self.store.rows[self._keys[row]] if row in self._keys else cells
            strategy = previous.get("drawn", "") if row in self.annotations and row in self._keys else sampling_strategy
            strategy = REVIEWED if sampling_strategy == REVIEWED else strategy
            sheet_rows.append(previous | annotation._asdict() | {"drawn": strategy})
        self.store.record_annotations(sheet_rows)
        for row, cells in zip(rows, sheet_rows, strict=True):
            self._keys[row] = get_row_key(cells)
            self.annotations.pop(row, None)
            self._set_annotation(row, cells)
        self.sync()

    def undo(self) -> tuple[int, str] | None:
        """Revert the last annotation, and return its row and sampling strategy."""
        reverted = self.store.undo()
        self.store.sync()
        self._rematch_rows()
        rows = {key: row for row, key in self._keys.items()}
        return next(((rows[get_row_key(c)], c.get("drawn", "")) for c in reverted if get_row_key(c) in rows), None)

    def sync(self) -> None:
        if self.store.sync():
            self._rematch_rows()

    def raise_if_unsaved(self) -> None:
        self.sync()
        if self.store.problem:
            raise OctlearnError(f"{self.store.problem} Run this command again to do so.")

    def _iter_relative_paths(self) -> Iterable[str]:
        # A generator, so that nothing is computed unless a file is missing.
        yield from convert_to_sheet(self._scans.table, self.store.path.parent).path

    def _rematch_rows(self) -> None:
        """An invalid edit of the sheet is shown on the page, and the labeling goes on."""
        previous = self.annotations, self._keys
        try:
            self._match_rows()
            self._match_error = ""
        except OctlearnError as error:
            self.annotations, self._keys = previous
            self._match_error = str(error)

    def _match_rows(self) -> None:
        self.annotations, self._keys = {}, {}
        if not self.store.rows:
            return
        numbered = sorted(enumerate(self.store.rows.values(), 2), key=lambda item: int(item[1]["entry"]))
        self._spellings = canonicalize_findings([cells["label"] for _, cells in numbered])
        names = (name for _, cells in numbered for name in split_findings(self._spellings[cells["label"]]))
        self.add_classes(name for name in dict.fromkeys(names) if not parse_status(name))
        resolver, table = PathResolver(str(self.store.path.parent)), self._scans.table
        sheet_rows = [
            SheetRow(
                number,
                path=_resolve_parent(resolver.resolve_path(cells["path"])),
                slice=cells.get("slice", ""),
                volume=cells.get("volume", ""),
                cells=cells,
            )
            for number, cells in numbered
        ]
        scans = [
            create_row(path=_resolve_parent(path), slice=slice_number, volume=volume)
            for path, slice_number, volume in zip(table.path, table.slice, table.volume, strict=True)
        ]
        # As in any sheet, a row for one slice overrides a row for its whole volume.
        matches = sorted(match_paths(scans, sheet_rows, str(self.store.path)), key=lambda match: -len(match[1]))
        for sheet_row, rows in matches:
            for row in rows:
                self._set_annotation(row, {**sheet_row.cells, **({"label_of": "volume"} if len(rows) > 1 else {})})
                if len(rows) == 1:
                    self._keys[row] = get_row_key(sheet_row.cells)

    def _set_annotation(self, row: int, cells: Cells) -> None:
        keys = set(map(normalize_class_name, split_findings(self._spellings.get(cells["label"], cells["label"]))))
        label = join_findings(name for name in self.classes if normalize_class_name(name) in keys)
        status = parse_status(cells.get("status", "")) or parse_status(cells["label"])
        if label or status:
            self.annotations[row] = Annotation(label, status, cells.get("label_of", ""))


def _validate_class_name(name: str) -> str:
    name = " ".join(name.split())
    if parse_status(name):
        raise OctlearnError(f"{name!r} is a status, not a class. Press S to skip a scan, or X to mark it ungradable.")
    if is_unlabeled_name(name) or len(name) > _MAX_NAME_LENGTH or not name.isprintable() or ";" in name:
        raise OctlearnError(f"{name[:_MAX_NAME_LENGTH]!r} can't name a class. Use a short word, such as DME.")
    return name


def _resolve_parent(path: str) -> str:
    """Return the same path for a file whichever links lead to its directory."""
    directory, name = os.path.split(path)
    return os.path.join(_resolve_directory(directory), name)
