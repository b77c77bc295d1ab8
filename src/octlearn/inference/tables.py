"""A model's predictions as tables, for scans, volumes or eyes."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from octlearn.errors import OctlearnError, PartlyRead, UnreadableScan
from octlearn.inference.aggregation import aggregate_labels, aggregate_slice_probabilities, group_rows
from octlearn.inference.predictor import Predictor
from octlearn.inference.review import NOT_MACULA, UNUSABLE, count_finding_slices, get_volume_review_reason
from octlearn.metrics.evaluation import get_probability_columns
from octlearn.model.saved import SavedModel
from octlearn.prepare.preprocessing import PreprocessedScan
from octlearn.prepare.store import ReadResult
from octlearn.scans.findings import SEPARATOR, split_findings
from octlearn.scans.table import OPTIC_DISC, format_unreadable, mask_missing_slices
from octlearn.utils.parallel import map_in_parallel
from octlearn.utils.paths import get_common_directory
from octlearn.utils.text import format_count

_IDENTITY_COLUMNS = ["path", "slice", "volume", "eye", "visit", "patient"]


def predict_rows(
    model: SavedModel, table: pd.DataFrame, scans: Iterable[tuple[int, PreprocessedScan | UnreadableScan]]
) -> ReadResult:
    """Predict `scans`, which are numbered by their row in `table`. The result gains `review` and the `p_` columns."""
    predictor = Predictor(model)
    outcomes = map_in_parallel(
        lambda item: (item[0], item[1] if isinstance(item[1], UnreadableScan) else predictor(item[1])), scans
    )
    rows, unreadable = {}, {}
    for index, outcome in outcomes:
        if isinstance(outcome, UnreadableScan):
            unreadable[table.path.iloc[index]] = str(outcome)
        else:
            rows[index] = (outcome.review, *outcome.probabilities.tolist())
    predictions = pd.DataFrame(rows.values(), columns=["review", *get_probability_columns(model.classes)])
    scored = table.iloc[list(rows)].reset_index(drop=True).join(predictions)
    return ReadResult(scored.assign(review=scored.review.mask(scored.anatomy == OPTIC_DISC, NOT_MACULA)), unreadable)


def compute_disease_probability(model: SavedModel, table: pd.DataFrame) -> np.ndarray:
    """Return each row's probability of not being healthy."""
    return 1 - table[f"p_{model.card.healthy}"].to_numpy(float)


def compute_referral_score(model: SavedModel, table: pd.DataFrame) -> np.ndarray:
    """Return the disease probability, or 1 for a row under review, which every threshold refers."""
    return np.where(table.review == "", compute_disease_probability(model, table), 1)


def raise_if_incomplete(
    data_name: str, results: pd.DataFrame, unreadable: Mapping[str, str], output_path: Path | None
) -> None:
    """Raise if any file was unreadable. Call it after writing the other `results` to `output_path`."""
    if not len(results):
        no_scans = f"{data_name}: no OCT scans found, only other images such as fundus photos. Give B-scans."
        raise OctlearnError(format_unreadable(unreadable) if unreadable else no_scans)
    if unreadable:
        lines = "\n".join(f"{path}: {cause}" for path, cause in unreadable.items())
        location = output_path or "this error's `results`"
        count = format_count(len(unreadable), "file")
        raise PartlyRead(f"{count} can't be read. The other results are in {location}.\n{lines}", results)


def aggregate_predictions(model: SavedModel, scored: pd.DataFrame, per: str) -> pd.DataFrame:
    """Return a row for each group of `group_rows`, in `predict`'s columns, with `label` and any `group`."""
    probability_columns = get_probability_columns(model.classes)
    columns = [
        *_IDENTITY_COLUMNS,
        "review",
        *probability_columns,
        "label",
        *scored.columns.intersection(["group", "loaded_index"]),
    ]
    table = scored[columns].reset_index(drop=True)
    if per != "scan" and len(table):
        table = pd.DataFrame([aggregate_rows(model, table.iloc[rows]) for rows in group_rows(table, per)])
    probabilities = table[probability_columns].to_numpy(float)
    labels, confidences = model.card.select_labels(probabilities)
    table.insert(len(_IDENTITY_COLUMNS), "prediction", labels)
    table.insert(len(_IDENTITY_COLUMNS) + 1, "confidence", confidences)
    return table.assign(slice=mask_missing_slices(table.slice))


def aggregate_rows(model: SavedModel, rows: pd.DataFrame) -> dict[str, object]:
    """Return one row for a volume or an eye, with the further column `findings`."""
    is_macular = rows.review != NOT_MACULA
    rows = rows[is_macular] if is_macular.any() else rows
    card, columns = model.card, get_probability_columns(model.classes)
    usable = rows[~rows.review.isin(UNUSABLE)]
    slices = (usable if len(usable) else rows)[columns].to_numpy(float)
    options = card.temperature, card.trust.volume_offset, card.multilabel
    probabilities = aggregate_slice_probabilities(slices, model.classes.index(str(card.healthy)), *options)
    aggregate: dict[str, object] = rows.iloc[0].to_dict() | {
        "findings": _describe_findings(model, usable, probabilities)
    }
    if len(rows) == 1:
        return aggregate
    if "group" in rows:
        aggregate["group"] = " + ".join(sorted(set(rows.group)))
    paths = list(dict.fromkeys(rows.path))
    return aggregate | {
        "path": paths[0] if len(paths) == 1 else get_common_directory(paths) or paths[0],
        "slice": 0,
        "volume": aggregate["volume"] if rows.volume.nunique() == 1 else "",
        "review": get_volume_review_reason(rows.review, usable[columns].to_numpy(float), probabilities, card),
        "label": aggregate_labels(rows.label, str(card.healthy), card.multilabel),
        **dict(zip(columns, probabilities, strict=True)),
    }


def _describe_findings(model: SavedModel, rows: pd.DataFrame, pooled: np.ndarray) -> str:
    """List each finding that is predicted or seen, with its number of slices and its most probable one."""
    if not len(rows):
        return ""
    probabilities = rows[get_probability_columns(model.classes)].to_numpy(float)
    predicted = set(split_findings(model.card.select_labels(pooled[None])[0][0])) - {model.card.healthy}
    descriptions = []
    for name in sorted({*predicted, *count_finding_slices(probabilities, model.card)}):
        column = probabilities[:, model.classes.index(name)]
        best = rows.iloc[int(column.argmax())]
        is_named = rows.volume.nunique() > 1 or not best.slice
        location = (os.path.basename(best.path) if is_named else "") + (f" slice {best.slice}" if best.slice else "")
        descriptions.append(
            f"{name} ({format_count(max(1, int((column >= 0.5).sum())), 'slice')}, best: {location.strip()})"
        )
    return SEPARATOR.join(descriptions)
