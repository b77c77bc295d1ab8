"""The queries and commands of the review page. A command changes only the unit that the page shows."""

import os
from collections import defaultdict
from functools import cached_property
from typing import Any

import numpy as np
from cachetools import LRUCache

from octlearn.errors import OctlearnError
from octlearn.labeling.review.predictions import UnitPredictions, UnitResult
from octlearn.labeling.server.base_session import BaseSession, Conflict
from octlearn.labeling.server.training_job import TrainingJob
from octlearn.labeling.storage.label_index import Annotation, LabelIndex
from octlearn.report.rendering import render_overlay
from octlearn.saliency.explainer import Explainer
from octlearn.scans.findings import join_findings, list_findings, split_findings
from octlearn.scans.formats.grayscale import convert_to_grayscale
from octlearn.scans.names import SKIPPED, normalize_patient_id
from octlearn.scans.table import REVIEWED, Scans, format_unreadable

MAX_LISTED_UNITS = 300
NEEDS_REVIEW, UNCHECKED, CORRECTED = "needs review", "not checked", "corrected"


class ReviewSession(BaseSession):
    def __init__(
        self, scans: Scans, labels: LabelIndex, training_job: TrainingJob, predictions: UnitPredictions
    ) -> None:
        super().__init__(scans, labels, training_job)
        self._predictions, self._model = predictions, predictions.model
        firsts = scans.table.iloc[[rows[0] for rows in predictions.units]]
        self._identities = [
            {"patient": row.patient, "eye": row.eye, "visit": row.visit, "file": os.path.basename(row.path)}
            for row in firsts.itertuples()
        ]
        paths = scans.table.path.to_numpy()
        self._search_texts = [
            "\n".join([*identity.values(), *dict.fromkeys(paths[rows])]).casefold()
            for identity, rows in zip(self._identities, predictions.units, strict=True)
        ]
        self._units_by_eye: dict[tuple[str, str], list[int]] = defaultdict(list)
        self._unit_by_row = np.zeros(len(scans), int)
        for index, rows in enumerate(predictions.units):
            self._units_by_eye[self._get_eye_key(index)].append(index)
            self._unit_by_row[rows] = index
        self._overlays: LRUCache[int, np.ndarray] = LRUCache(32)

    def get_state(self) -> dict[str, Any]:
        counts = {"predicted": len(self._predictions.results), "total": len(self._predictions.units)}
        with self._lock:
            checked_count = len(set(self._unit_by_row[list(self._labels.annotations)].tolist()))
        return super().get_state() | counts | {"checked": checked_count, "healthy": self._model.card.healthy}

    def list_units(self, selection: str = "", search: str = "") -> dict[str, Any]:
        """List the predicted units: first the unchecked that need review, then the other unchecked, then the rest.

        Args:
            selection: `NEEDS_REVIEW`, `UNCHECKED`, `CORRECTED`, a class, or "" for all.
            search: A part of a patient id, a visit or a path.
        """
        indices = [index for index, text in enumerate(self._search_texts) if search.strip().casefold() in text]
        if search.strip():
            self._predictions.prioritize_units(indices[:MAX_LISTED_UNITS])
        with self._lock:
            units = [self._describe_unit(index) for index in indices if self._predictions.results.get(index)]
        units = [unit for unit in units if _matches_selection(unit, selection)]
        healthy = self._model.card.healthy
        units.sort(key=lambda unit: (bool(unit["checked"]), not unit["review"], unit["prediction"] == healthy))
        return {"units": units[:MAX_LISTED_UNITS], "matches": len(units)}

    def get_unit(self, index: int) -> dict[str, Any]:
        """Return a unit with its slices, and the same eye's other visits."""
        identity = self._identities[index]
        others = self._units_by_eye[self._get_eye_key(index)] if identity["patient"] and identity["eye"] else []
        by_visit = {self._identities[other]["visit"]: other for other in others}
        visits = [by_visit[visit] for visit in sorted(by_visit.keys() - {identity["visit"]})]
        self._predictions.prioritize_units(visits)
        with self._lock:
            unit = self._describe_unit(index) | self._describe_slices(index)
            ready = [
                self._describe_unit(i) | self._describe_slices(i) for i in visits if self._predictions.results.get(i)
            ]
        return unit | {"visits": ready, "pending_visits": sum(i not in self._predictions.results for i in visits)}

    def get_unit_index(self, row: int) -> int:
        return int(self._unit_by_row[row])

    def get_overlay(self, row: int) -> np.ndarray | None:
        """Return the scan with its heatmap, as RGB."""
        with self._lock:
            overlay = self._overlays.get(row)
        if overlay is None and (pixels := self.images.get_pixels(row)) is not None:
            overlay = render_overlay(convert_to_grayscale(pixels), self._explainer([pixels])[0].heatmap, "")
            with self._lock:
                self._overlays[row] = overlay
        return overlay

    def annotate_unit(self, index: int, label: str, status: str, shown: str) -> str:
        """Store a label for the whole unit, if what was stored for it is still `shown`. Returns what was done."""
        with self._lock:
            self._labels.sync()
            label, rows = self._validate_label(label, status), self._get_result(index).rows
            if self._get_checked_label(index) not in (shown, label or status):
                raise Conflict("This was just labeled elsewhere. Its label is shown; press again to change it.")
            volumes = set(self.scans.table.volume[rows])
            unit = "slice" if len(rows) == 1 else "volume" if len(volumes) == 1 and "" not in volumes else "eye"
            self._labels.annotate_rows(rows, Annotation(label, status, unit), REVIEWED)
            verb = "Confirmed" if label == self._get_result(index).summary["prediction"] else "Corrected to"
            return f"{verb} {label or status}."

    def undo(self) -> dict[str, Any] | None:
        with self._lock:
            self._labels.sync()
            reverted = self._labels.undo()
            index = self.get_unit_index(reverted[0]) if reverted else -1
            return self.get_unit(index) if self._predictions.results.get(index) else None

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self._model)

    def _start_job(self, job: TrainingJob) -> None:
        if not self._labels.get_labels():
            raise OctlearnError("Confirm or correct some predictions first.")
        job.start()

    def _list_problems(self) -> list[str]:
        unreadable = self._predictions.unreadable
        return [*super()._list_problems(), self._predictions.error, format_unreadable(unreadable) if unreadable else ""]

    def _get_eye_key(self, index: int) -> tuple[str, str]:
        return normalize_patient_id(self._identities[index]["patient"]), self._identities[index]["eye"]

    def _get_result(self, index: int) -> UnitResult:
        if not (result := self._predictions.results.get(index)):
            raise OctlearnError("This has no prediction yet. Wait a moment, and try again.")
        return result

    def _get_checked_label(self, index: int) -> str:
        """Return what the sheet says of the whole unit, or "" if some of its scans have nothing."""
        annotations = [self._labels.annotations.get(row) for row in self._get_result(index).rows]
        texts = {annotation.status or annotation.label if annotation else "" for annotation in annotations}
        if texts & {"", SKIPPED}:
            return ""
        return join_findings(set(list_findings(texts)) - {self._model.card.healthy}) or texts.pop()

    def _describe_unit(self, index: int) -> dict[str, Any]:
        return {
            "id": index,
            **self._identities[index],
            **self._get_result(index).summary,
            "checked": self._get_checked_label(index),
        }

    def _describe_slices(self, index: int) -> dict[str, Any]:
        _, rows, probabilities = self._get_result(index)
        diseases = [i for i, name in enumerate(self._model.classes) if name != self._model.card.healthy]
        best, values = probabilities[:, diseases].argmax(axis=1), probabilities[:, diseases].max(axis=1)
        numbers = self.scans.table.slice.to_numpy()[rows].tolist()
        slices = [
            {
                "id": row,
                "number": number,
                "finding": self._model.classes[diseases[i]],
                "probability": round(float(value), 3),
            }
            for row, number, i, value in zip(rows, numbers, best, values, strict=True)
        ]
        return {"slices": slices, "best": int(values.argmax()) if values.max() >= 0.5 else len(rows) // 2}


def _matches_selection(unit: dict[str, Any], selection: str) -> bool:
    checked = unit["checked"]
    conditions = {
        "": True,
        NEEDS_REVIEW: bool(unit["review"]) and not checked,
        UNCHECKED: not checked,
        CORRECTED: checked not in ("", unit["prediction"]),
    }
    return conditions.get(selection, selection in split_findings(checked or unit["prediction"]))
