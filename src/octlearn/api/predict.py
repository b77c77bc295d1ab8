"""`predict`: a table of classes and probabilities."""

from os import PathLike

import numpy as np
import pandas as pd

from octlearn.inference.options import parse_threshold
from octlearn.inference.output import validate_predictions_path, write_predictions
from octlearn.inference.tables import aggregate_predictions, compute_referral_score, predict_rows, raise_if_incomplete
from octlearn.model.saved import SavedModel, open_model
from octlearn.prepare.stream import iter_preprocessed_scans
from octlearn.scans.loading import Columns, ScanSource, load_scans
from octlearn.utils.paths import StrPath, to_absolute_path


def predict(
    model: SavedModel | StrPath,
    data: ScanSource,
    out: StrPath | None = None,
    *,
    per: str | None = None,
    threshold: float | str | None = None,
    pattern: str | None = None,
    columns: Columns = None,
) -> pd.DataFrame:
    """Classify each scan, volume or eye.

    Args:
        model: A model, its directory, or "starter".
        data: Paths, PIL images, or arrays of shape (height, width) or (slices, height, width).
        out: A CSV file to write the table to.
        per: "scan", "volume" or "eye". The default is the threshold's unit, or else "scan".
        threshold: Adds the column `refer`, which is "yes" from this probability of disease and for rows under review.
        pattern: A naming scheme for the paths, which replaces all inference from them.
        columns: The sheet's header for a role, such as `{"patient": "Hospital No"}`.

    Returns:
        One row per unit, with `prediction`, `confidence`, `review` and a `p_` column per class.

    Raises:
        PartlyRead: If some files are unreadable. The other results are written first, and attached to the error.
    """
    model = open_model(model)
    cutoff, per = parse_threshold(model, threshold, per)
    per = per or "scan"
    output_path = None if out is None else to_absolute_path(out)
    if output_path:
        validate_predictions_path(output_path, data if isinstance(data, str | PathLike) else None)
    scans = load_scans(data, pattern, columns, labels=False, patients=per != "scan")
    stream = iter_preprocessed_scans(scans, model.card.preprocessing, "Predicting")
    scored, unreadable = predict_rows(model, scans.table, stream)
    table = aggregate_predictions(model, scored, per).drop(columns="label")
    if cutoff is not None:
        table["refer"] = np.where(compute_referral_score(model, table) >= cutoff, "yes", "no")
    if output_path and len(table):
        write_predictions(table, output_path)
    raise_if_incomplete(scans.name, table, scans.report.unreadable | unreadable, output_path)
    return table
