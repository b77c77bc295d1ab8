"""`split`: a training and a test sheet that share no patient and no scan."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from octlearn.auditing.duplicates import COMPARISON_CONFIG, find_duplicate_groups
from octlearn.errors import OctlearnError
from octlearn.prepare.store import ImageStore
from octlearn.scans.loading import Columns, load_scans
from octlearn.scans.sheets.export import append_user_columns, convert_to_sheet
from octlearn.scans.sheets.io import write_sheet
from octlearn.scans.splits import compute_split_groups, sample_holdout_mask
from octlearn.utils.atomic import check_writable
from octlearn.utils.logging import log_info
from octlearn.utils.paths import StrPath, to_absolute_path
from octlearn.utils.seeds import validate_seed
from octlearn.utils.text import format_truncated_list


class SplitTables(NamedTuple):
    train: pd.DataFrame
    test: pd.DataFrame


def split(
    data: StrPath,
    out: StrPath,
    *,
    test: float = 0.2,
    pattern: str | None = None,
    columns: Columns = None,
    seed: int = 0,
) -> SplitTables:
    """Split data by patient, stratified by class.

    Args:
        data: A directory or a label sheet.
        out: The directory for `train.csv` and `test.csv`, neither of which may exist.
        test: The fraction of the scans for the test set.
        pattern: A naming scheme for the paths, which replaces all inference from them.
        columns: The sheet's header for a role, such as `{"patient": "Hospital No"}`.
        seed: Selects the split.

    Returns:
        The two sheets, including the columns of the user's sheet that have no role.
    """
    if not 0 < test < 1:
        raise OctlearnError(f"--test must be a fraction in (0, 1), got {test}.")
    validate_seed(seed)
    output_directory = to_absolute_path(out)
    train_path, test_path = output_directory / "train.csv", output_directory / "test.csv"
    if existing := [path for path in (train_path, test_path) if path.exists()]:
        raise OctlearnError(
            f"{format_truncated_list(existing)}: already there, and may hold labels. Choose another --out."
        )
    scans, store = load_scans(data, pattern, columns), ImageStore(COMPARISON_CONFIG)
    table = store.add_scans(replace(scans, table=scans.table.assign(loaded_index=scans.table.index))).require_all()
    if table.empty:
        raise OctlearnError(f"{scans.name}: no OCT scans found, only other images. Give B-scans.")
    groups = compute_split_groups(table, find_duplicate_groups(table, store))
    if len(set(groups)) < 2:
        raise OctlearnError(f"{scans.name}: all its scans are one patient's, so they can't be split. Add patients.")
    is_test = sample_holdout_mask(table.label, groups, test, np.random.default_rng(seed))
    if is_test.all() or not is_test.any():
        is_test = groups == np.bincount(groups).argmin()
    _log_caveats(table, is_test)

    check_writable(train_path)
    user_columns = scans.report.user_columns.reindex(table.loaded_index).reset_index(drop=True)
    sheet = append_user_columns(convert_to_sheet(table, output_directory), user_columns)
    tables = SplitTables(sheet[~is_test].reset_index(drop=True), sheet[is_test].reset_index(drop=True))
    write_sheet(tables.train, train_path)
    try:
        write_sheet(tables.test, test_path)
    except BaseException:
        train_path.unlink()
        raise
    return tables


def _log_caveats(table: pd.DataFrame, is_test: np.ndarray) -> None:
    if (table.split != "").any():
        log_info("The data's own split is not kept.")
    if (table.patient == "").any():
        log_info("Scans with no patient id were treated as different patients. If they aren't, see --pattern.")
    if one_sided := sorted((set(table.label[is_test]) ^ set(table.label[~is_test])) - {""}):
        log_info(f"Too few patients to be on both sides: {format_truncated_list(one_sided)}.")
