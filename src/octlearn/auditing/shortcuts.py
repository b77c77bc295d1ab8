"""Detection of shortcuts: properties other than the retina that predict the class."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from octlearn.scans.table import encode_patient_ids

_NUM_FOLDS = 5
# The fraction of the gap between chance and perfect accuracy that a cue must close to be reported.
_MIN_GAIN_OVER_CHANCE = 0.2
_MIN_STANDARD_ERRORS = 3


class Shortcut(NamedTuple):
    cue: str
    balanced_accuracy: float
    chance: float


def find_shortcuts(table: pd.DataFrame) -> Iterator[Shortcut]:
    """Fit a small tree to each cue alone, and score it on other patients."""
    from sklearn.model_selection import GroupKFold, cross_val_predict
    from sklearn.tree import DecisionTreeClassifier

    table = table[table.label != ""]
    labels, patients = pd.factorize(table.label)[0], encode_patient_ids(table)
    num_classes, patient_count = len(set(labels)), len(set(patients))
    if num_classes < 2 or patient_count < 2 * _NUM_FOLDS:
        return
    cues = {
        "image size": np.c_[table.height, table.width, table.width / table.height],
        "border": np.c_[table.white_fraction, table.edge_level],
        "scanner": pd.get_dummies(table.scanner).to_numpy(),
    }
    chance = 1 / num_classes
    patients_by_class = pd.Series(patients).groupby(labels).nunique()
    standard_error = math.sqrt(chance * (1 - chance) * (1 / patients_by_class).sum()) / num_classes
    for cue, values in cues.items():
        tree = DecisionTreeClassifier(
            max_leaf_nodes=4 * num_classes, min_samples_leaf=2, class_weight="balanced", random_state=0
        )
        y_pred = cross_val_predict(tree, values, labels, cv=GroupKFold(_NUM_FOLDS).split(values, labels, patients))
        score = float(pd.Series(y_pred == labels).groupby(labels).mean().mean())
        if score - chance > max(_MIN_GAIN_OVER_CHANCE * (1 - chance), _MIN_STANDARD_ERRORS * standard_error):
            yield Shortcut(cue, score, chance)
