"""A run's scans in the form that the linear probe reads."""

import numpy as np
import pandas as pd

from octlearn.model.graph import LinearHead, read_head
from octlearn.model.saved import GRAPH_FILE
from octlearn.pipeline.plan import RunPlan
from octlearn.prepare.dataset import DataRole
from octlearn.probing.linear_probe import FeatureProjection, ProbeData
from octlearn.scans.findings import encode_findings
from octlearn.scans.table import has_volume_label


def list_probe_scans(plan: RunPlan) -> pd.DataFrame:
    """Return the run's rows, with `is_source`, and a `unit` that rows with one label share, as a volume's slices do."""
    tables, parts = {DataRole.UNLABELED: plan.tables.get(DataRole.TARGET), **plan.tables}, []
    for role in (DataRole.LABELED, DataRole.UNLABELED, DataRole.SOURCE):
        if (table := tables.get(role)) is None:
            continue
        if role == DataRole.UNLABELED:
            table = table.assign(label="", label_of="")
        elif role == DataRole.SOURCE:
            table = table[encode_findings(table.label, plan.classes.predicted).any(axis=1)]
        eyes = (table.patient + "\n" + table.eye + "\n" + table.visit).where(table.label_of == "eye", table.volume)
        units = (f"{role} " + eyes).where(has_volume_label(table), table.image.astype(str))
        parts.append(table.assign(is_source=role == DataRole.SOURCE, unit=units))
    return pd.concat(parts).drop_duplicates("image").reset_index(drop=True)


def build_probe_data(plan: RunPlan, table: pd.DataFrame, features: np.ndarray) -> ProbeData:
    """`table` is from `list_probe_scans`, and `features` has a row for each of its rows."""
    classes, healthy = plan.classes.predicted, plan.classes.healthy
    is_bag = has_volume_label(table) & (table.label != healthy) & (healthy is not None)
    prior = get_prior_head(plan)
    return ProbeData(
        encode_findings(table.label, classes),
        table.is_source.to_numpy(bool),
        plan.data.get_eye_groups(table.image.to_numpy()),
        np.where(is_bag, pd.factorize(table.unit)[0], -1),
        plan.data.healthy_index,
        plan.classes.is_multilabel,
        prior(features).astype(np.float32) if prior else None,
    )


def project_features(plan: RunPlan, features: np.ndarray) -> FeatureProjection:
    distribution = plan.source_model.model.feature_distribution if plan.source_model else None
    return FeatureProjection(features, (distribution.mean, distribution.scale) if distribution else None)


def get_prior_head(plan: RunPlan) -> LinearHead | None:
    """Return the source model's calibrated linear layer for this run's classes. A class that it lacks gets 0."""
    if not plan.source_model:
        return None
    model = plan.source_model.model
    head, mixing = read_head(model.read(GRAPH_FILE)), np.zeros((len(plan.classes.predicted), len(model.classes)))
    for row, indices in zip(mixing, plan.source_model.get_output_indices(plan.classes.predicted), strict=True):
        row[indices] = 1 / max(1, len(indices))
    offsets = mixing @ model.card.trust.offsets if model.card.multilabel else 0
    if not model.card.multilabel and (is_known := mixing.any(axis=1)).any():
        mixing[is_known] -= mixing[is_known].mean(axis=0)
    mixing /= model.card.temperature
    return LinearHead(mixing @ head.weight, mixing @ head.bias + offsets)
