"""The order in which scans are offered. Their features are extracted while the labeling goes on."""

import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from octlearn.errors import OctlearnError
from octlearn.labeling.sampling.features import iter_scan_features
from octlearn.labeling.sampling.progress import ProgressMeter
from octlearn.labeling.sampling.sampler import RANDOM, TYPICAL, ActiveSampler, shuffle_across_patients
from octlearn.model.saved import SavedModel, load_encoder
from octlearn.prepare.store import ImageStore
from octlearn.scans.table import Scans, encode_patient_ids, is_excluded

# The first chunk of candidates is small, so that sampling starts soon.
_MAX_CANDIDATES, _FIRST_CHUNK_SIZE, _MAX_CHUNK_SIZE = 1500, 48, 256


class SampleQueue:
    """Offers scans by active learning or, if `is_random`, at random without those that `model` learned from.

    Attributes:
        problem: Why scans are offered without comparing them, or "".
    """

    def __init__(self, scans: Scans, is_random: bool, model: SavedModel | None, seed: int) -> None:
        self._scans, self._is_random, self._model = scans, is_random, model
        self._patients = encode_patient_ids(scans.table)
        is_offered = ~is_excluded(scans.table).to_numpy()
        if not is_random:
            is_offered &= (scans.table.split != "test").to_numpy()
        elif model and model.record:
            is_offered &= ~model.record.learned_patients.contains_patients(scans.table.patient)
        # A test set must not begin with the very scans that active learning began with.
        order = shuffle_across_patients(self._patients, 2 * seed + (not is_random))
        self._order = order[is_offered[order]]
        self._sampler: ActiveSampler | None = None
        self._features: dict[int, np.ndarray] = {}
        self._stop_event, self._progress_lock = threading.Event(), threading.Lock()
        self._meter = ProgressMeter(self._patients)
        self.problem = ""

    def get_next_row(self, labels: Mapping[int, str], is_taken: np.ndarray) -> tuple[int, str] | None:
        """Return the next row and its sampling strategy, or None if none is left."""
        if self._sampler and (selected := self._sampler.select_row(labels, is_taken)):
            return selected
        while len(available := self._order[~is_taken[self._order]]):
            row = int(available[0])
            if not (self._is_random and self._was_trained_on(row)):
                return row, RANDOM if self._is_random else TYPICAL
            self._order = self._order[self._patients[self._order] != self._patients[row]]
        return None

    def predict_label(self, row: int, labels: Mapping[int, str]) -> str:
        return self._sampler.predict_label(row, labels) if self._sampler else ""

    def measure_progress(self, labels: Mapping[int, str], classes: list[str]) -> dict[str, Any]:
        """Return the result of `ProgressMeter.measure_progress`, or nothing while no scan has features."""
        with self._progress_lock:
            return self._meter.measure_progress(self._sampler, labels, classes) if self._sampler else {}

    def load_features(self, labeled_rows: list[int]) -> None:
        """Extract the features of the labeled scans and of the candidates, updating the sampler after each chunk."""
        rows = list(dict.fromkeys([*labeled_rows[-_MAX_CANDIDATES:], *self._order[:_MAX_CANDIDATES].tolist()]))
        encoder, start = self._model or load_encoder(), 0
        while start < len(rows) and not self._stop_event.is_set():
            size = min(_MAX_CHUNK_SIZE, max(_FIRST_CHUNK_SIZE, len(labeled_rows) + _FIRST_CHUNK_SIZE - start, start))
            self._features.update(iter_scan_features(encoder, self._scans, np.array(rows[start : start + size])))
            start += size
            if len(self._features) > 1:
                features = np.stack(list(self._features.values()))
                self._sampler = ActiveSampler(np.array(list(self._features)), features, self._patients)

    def load_features_in_background(self, labeled_rows: list[int]) -> None:
        def load_features() -> None:
            try:
                self.load_features(labeled_rows)
            except OctlearnError as error:
                self.problem = f"Scans come in random order, since they can't be compared: {error}"

        threading.Thread(target=load_features, daemon=True).start()

    def stop(self) -> None:
        self._stop_event.set()

    def _was_trained_on(self, row: int) -> bool:
        """Compare fingerprints, as `evaluate` will: of the scan or, if it has no patient id, of its whole volume."""
        if not self._model or not self._model.record:
            return False
        has_id = bool(self._scans.table.patient[row])
        scans = (
            self._scans.select_rows([row]) if has_id else self._scans.filter_rows(self._patients == self._patients[row])
        )
        table = ImageStore(self._model.card.preprocessing).add_scans(scans).table
        return bool(self._model.record.learned_scans.contains_scans(table).any())
