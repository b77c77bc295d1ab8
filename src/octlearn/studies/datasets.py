"""A study's data sets, each listed once, and read once per preprocessing configuration."""

from pathlib import Path

import numpy as np
import pandas as pd

from octlearn.auditing.duplicates import COMPARISON_CONFIG, find_duplicate_groups
from octlearn.prepare.preprocessing import PreprocessingConfig
from octlearn.prepare.store import ImageStore
from octlearn.scans.classes import apply_class_map
from octlearn.scans.loading import load_scans
from octlearn.scans.splits import compute_split_groups
from octlearn.scans.table import Scans, is_excluded
from octlearn.studies.spec import DataSet, Study
from octlearn.utils.sampling import rank_within_groups


class DatasetCache:
    """A data set's `name` is an entry under [data], or a path. `{seed}` in the path stands for the run's seed."""

    def __init__(self, study: Study, root: Path) -> None:
        self._study, self._root = study, root
        self._listed: dict[str, Scans] = {}
        self._stores: dict[PreprocessingConfig, ImageStore] = {}
        self._tables: dict[tuple[int, PreprocessingConfig], pd.DataFrame] = {}
        self._split_groups: dict[tuple[int, ...], np.ndarray] = {}
        self._class_names: dict[str, None] = {}

    def get_store(self, preprocessing: PreprocessingConfig) -> ImageStore:
        if preprocessing not in self._stores:
            self._stores[preprocessing] = ImageStore(preprocessing)
        return self._stores[preprocessing]

    def get_scans(self, name: str, seed: int) -> Scans:
        spec = self._study.data.get(name) or DataSet(path=name)
        spec = spec.model_copy(update={"path": spec.path.replace("{seed}", str(seed))})
        key = spec.model_dump_json()
        if key not in self._listed:
            self._listed[key] = self._load_dataset(spec)
        return self._listed[key]

    def get_table(self, name: str, seed: int, preprocessing: PreprocessingConfig) -> pd.DataFrame:
        scans = self.get_scans(name, seed)
        key = id(scans), preprocessing
        if key not in self._tables:
            self._tables[key] = self.get_store(preprocessing).add_scans(scans).require_all()
        return self._tables[key]

    def get_split_groups(self, names: list[str], seed: int) -> np.ndarray:
        """Return a group for each row of the concatenated tables, by patient and duplicate, as `split` does."""
        key = tuple(id(self.get_scans(name, seed)) for name in names)
        if key not in self._split_groups:
            table = pd.concat([self.get_table(name, seed, COMPARISON_CONFIG) for name in names], ignore_index=True)
            duplicates = find_duplicate_groups(table, self.get_store(COMPARISON_CONFIG))
            self._split_groups[key] = compute_split_groups(table, duplicates)
        return self._split_groups[key]

    def _load_dataset(self, spec: DataSet) -> Scans:
        scans = load_scans(self._root / Path(spec.path).expanduser(), spec.pattern, spec.columns)
        scans.report.raise_if_unreadable()
        scans = apply_class_map(scans.filter_rows(~is_excluded(scans.table)), spec.map, self._class_names)
        self._class_names |= dict.fromkeys(scans.table.label)
        if spec.slice_labels:
            scans.table["label_of"] = "slice"
        if spec.per_class:
            order = np.random.default_rng(0).permutation(len(scans))
            scans = scans.select_rows(
                np.sort(order[rank_within_groups(scans.table.label.iloc[order]) < spec.per_class])
            )
        return scans
