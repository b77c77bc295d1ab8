"""Which scans a trial trains on, which labels it may read, and what it is tested on."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold

from octlearn.errors import OctlearnError
from octlearn.model.record import DatasetManifest
from octlearn.pipeline.inputs import Inputs
from octlearn.scans.splits import sample_holdout_mask
from octlearn.studies.datasets import DatasetCache
from octlearn.studies.spec import Budget
from octlearn.studies.trials import BY_SCAN, Trial
from octlearn.utils.sampling import interleave_groups


@dataclass(frozen=True)
class TrialSplit:
    """A trial's inputs, and its test sets by name. The task's own test set is named ""."""

    inputs: Inputs
    tests: dict[str, pd.DataFrame]


def split_trial_data(trial: Trial, datasets: DatasetCache) -> TrialSplit:
    """The result is the same for all methods of one task, split, budget, seed and fold, so that they are paired."""
    task, preprocessing = trial.task, trial.config.settings.preprocessing

    def get_table(name: str) -> pd.DataFrame:
        return datasets.get_table(name, trial.seed, preprocessing)

    full = get_table(task.train)
    groups = datasets.get_split_groups([task.train, task.test] if task.test else [task.train], trial.seed)
    train_groups = groups[: len(full)]
    if task.test_share or task.folds:
        is_test = _select_test_rows(full, train_groups, trial)
        train, test = full[~is_test], full[is_test]
    else:
        candidates = get_table(task.test) if task.test else full
        is_test = (candidates.split == "test").to_numpy()
        if not task.test and not is_test.any():
            raise OctlearnError(f"Task {task.name}: its data has no test split. Add test, test_share or folds.")
        is_test = is_test if is_test.any() else ~is_test
        test, test_groups = candidates[is_test], groups[-len(candidates) :][is_test]
        train = full[(full.split != "test") & ~np.isin(train_groups, test_groups)]

    rng = np.random.default_rng([trial.seed, trial.fold, 1])
    train, validation = _split_off_validation(train, train_groups[train.index], task.validation, rng)
    has_label = train.index.isin(_draw_labels(train, trial.labels, len(full), rng))
    target = train.assign(label=train.label.where(has_label, ""))
    if task.transductive:
        target = pd.concat([target, test.assign(label="")], ignore_index=True)
    source = get_table(task.source) if task.source else full[:0]
    source = source[
        (source.label != "") & ~DatasetManifest.from_table(pd.concat([target, test])).contains_scans(source)
    ]

    learned = DatasetManifest.from_table(pd.concat([train[has_label], validation, source]))
    tests = {"": test} | {name: get_table(name)[~learned.contains_scans(get_table(name))] for name in task.also_test}
    tests = {name: rows[rows.label != ""] for name, rows in tests.items()}
    if not all(map(len, tests.values())) or not len(target):
        raise OctlearnError(f"Task {task.name}: nothing is left to train or to test on. Give data of more patients.")
    return TrialSplit(Inputs(datasets.get_store(preprocessing), target, source, validation), tests)


def _select_test_rows(table: pd.DataFrame, groups: np.ndarray, trial: Trial) -> np.ndarray:
    task = trial.task
    if task.test_share == 1:
        return np.ones(len(table), bool)
    groups = np.arange(len(table)) if trial.split == BY_SCAN else groups
    if len(set(groups)) < (task.folds or 2):
        raise OctlearnError(f"Task {task.name}: too few patients to split. Use fewer folds, or more data.")
    if task.test_share:
        return sample_holdout_mask(table.label, groups, task.test_share, np.random.default_rng(trial.seed))
    folds = StratifiedGroupKFold(task.folds, shuffle=True, random_state=trial.seed).split(table, table.label, groups)
    return np.isin(np.arange(len(table)), list(folds)[trial.fold][1])


def _split_off_validation(
    train: pd.DataFrame, groups: np.ndarray, label_count: int, rng: np.random.Generator
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Draw `label_count` validation labels, from patients who are then left out of training."""
    if not label_count:
        return train, train[:0]
    fraction = min(label_count / max((train.label != "").sum(), 1), 0.5)
    is_held_out = sample_holdout_mask(train.label, groups, fraction, rng)
    return train[~is_held_out], train.loc[_draw_labels(train[is_held_out], label_count, 0, rng)]


def _draw_labels(train: pd.DataFrame, budget: Budget, total_count: int, rng: np.random.Generator) -> pd.Index:
    """Draw labeled rows round-robin by class. The rows of a smaller budget are among those of a larger one."""
    labeled = train[train.label != ""]
    if isinstance(budget, str):
        return labeled.index
    shuffled = labeled.label.iloc[rng.permutation(len(labeled))]
    return shuffled.index[interleave_groups(shuffled)][
        : budget if isinstance(budget, int) else round(budget * total_count)
    ]
