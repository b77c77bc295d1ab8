"""A model's predictions for the units under review, computed while the page is already in use."""

import threading
from collections import deque
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from octlearn.errors import OctlearnError
from octlearn.inference.aggregation import group_rows
from octlearn.inference.tables import aggregate_predictions, predict_rows
from octlearn.metrics.evaluation import get_probability_columns
from octlearn.model.saved import SavedModel
from octlearn.prepare.stream import iter_preprocessed_scans
from octlearn.scans.table import Scans
from octlearn.utils.logging import suppress_info_logs
from octlearn.utils.parallel import lower_thread_priority

# Single scans are predicted in chunks of about a volume.
_CHUNK_SIZE = 32


class UnitResult(NamedTuple):
    """One eye, volume or scan.

    Attributes:
        summary: `prediction`, `confidence`, `review` and `findings`, as in `predict`.
        rows: The table rows of its readable scans, by volume and slice.
        probabilities: Theirs, shape (num_rows, num_classes).
    """

    summary: dict[str, Any]
    rows: list[int]
    probabilities: np.ndarray


class UnitPredictions:
    """Predicts the units in a thread of its own.

    Attributes:
        units: The table rows of each unit.
        results: By index into `units`. A unit with no readable B-scan has None.
        unreadable: The cause and remedy for each path that could not be read.
    """

    def __init__(self, model: SavedModel, scans: Scans, per: str) -> None:
        self.model, self._scans, self._per = model, scans, per
        table = scans.table
        self.units = list(np.arange(len(table))[:, None]) if per == "scan" else group_rows(table, per)
        self.results: dict[int, UnitResult | None] = {}
        self.unreadable, self.error = dict(scans.report.unreadable), ""
        self._pending, self._is_stopped = deque(range(len(self.units))), False

    def start(self) -> None:
        threading.Thread(target=self._predict_pending_units, daemon=True).start()

    def stop(self) -> None:
        self._is_stopped = True

    def prioritize_units(self, indices: list[int]) -> None:
        self._pending.extendleft(index for index in indices if index not in self.results)

    def _predict_pending_units(self) -> None:
        lower_thread_priority()
        try:
            while self._pending and not self._is_stopped:
                chunk: dict[int, np.ndarray] = {}
                while self._pending and sum(map(len, chunk.values())) < _CHUNK_SIZE:
                    if (index := self._pending.popleft()) not in self.results:
                        chunk[index] = self.units[index]
                if chunk:
                    self._predict_units(chunk)
        except OctlearnError as error:
            self.error = str(error)

    def _predict_units(self, chunk: dict[int, np.ndarray]) -> None:
        rows = np.sort(np.concatenate(list(chunk.values())))
        scans = self._scans.select_rows(rows)
        with suppress_info_logs():
            stream = iter_preprocessed_scans(scans, self.model.card.preprocessing, "Predicting")
            scored, unreadable = predict_rows(self.model, scans.table.assign(row=rows), stream)
        self.unreadable = self.unreadable | unreadable
        for index, members in chunk.items():
            part = scored[scored.row.isin(members)].sort_values(["volume", "slice"], kind="stable")
            self.results[index] = self._summarize_unit(part) if len(part) else None

    def _summarize_unit(self, scored: pd.DataFrame) -> UnitResult:
        (row,) = aggregate_predictions(self.model, scored, self._per).to_dict("records")
        summary = {name: row.get(name, "") for name in ("prediction", "confidence", "review", "findings")}
        return UnitResult(
            summary, scored.row.tolist(), scored[get_probability_columns(self.model.classes)].to_numpy(float)
        )
