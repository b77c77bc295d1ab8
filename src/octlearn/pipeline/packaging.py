"""Assembly of a finished run into a model's card, files and training record."""

import importlib.metadata
from collections.abc import Mapping
from typing import Any

import pandas as pd

from octlearn._version import __version__
from octlearn.model.card import ModelCard
from octlearn.model.record import DatasetManifest, TrainingRecord
from octlearn.model.saved import DISTRIBUTION_FILE, compute_checksum
from octlearn.pipeline.diagnostics import RunDiagnostics
from octlearn.pipeline.estimators.base import SerializedModel
from octlearn.pipeline.plan import UNLABELED_ROLES, RunPlan
from octlearn.prepare.dataset import DataRole
from octlearn.scans.table import has_volume_label, mask_missing_slices


def package_model(
    plan: RunPlan,
    model: SerializedModel,
    diagnostics: RunDiagnostics,
    history: list[dict[str, Any]],
    class_map: Mapping[str, str],
    seed: int,
) -> tuple[ModelCard, dict[str, bytes], TrainingRecord]:
    """Return the card, the content of each other file, and the training record."""
    files = dict(model.files)
    if diagnostics.feature_distribution:
        files[DISTRIBUTION_FILE] = diagnostics.feature_distribution.to_bytes()
    versions = {name: importlib.metadata.version(name) for name in (*model.libraries, "numpy", "scikit-learn")}
    scan_counts = {role: len(table) for role, table in plan.tables.items()}
    card = ModelCard(
        kind=model.kind,
        classes=plan.classes.predicted,
        healthy=plan.classes.healthy,
        multilabel=plan.classes.is_multilabel,
        class_map=class_map,
        preprocessing=plan.config.settings.preprocessing,
        recipe={"method": plan.config.method, **model.recipe, "scans": scan_counts},
        seed=seed,
        libraries={"octlearn": __version__, **versions},
        weights_license=model.weights_license,
        about=plan.config.encoder.card.about[:1] if plan.config.encoder else [],
        credits=plan.config.encoder.card.credits if plan.config.encoder else [],
        trust=diagnostics.reliability,
        files={name: compute_checksum(content) for name, content in files.items()},
    )
    return card, files, _build_record(plan, list(card.files.values()), history)


def list_suspects(diagnostics: RunDiagnostics) -> pd.DataFrame:
    """Return the table of `MODEL.suspects.csv`."""
    labels = diagnostics.out_of_fold_predictions
    # With a column named `label`, the file would be taken for a label sheet.
    columns = {"label": "labeled_as", "predicted_label": "looks_like", "label_error_score": "doubt"}
    slices = mask_missing_slices(labels.slice).mask(has_volume_label(labels))
    return labels.assign(slice=slices)[["path", "slice", "volume", "patient", *columns]].rename(columns=columns)


def _build_record(plan: RunPlan, checksums: list[str], history: list[dict[str, Any]]) -> TrainingRecord:
    def build_manifest(*roles: DataRole) -> DatasetManifest:
        tables = [table for role, table in plan.tables.items() if role in roles]
        return DatasetManifest.from_table(pd.concat(tables).drop_duplicates("image")) if tables else DatasetManifest()

    record = TrainingRecord(
        model=checksums,
        labeled=build_manifest(DataRole.LABELED, DataRole.VALIDATION),
        unlabeled=build_manifest(*UNLABELED_ROLES),
        source=build_manifest(DataRole.SOURCE),
        has_source=bool(plan.source_model) or DataRole.SOURCE in plan.tables,
        history=history,
    )
    if DataRole.LABELED in plan.tables:
        record.labels = _list_labels(plan.tables[DataRole.LABELED])
    if plan.config.encoder:
        inherited = plan.config.encoder.record
        record.has_unknown_source = not inherited or inherited.has_unknown_source
        if inherited:
            record.source = record.source.merge(inherited.labeled).merge(inherited.source)
            record.pretraining = inherited.pretraining
            record.unlabeled = record.unlabeled.merge(inherited.unlabeled)
            record.inherited_patients = inherited.learned_patients
    return record


def _list_labels(table: pd.DataFrame) -> list[dict[str, str]]:
    columns = ["path", "label", "patient", "slice", "volume", "eye", "visit", "label_of", "drawn"]
    cells = table.assign(slice=mask_missing_slices(table.slice))[columns].astype("string").fillna("")
    # JSON can't hold the lone surrogates of an undecodable file name.
    rows = cells.to_dict("records")
    return [{name: cell.encode(errors="replace").decode() for name, cell in row.items() if cell} for row in rows]
