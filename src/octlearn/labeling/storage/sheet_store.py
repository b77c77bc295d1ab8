"""The label sheet, kept consistent with its journal and with whatever a spreadsheet saves over it."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd

from octlearn.errors import OctlearnError
from octlearn.labeling.storage.journal import Event, Journal, replay_classes
from octlearn.labeling.storage.sheet_file import COLUMNS, Cells, RowKey, compute_file_signature, get_row_key, read_rows
from octlearn.scans.findings import join_findings, split_findings
from octlearn.scans.names import normalize_class_name
from octlearn.scans.sheets.io import write_sheet
from octlearn.scans.sheets.paths import PathResolver
from octlearn.scans.table import REVIEWED
from octlearn.utils.atomic import check_writable

_ANNOTATION_COLUMNS = ("label", "status")


class SheetStore:
    """The current rows of a sheet.

    Each row's `entry` is the number of the event that wrote it. That distinguishes a stale copy of a row from an edit.

    Attributes:
        classes: The class names, in the order of their keys on the page.
        problem: Why the sheet is behind the journal, or "".
    """

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in (".csv", ".tsv") or path.is_dir():
            raise OctlearnError(f"--out {path}: labels are written as CSV. Give a file name that ends in .csv.")
        check_writable(path)
        self.path, self._journal = path, Journal(path.resolve())
        self.rows: dict[RowKey, Cells] = {}
        self.classes = replay_classes(self._journal.events)
        self.problem = ""
        self._resolver = PathResolver(str(path.parent))
        # For each row and entry: the annotation that an open copy with that entry had when it was last seen.
        self._baselines: dict[RowKey, dict[str, tuple[str, ...]]] = defaultdict(dict)
        self._undo_stack: list[list[Cells]] = []
        self._signatures: dict[str, str] = {}
        self._user_columns: dict[str, None] = {}
        self._file_state: tuple[int, ...] | None = None
        self._is_written = False
        try:
            for number, event in enumerate(self._journal.events, 1):
                self._apply_event(event, number)
            self._merge_sheet()
        except BaseException:
            self.close()
            raise

    def record_annotations(self, rows: Iterable[Cells]) -> None:
        rows = list(rows)
        paths = {row["path"] for row in rows} - self._signatures.keys()
        signatures = {path: compute_file_signature(self._resolver.join_path(path)) for path in paths}
        self._record_event({"rows": rows, "signatures": signatures, "undoable": True})

    def undo(self) -> list[Cells]:
        """Revert the last annotation that has not been reverted, and return its rows."""
        previous = self._undo_stack[-1] if self._undo_stack else []
        reverted = [self.rows[key] for key in map(get_row_key, previous) if key in self.rows]
        if previous:
            self._record_event({"rows": previous, "undo": True})
        return reverted

    def add_classes(self, names: list[str]) -> None:
        if names:
            self._record_event({"classes": names})

    def rename_class(self, old_name: str, new_name: str) -> None:
        """Rename a class in all rows. An empty `new_name` removes it."""
        key, renamed = normalize_class_name(old_name), []
        for row in self.rows.values():
            names = {normalize_class_name(name): name for name in split_findings(row["label"])}
            if key in names:
                renamed.append(row | {"label": join_findings((names | {key: new_name}).values()), "entry": ""})
        self._record_event({"renamed_class": [old_name, new_name], "rows": renamed})

    def follow_moved_files(self, relative_paths: Iterable[str]) -> None:
        """Point each row whose file is missing to the one of `relative_paths` with the same name and content."""
        moves = self._find_moves(relative_paths)
        moved = {key: _move_row(row, moves[row["path"]]) for key, row in self.rows.items() if row["path"] in moves}
        # A row that was already corrected by hand is newer than the one with the old path.
        rows = [row for key, row in moved.items() if self._get_entry(get_row_key(row)) < self._get_entry(key)]
        if rows:
            self._record_event({"rows": rows, "signatures": {new: self._signatures[old] for old, new in moves.items()}})
        for key in moved:
            del self.rows[key]

    def sync(self) -> bool:
        """Merge what was saved over the sheet, and write it if it is behind. Returns whether it had changed."""
        has_changed = False
        try:
            has_changed = self._merge_sheet()
            if not self._is_written and (self.rows or self.path.exists()):
                rows = [row for row in self.rows.values() if self._has_content(row)]
                table = pd.DataFrame(rows, columns=[*COLUMNS, *self._user_columns], dtype=object)
                write_sheet(table, self.path.resolve())
                self._file_state, self._is_written = self._get_file_state(), True
            self.problem = ""
        except OctlearnError as error:
            self.problem = f"{error} Your labels are safe in {self._journal.path.name}, and will be put in the sheet."
        return has_changed

    def close(self) -> None:
        self._journal.close()

    def _find_moves(self, relative_paths: Iterable[str]) -> dict[str, str]:
        missing = {
            row["path"] for row in self.rows.values() if self._signatures.get(row["path"]) and self._is_missing(row)
        }
        names, candidates = set(map(os.path.basename, missing)), defaultdict(list)
        for path in {path for path in relative_paths if os.path.basename(path) in names} if missing else ():
            candidates[os.path.basename(path), compute_file_signature(self._resolver.join_path(path))].append(path)
        matches = {path: candidates[os.path.basename(path), self._signatures[path]] for path in missing}
        return {path: found[0] for path, found in matches.items() if len(found) == 1}

    def _get_entry(self, key: RowKey) -> int:
        return int(self.rows[key]["entry"]) if key in self.rows else 0

    def _is_missing(self, row: Cells) -> bool:
        return not os.path.exists(self._resolver.join_path(row["path"]))

    def _has_content(self, row: Cells) -> bool:
        return not row.get("drawn") or any(row.get(name) for name in (*_ANNOTATION_COLUMNS, *self._user_columns))

    def _record_event(self, event: Event) -> None:
        self._journal.append_event(event)
        self._apply_event(event, len(self._journal.events))
        if event.keys() & {"classes", "renamed_class"}:
            self.classes = replay_classes(self._journal.events)

    def _apply_event(self, event: Event, number: int) -> None:
        self._signatures |= event.get("signatures", {})
        rows = {get_row_key(row): row for row in event.get("rows", [])}
        if event.get("undoable"):
            blank = dict.fromkeys((*_ANNOTATION_COLUMNS, "label_of"), "")
            previous = {key: blank | {"drawn": ""} | self.rows[key] for key in rows.keys() & self.rows.keys()}
            self._undo_stack.append([previous.get(key, row | blank) for key, row in rows.items()])
        elif event.get("undo"):
            self._undo_stack.pop()
        elif rows or "renamed_class" in event:
            # Undoing past an edit would lose it.
            self._undo_stack.clear()
            for key, row in rows.items():
                if row.get("entry"):
                    self._baselines[key][row["entry"]] = _get_annotation(row)
        for key, row in rows.items():
            standard_cells = {name: cell for name, cell in row.items() if name in COLUMNS}
            self.rows[key] = row | self.rows.get(key, {}) | standard_cells | {"entry": str(number)}
            self._baselines[key][str(number)] = _get_annotation(row)
            self._user_columns |= dict.fromkeys(name for name in row if name not in COLUMNS)
            self._is_written = False

    def _merge_sheet(self) -> bool:
        file_state = self._get_file_state()
        if file_state == self._file_state:
            return False
        header, saved_rows = read_rows(self.path) if file_state else ([], {})
        self._user_columns |= dict.fromkeys(name for name in header if name not in COLUMNS)
        edits = []
        for key, row in saved_rows.items():
            current, baseline = self.rows.get(key), self._baselines[key].get(row.get("entry", ""))
            if current and _get_annotation(row) == (baseline or _get_annotation(current)):
                # Unchanged, or saved from a copy that predates a later annotation. The other cells are the user's.
                self.rows[key] = row | {
                    name: current.get(name, "") for name in (*_ANNOTATION_COLUMNS, "label_of", "entry")
                }
                # A stale copy must not make a label that was given with the prediction in view look independent.
                if current.get("drawn") == REVIEWED:
                    self.rows[key]["drawn"] = REVIEWED
            else:
                self.rows[key] = row
                edits.append(row)
        if edits:
            self._record_event({"rows": edits})
        if saved_rows:
            # A deleted row is restored, unless its file is gone: then the user has corrected or removed its path.
            self.rows = {key: row for key, row in self.rows.items() if key in saved_rows or not self._is_missing(row)}
        self._file_state, self._is_written = file_state, False
        return True

    def _get_file_state(self) -> tuple[int, ...]:
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return ()
        return status.st_mtime_ns, status.st_size, status.st_ino


def _get_annotation(row: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(row.get(name, "") for name in _ANNOTATION_COLUMNS)


def _move_row(row: Cells, new_path: str) -> Cells:
    old_directory, volume = os.path.dirname(row["path"]), row.get("volume", "")
    if volume == row["path"] or volume.startswith((f"{row['path']}#", f"{old_directory}/")):
        volume = posixpath.join(os.path.dirname(new_path), volume.removeprefix(old_directory).lstrip("/"))
    return row | {"path": new_path, "volume": volume, "entry": ""}
