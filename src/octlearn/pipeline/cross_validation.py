"""Cross-validation by patient of the linear probe: the method itself, or a proxy for one that trains a network."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from octlearn.methods.registry import LINEAR_PROBE
from octlearn.pipeline.estimators.base import Estimator
from octlearn.pipeline.plan import RunPlan
from octlearn.pipeline.probe_data import build_probe_data, list_probe_scans, project_features
from octlearn.prepare.fingerprint import find_repeated_scans
from octlearn.probing.features import standardize_features
from octlearn.probing.linear_probe import LinearProbe
from octlearn.scans.splits import compute_split_groups
from octlearn.utils.sampling import interleave_groups

# These bound a proxy's time, by labeled, unlabeled and source scans. An untruncated network gets a third of each.
_MAX_PROXY_SCANS = (2000, 600, 450)
_MIN_SLICES_PER_VOLUME = 12


@dataclass(frozen=True)
class ProbeResult:
    """The probe's predictions for the run's scans, or for a sample of them.

    Attributes:
        table: Rows from `list_probe_scans`, with `is_new`: false if the encoder may have learned the row's label.
        logits: Out of fold for a labeled scan, shape (num_rows, num_classes).
        is_exact: Whether the probe is the run's own method.
    """

    table: pd.DataFrame
    logits: np.ndarray
    is_exact: bool


def cross_validate_probe(plan: RunPlan, estimator: Estimator) -> ProbeResult:
    is_exact, encoder = plan.config.method == LINEAR_PROBE, plan.config.encoder
    table = list_probe_scans(plan) if is_exact else _sample_scans(list_probe_scans(plan), plan.config.settings.cut)
    features = estimator.extract_initial_features(table.image.to_numpy())
    for rows in () if encoder else table.groupby("is_source").indices.values():
        # Features that were not learned from OCT scans differ between scanners, mostly in their mean and scale.
        features[rows] = standardize_features(features[rows])
    is_scored = ((table.label != "") & ~table.is_source).to_numpy()
    table["is_new"] = True
    if encoder and is_scored.any():
        table.loc[is_scored, "is_new"] = ~encoder.may_have_learned(table[is_scored])
    probe = LinearProbe(build_probe_data(plan, table, features), project_features(plan, features).coordinates)
    return ProbeResult(table, probe.predict_out_of_fold(_group_rows(table, is_scored)), is_exact)


def _group_rows(table: pd.DataFrame, is_scored: np.ndarray) -> np.ndarray:
    """Return a group for each scan of a labeled patient, with or without a label, and -1 for the other scans."""
    groups, target = np.full(len(table), -1), table[~table.is_source]
    if is_scored.any():
        repeats = find_repeated_scans(np.array(list(table.fingerprint[is_scored])))
        scored_indices = np.flatnonzero(is_scored[target.index])
        groups[target.index] = compute_split_groups(target, [scored_indices[pair].tolist() for pair in repeats])
    return np.where(np.isin(groups, groups[is_scored]), groups, -1)


def _sample_scans(table: pd.DataFrame, is_truncated: bool) -> pd.DataFrame:
    table, samples = table.sample(frac=1, random_state=0), []
    masks = (table.label != "") & ~table.is_source, table.label == "", table.is_source
    for mask, max_scans in zip(masks, _MAX_PROXY_SCANS, strict=True):
        rows, max_scans = table[mask], max_scans if is_truncated else max_scans // 3
        rows = rows[
            rows.groupby("unit").cumcount() < max(_MIN_SLICES_PER_VOLUME, max_scans // max(1, rows.unit.nunique()))
        ]
        # Round-robin over the classes keeps all scans of a rare one.
        samples.append(rows.iloc[interleave_groups(rows.label)[:max_scans]])
    return pd.concat(samples).reset_index(drop=True)
