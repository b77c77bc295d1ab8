"""An append-only log of every change to a label sheet, which neither a kill nor a spreadsheet can undo."""

import json
import os
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from octlearn.errors import OctlearnError
from octlearn.utils.atomic import create_write_error
from octlearn.utils.paths import get_sidecar_path

FORMAT = 1
JOURNAL_SUFFIX = ".journal"
# Its keys: `classes` (added), `renamed_class` (old and new name, "" to remove it), `rows`, `signatures` (of the rows'
# files), `undoable` and `undo`. Rows with neither of the last two were edited outside the page.
Event = dict[str, Any]


class Journal:
    """One line of JSON per event. While it is open, no other process can open it."""

    def __init__(self, sheet_path: Path) -> None:
        self.path = get_sidecar_path(sheet_path, JOURNAL_SUFFIX)
        self._lock = FileLock(sheet_path.with_name(f".{sheet_path.name}.lock"), thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise OctlearnError(
                f"{sheet_path}: another `octlearn label` is writing it. Use its page, stop it, or choose another --out."
            ) from None
        try:
            self.events = read_events(self.path)
        except BaseException:
            self.close()
            raise

    def append_event(self, event: Event) -> None:
        """Append an event, and return once it is on disk."""
        try:
            with self.path.open("ab") as stream:
                # The newline comes first, to terminate any line that a kill truncated.
                stream.write(b"\n" + json.dumps({"format": FORMAT, **event}).encode())
                stream.flush()
                os.fsync(stream.fileno())
        except OSError as error:
            raise create_write_error(self.path, error) from error
        self.events.append(event)

    def close(self) -> None:
        self._lock.release()


def read_events(path: Path) -> list[Event]:
    events = []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        try:
            event = json.loads(line)
        except ValueError:
            # A truncated line was never reported as saved.
            continue
        if not isinstance(event, dict) or event.get("format") != FORMAT:
            raise OctlearnError(f"{path}: not a journal that this release can read. Upgrade octlearn.")
        events.append(event)
    return events


def replay_classes(events: list[Event]) -> list[str]:
    """Return the classes after `events`, in the order of their keys on the page."""
    classes: list[str] = []
    for event in events:
        classes += event.get("classes", [])
        if "renamed_class" in event:
            old_name, new_name = event["renamed_class"]
            classes = list(filter(None, (new_name if name == old_name else name for name in classes)))
    return classes


def sort_like_earlier_page(classes: list[str], directories: list[Path]) -> list[str]:
    """Order `classes` as in the newest journal in `directories` that has them all, so that they keep their keys."""
    journals = [path for directory in directories for path in directory.glob(f"*.?sv{JOURNAL_SUFFIX}")]
    for path in sorted(journals, key=lambda path: -path.stat().st_mtime):
        earlier = replay_classes(read_events(path))
        if set(classes) <= set(earlier):
            return earlier
    return classes
