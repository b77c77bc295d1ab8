"""The Retrain button: the reviewed labels, together with those that the model was trained on."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from octlearn.labeling.server.training_job import TrainingJob
from octlearn.labeling.storage.sheet_file import COLUMNS, get_row_key
from octlearn.labeling.storage.sheet_store import SheetStore
from octlearn.methods.registry import LINEAR_PROBE
from octlearn.model.saved import SavedModel
from octlearn.scans.sheets.io import write_sheet
from octlearn.scans.sheets.paths import PathResolver


class RetrainingJob(TrainingJob):
    """Writes the combined labels to `scratch_directory`, and trains on them with `options`."""

    def __init__(self, store: SheetStore, model: SavedModel, scratch_directory: Path, options: dict[str, Any]) -> None:
        super().__init__(store.path, options)
        self._store, self._model, self._scratch_directory = store, model, scratch_directory

    def _list_arguments(self) -> dict[str, Any]:
        model, record = self._model, self._model.record
        earlier = record.labels if record else []
        available = [row for row in earlier if os.path.exists(row["path"])]
        is_repeatable = bool(earlier) and available == earlier and model.card.recipe["method"] == LINEAR_PROBE
        arguments = {"data": self._write_labels(available), "healthy": model.card.healthy, "method": LINEAR_PROBE}
        if is_repeatable and record and not record.has_source:
            return super()._list_arguments() | arguments
        # The model itself then stands for whatever it learned from.
        if not model.path:
            model.save(self._scratch_directory / "model")
        return super()._list_arguments() | arguments | {"source": model.path, "keep_classes": True}

    def _write_labels(self, earlier: list[dict[str, str]]) -> Path:
        resolver, sheet_path = PathResolver(str(self._store.path.parent)), self._scratch_directory / "labels.csv"
        reviewed = []
        for row in (row for row in self._store.rows.values() if row["label"] or row.get("status")):
            volume = row.get("volume", "")
            is_path = volume.startswith(os.path.dirname(row["path"]))
            absolute = {
                "path": resolver.resolve_path(row["path"]),
                "volume": resolver.join_path(volume) if volume and is_path else volume,
            }
            reviewed.append(row | absolute)
        rows = {get_row_key(row | {"path": os.path.realpath(row["path"])}): row for row in [*earlier, *reviewed]}
        write_sheet(pd.DataFrame(rows.values(), columns=list(COLUMNS), dtype=object), sheet_path)
        return sheet_path
