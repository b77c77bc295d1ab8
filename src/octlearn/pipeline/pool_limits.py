"""Sampling of the unlabeled scans and of the source down to the `max_count` that a method gains from. 0 keeps all."""

from dataclasses import replace

import numpy as np
import pandas as pd

from octlearn.pipeline.inputs import Inputs, ListedInputs
from octlearn.scans.table import encode_patient_ids, has_volume_label
from octlearn.utils.logging import log_info
from octlearn.utils.sampling import interleave_groups


def limit_listed_pools(listed: ListedInputs, max_count: int) -> ListedInputs:
    """Sample before any pixel is read."""
    target, extra, source = listed.target, listed.unlabeled, listed.source
    is_kept = _sample_target(pd.concat([target.table, extra.table]), max_count)
    return replace(
        listed,
        target=target.filter_rows(is_kept[: len(target)]),
        unlabeled=extra.filter_rows(is_kept[len(target) :]),
        source=source.filter_rows(_sample_pool(source.table, max_count, "source")),
    )


def limit_read_pools(inputs: Inputs, max_count: int) -> Inputs:
    """Sample the scans of a study, which has read them all."""
    target = inputs.target[_sample_target(inputs.target, max_count)]
    return replace(inputs, target=target, source=inputs.source[_sample_pool(inputs.source, max_count, "source")])


def _sample_target(table: pd.DataFrame, max_count: int) -> np.ndarray:
    """Return a row mask of every labeled scan and a sample of the others."""
    is_unlabeled = (table.label == "").to_numpy()
    is_kept = ~is_unlabeled
    is_kept[is_unlabeled] = _sample_pool(table[is_unlabeled], max_count, "unlabeled")
    return is_kept


def _sample_pool(table: pd.DataFrame, max_count: int, description: str) -> np.ndarray:
    """Return a row mask of a sample that is spread across patients and classes."""
    if not max_count or len(table) <= max_count:
        return np.ones(len(table), bool)
    # A labeled volume is kept whole, since only some of its slices show its disease.
    units = np.where(has_volume_label(table), table.volume, np.arange(len(table)).astype(str))
    shuffled = table.assign(unit=units, key=encode_patient_ids(table)).sample(frac=1, random_state=0)
    sizes, shuffled = shuffled.unit.value_counts(), shuffled.drop_duplicates("unit")
    shuffled = shuffled.iloc[interleave_groups(shuffled.key)]
    ordered = shuffled.unit.iloc[interleave_groups(shuffled.label)]
    is_kept = pd.Series(units).isin(ordered[ordered.map(sizes).cumsum().shift(fill_value=0) < max_count]).to_numpy()
    log_info(f"Using {is_kept.sum():,} of the {len(table):,} {description} scans, drawn across patients.")
    return is_kept
