"""The queries and commands of the labeling page.

No command changes a label that the page does not show at that moment, and navigation changes none.
"""

from collections import defaultdict
from typing import Any

import numpy as np

from octlearn.errors import OctlearnError
from octlearn.inference.predictor import Predictor
from octlearn.labeling.sampling.queue import SampleQueue
from octlearn.labeling.sampling.sampler import MANUAL
from octlearn.labeling.server.base_session import BaseSession, Conflict
from octlearn.labeling.server.training_job import TrainingJob
from octlearn.labeling.storage.label_index import Annotation, LabelIndex
from octlearn.model.saved import SavedModel
from octlearn.prepare.preprocessing import preprocess_scan
from octlearn.scans.names import SKIPPED, is_healthy
from octlearn.scans.table import REVIEWED, Scans
from octlearn.utils.text import format_count, format_truncated_list


class Session(BaseSession):
    def __init__(
        self,
        scans: Scans,
        labels: LabelIndex,
        queue: SampleQueue,
        training_job: TrainingJob | None,
        model: SavedModel | None,
    ) -> None:
        super().__init__(scans, labels, training_job)
        self._queue, self._model = queue, model
        self._volumes = {
            name: rows[np.argsort(scans.table.slice.to_numpy()[rows], kind="stable")].tolist()
            for name, rows in scans.table.groupby("volume").indices.items()
            if name
        }
        self._offered_row: int | None = None
        self._sampling_strategies: dict[int, str] = {}
        self._rows_with_shown_prediction: set[int] = set()

    def get_next_scan(self) -> dict[str, Any] | None:
        """Return the offered scan. It stays the same until it is annotated, so that a reload changes nothing."""
        with self._lock:
            row = self._offered_row
            while row is None or row in self._labels.annotations or self.images.get_pixels(row) is None:
                is_taken = self._labels.get_annotated_mask()
                is_taken[list(self.images.failed_rows)] = True
                selected = self._queue.get_next_row(self._labels.get_labels(), is_taken)
                if not selected:
                    return None
                row = self._offered_row = selected[0]
                self._sampling_strategies[row] = selected[1]
            return self.get_scan(row)

    def get_scan(self, row: int) -> dict[str, Any]:
        with self._lock:
            slices, annotations = self._get_slices(row), self._labels.annotations
            shared = [annotations[other] for other in slices if other in annotations and not self._has_own_label(other)]
            return {
                "id": row,
                "slices": slices,
                "volume_labels": sorted({annotation.label or annotation.status for annotation in shared} - {SKIPPED}),
                **annotations.get(row, Annotation())._asdict(),
            }

    def get_hints(self, row: int) -> dict[str, str]:
        """Return what would bias a grader, and is therefore sent only on request."""
        with self._lock:
            prediction = self._queue.predict_label(row, self._labels.get_labels())
        pixels = self.images.get_pixels(row)
        if self._model and pixels is not None:
            prediction = Predictor(self._model)(preprocess_scan(pixels, self._model.card.preprocessing)).label
        if prediction:
            self._rows_with_shown_prediction.add(row)
        return {"name": self._get_file_name(row), "guess": prediction}

    def list_gallery(self, search: str = "") -> list[dict[str, Any]]:
        """List the annotated scans whose path or patient contains `search`, newest first. A volume has one card."""
        with self._lock:
            table, cards = self.scans.table, defaultdict(list)
            volumes, paths, patients = table.volume.tolist(), table.path.tolist(), table.patient.tolist()
            for row, annotation in reversed(self._labels.annotations.items()):
                if search.strip().casefold() in f"{paths[row]}\n{patients[row]}".casefold():
                    key = volumes[row] if annotation.label_of == "volume" and volumes[row] else row
                    cards[key, annotation].append(row)
            return [{"id": sorted(rows)[len(rows) // 2], **key[1]._asdict()} for key, rows in cards.items()]

    def annotate_scan(self, row: int, label: str, status: str, whole_volume: bool, shown: tuple[str, str]) -> str:
        """Store a label or a status, if the scan's annotation is still the `shown` one. Returns what was done."""
        with self._lock:
            self._labels.sync()
            label = self._validate_label(label, status)
            annotations, slices = self._labels.annotations, self._get_slices(row)
            if annotations.get(row, Annotation())[:2] not in (shown, (label, status)):
                raise Conflict("This scan was just labeled elsewhere. Its label is shown; press again to change it.")
            whole_volume = whole_volume and len(slices) > 1
            scope = [row, *(other for other in slices if other != row)] if whole_volume else [row]
            if status == SKIPPED:
                rows = [other for other in scope if other not in annotations]
            else:
                rows = [other for other in scope if not (whole_volume and self._has_own_label(other))]
            if not rows:
                return "Nothing was changed."
            unit = "volume" if whole_volume else "slice" if label and self.scans.table.volume[row] else ""
            # A slice that the grader navigated to was not sampled, but its whole volume was.
            strategy = next(filter(None, map(self._sampling_strategies.get, scope)), MANUAL)
            if label and not self._rows_with_shown_prediction.isdisjoint(scope):
                strategy = REVIEWED
            self._labels.annotate_rows(rows, Annotation(label, status, unit), strategy)
            kept = f"; {format_count(len(scope) - len(rows), 'slice')} kept" if len(rows) < len(scope) else ""
            return f"Saved: {label or status}" + (f" (whole volume{kept})" if whole_volume else "")

    def undo(self) -> dict[str, Any] | None:
        with self._lock:
            self._labels.sync()
            reverted = self._labels.undo()
            if not reverted:
                return None
            row, strategy = reverted
            self._sampling_strategies[row] = strategy
            if row not in self._labels.annotations:
                self._offered_row = row
            return self.get_scan(row)

    def measure_progress(self) -> dict[str, Any]:
        with self._lock:
            annotations, volumes = self._labels.annotations, self.scans.table.volume
            # A volume's disease need not show on the slices that have features.
            labels = {
                row: label
                for row, label in self._labels.get_labels().items()
                if annotations[row].label_of != "volume" or not volumes[row] or is_healthy(label)
            }
            classes = list(self._labels.classes)
        return self._queue.measure_progress(labels, classes)

    def _start_job(self, job: TrainingJob) -> None:
        counts = self._count_findings()
        if len(counts) < 2:
            raise OctlearnError("Label some scans first: at least two of each of two classes.")
        if singletons := [name for name, count in counts.items() if count < 2]:
            raise OctlearnError(
                f"Only one scan is labeled {format_truncated_list(singletons)}. Label another, or open it from the "
                "gallery and give it another class."
            )
        job.start()

    def _list_problems(self) -> list[str]:
        return [*super()._list_problems(), self._queue.problem]

    def _get_slices(self, row: int) -> list[int]:
        return self._volumes.get(self.scans.table.volume[row], [row])

    def _has_own_label(self, row: int) -> bool:
        annotation = self._labels.annotations.get(row)
        return bool(annotation and annotation.label_of != "volume" and annotation.status != SKIPPED)
