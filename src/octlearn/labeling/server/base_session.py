"""What the labeling page and the review page share. Both refer to a scan only by its row in the table."""

import os
import threading
from collections import Counter
from typing import Any

from octlearn.errors import OctlearnError
from octlearn.labeling.server.images import ImageCache
from octlearn.labeling.server.training_job import TrainingJob
from octlearn.labeling.storage.label_index import LabelIndex
from octlearn.report.page import compute_scan_key
from octlearn.scans.findings import join_findings, split_findings
from octlearn.scans.names import SKIPPED, UNGRADABLE, is_healthy
from octlearn.scans.table import Scans
from octlearn.utils.text import format_truncated_list


class Conflict(OctlearnError):
    """The page shows a scan as it was before another tab or a spreadsheet changed it."""


class BaseSession:
    """One run of a page. Without a `training_job`, as for a test set, the page offers no training."""

    def __init__(self, scans: Scans, labels: LabelIndex, training_job: TrainingJob | None) -> None:
        self.scans, self.training_job, self.images = scans, training_job, ImageCache(scans)
        self._labels, self._lock = labels, threading.RLock()

    def get_state(self) -> dict[str, Any]:
        with self._lock:
            self._labels.sync()
            label_counts = self._count_findings()
            status_counts = Counter(annotation.status for annotation in self._labels.annotations.values())
            problems, job = self._list_problems(), self.training_job
            if failed := self.images.failed_rows:
                names = format_truncated_list(dict.fromkeys(map(self._get_file_name, sorted(failed))), 3)
                problems.append(f"Left out, as unreadable or not a B-scan: {names}.")
            return {
                "classes": [{"name": name, "count": label_counts[name]} for name in self._labels.classes],
                **{status: status_counts[status] for status in (SKIPPED, UNGRADABLE)},
                "problems": list(filter(None, problems)),
                "training": job and job.status | {"has_report": bool(job.find_report())},
            }

    def get_rows_by_scan_key(self) -> dict[str, int]:
        """Return the annotated rows by the key with which a report refers to their scans."""
        with self._lock:
            table = self.scans.table
            return {compute_scan_key(table.path[row], table.frame[row]): row for row in self._labels.annotations}

    def add_class(self, name: str) -> None:
        with self._lock:
            self._labels.add_classes([name])

    def rename_class(self, old_name: str, new_name: str) -> None:
        with self._lock:
            self._labels.sync()
            self._labels.rename_class(old_name, new_name)

    def start_training(self) -> None:
        with self._lock:
            self._labels.sync()
            if not self.training_job:
                raise OctlearnError("These labels are a test set, which must not be trained on.")
            if self._labels.problem:
                raise OctlearnError(self._labels.problem)
            self._start_job(self.training_job)

    def _start_job(self, job: TrainingJob) -> None:
        raise NotImplementedError

    def _list_problems(self) -> list[str]:
        return [self._labels.problem]

    def _count_findings(self) -> Counter[str]:
        labels = Counter(self._labels.get_labels().values())
        return sum((Counter(dict.fromkeys(split_findings(label), count)) for label, count in labels.items()), Counter())

    def _validate_label(self, label: str, status: str) -> str:
        """Return `label` with its findings in order."""
        names = split_findings(label)
        if not set(names) <= set(self._labels.classes) or bool(names) == bool(status):
            raise OctlearnError("Give one of the classes, or skip the scan.")
        if len(set(names)) > 1 and any(map(is_healthy, names)):
            raise OctlearnError(f"A scan can't be both {' and '.join(names)}.")
        return join_findings(names)

    def _get_file_name(self, row: int) -> str:
        return os.path.basename(self.scans.table.path[row])
