"""Subgroups from the columns of a user's sheet."""

import numpy as np
import pandas as pd

from octlearn.scans.names import is_blank
from octlearn.scans.sheets.columns import may_identify_person

_MAX_CATEGORIES, _MAX_GRADES, _NUM_BINS = 12, 6, 4


def bin_numeric_values(values: pd.Series, max_distinct: int = _MAX_CATEGORIES) -> pd.Series:
    """Replace numbers with many distinct values by their quartile, named by its range. Other values stay."""
    values = values.mask(values.map(is_blank).astype(bool), "")
    numbers = pd.to_numeric(values[values != ""].str.replace(",", "."), errors="coerce")
    if not np.isfinite(numbers).all() or numbers.nunique() <= max_distinct:
        return values
    bins = numbers.groupby(pd.qcut(numbers, _NUM_BINS, labels=False, duplicates="drop"))
    names = bins.transform("min").map("{:g}".format) + " to " + bins.transform("max").map("{:g}".format)
    return names.reindex(values.index, fill_value="").astype(object)


def select_subgroup_columns(columns: pd.DataFrame, patients: np.ndarray) -> dict[str, pd.Series]:
    """Return the columns that divide the rows into a few groups of several patients, with numbers binned.

    Names, ids, dates and free text have a value for nearly every patient, and so are never returned.
    """
    selected = {}
    for header, values in columns.items():
        groups = bin_numeric_values(values, _MAX_GRADES)
        sizes = pd.Series(patients).groupby(groups.to_numpy()).nunique().drop("", errors="ignore")
        is_number_id = values.str.fullmatch(r"\d{5,}").any()
        if (
            1 < len(sizes) <= _MAX_CATEGORIES
            and sizes.median() > 1
            and not (may_identify_person(str(header)) or is_number_id)
        ):
            selected[str(header)] = groups
    return selected
