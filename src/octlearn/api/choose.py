"""`choose`: the scans to label next, for people who label elsewhere."""

import pandas as pd

from octlearn.errors import OctlearnError
from octlearn.labeling.sampling.queue import SampleQueue
from octlearn.model.saved import SavedModel, open_model
from octlearn.scans.loading import Columns, ScanSource, load_scans
from octlearn.scans.names import SKIPPED
from octlearn.scans.table import is_excluded, mask_missing_slices
from octlearn.utils.paths import StrPath
from octlearn.utils.seeds import validate_seed


def choose(
    data: ScanSource,
    count: int,
    *,
    model: SavedModel | StrPath | None = None,
    random: bool = False,
    pattern: str | None = None,
    columns: Columns = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Select unlabeled scans by active learning.

    Args:
        data: The scans. Any labels that they have guide the selection.
        count: The maximum number of scans to return.
        model: A model whose features select the scans. With `random`, its training scans are left out.
        random: Sample at random by patient, for a test set.
        pattern: A naming scheme for the paths, which replaces all inference from them.
        columns: The sheet's header for a role, such as `{"patient": "Hospital No"}`.
        seed: Selects the random order.

    Returns:
        The rows of a label sheet, the most useful first.
    """
    if count < 1:
        raise OctlearnError(f"count must be at least 1, got {count}.")
    validate_seed(seed)
    model = None if model is None else open_model(model)
    scans = load_scans(data, pattern, columns)
    scans.report.raise_if_unreadable()
    table, queue = scans.table, SampleQueue(scans, random, model, seed)
    labels = table.label[(table.label != "") & ~is_excluded(table)].to_dict()
    if not random:
        queue.load_features(list(labels))
    is_taken = ((table.label != "") | (table.status == SKIPPED)).to_numpy(copy=True)
    strategies: dict[int, str] = {}
    while len(strategies) < count and (selected := queue.get_next_row(labels, is_taken)):
        row, strategy = selected
        strategies[row], is_taken[row] = strategy, True
    rows = table.loc[list(strategies), ["path", "label", "patient", "slice", "volume", "eye", "visit"]]
    return rows.assign(slice=mask_missing_slices(rows.slice), drawn=list(strategies.values()))
