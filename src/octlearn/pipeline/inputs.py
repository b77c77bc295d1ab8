"""Selection of the scans that a run may learn from, out of the DATA that `train` is given."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from octlearn.errors import OctlearnError
from octlearn.model.record import DatasetManifest
from octlearn.model.saved import SavedModel
from octlearn.pipeline.source_model import SourceModel, load_source_model
from octlearn.prepare.store import ImageStore
from octlearn.scans.classes import apply_class_map, map_class_names, validate_class_map
from octlearn.scans.loading import Columns, ScanSource, load_scans
from octlearn.scans.names import normalize_patient_id
from octlearn.scans.sheets.columns import validate_column_headers
from octlearn.scans.table import (
    Scans,
    create_table,
    format_unreadable,
    is_excluded,
)
from octlearn.utils.logging import log_info, log_warning
from octlearn.utils.text import format_count, format_truncated_list


@dataclass(frozen=True)
class ListedInputs:
    """The inputs before any pixel is read. One that was not given has no scans."""

    target: Scans
    unlabeled: Scans
    source: Scans
    validation: Scans
    source_model: SourceModel | None = None


@dataclass(frozen=True)
class Inputs:
    """Tables of the scans in `store`. The target's unlabeled scans have an empty label."""

    store: ImageStore
    target: pd.DataFrame
    source: pd.DataFrame
    validation: pd.DataFrame


def list_inputs(
    data: ScanSource,
    unlabeled: ScanSource | None,
    source: ScanSource | SavedModel | None,
    validation: ScanSource | None,
    class_map: Mapping[str, str],
    pattern: str | None,
    columns: Columns = None,
) -> ListedInputs:
    """List `train`'s inputs, unify their class names, and drop test patients and excluded scans."""

    def load_input(given: ScanSource | None, pattern: str | None, *, labels: bool, patients: bool = True) -> Scans:
        if given is None:
            return Scans("", create_table([]))
        scans = load_scans(given, pattern, columns, labels=labels, patients=patients, requires_columns=False)
        if labels:
            scans.report.raise_if_unreadable()
        return scans

    target, extra = load_input(data, pattern, labels=True), load_input(unlabeled, pattern, labels=False)
    model, held_out = load_source_model(source), load_input(validation, pattern, labels=True)
    # A source is another site's, so neither the user's naming scheme nor their patient ids apply to it.
    public = load_input(None if model or isinstance(source, SavedModel) else source, None, labels=True, patients=False)
    headers = [header for scans in (target, extra, held_out, public) for header in scans.report.sheet_headers]
    validate_column_headers(columns or {}, headers)
    model_classes = model.classes if model else []
    validate_class_map(class_map, [*target.table.label, *public.table.label, *held_out.table.label, *model_classes])

    test_patients = _get_test_patients(target) | _get_test_patients(extra)
    extra = _filter_trainable(_drop_listed_scans(extra, target), test_patients)
    target = apply_class_map(_filter_trainable(target, test_patients), class_map)
    public = apply_class_map(_filter_trainable(public, _get_test_patients(public)), class_map, target.table.label)
    class_names = map_class_names(model_classes, class_map, target.table.label)
    class_names = {old: new for old, new in class_names.items() if new}
    known_names = [*class_names.values(), *public.table.label, *target.table.label]
    held_out = apply_class_map(_filter_trainable(held_out, test_patients), class_map, known_names)
    if not len(target):
        raise OctlearnError(f"{target.name}: no scan is left to train on. Give scans outside the test split.")
    for scans in (public, held_out):
        if scans.name and not scans.table.label.any():
            raise OctlearnError(f"{scans.name}: no labels found. Give class directories, or a sheet with path,label.")
    public, held_out = (scans.filter_rows(scans.table.label != "") for scans in (public, held_out))
    return ListedInputs(target, extra, public, held_out, SourceModel(model, class_names) if model else None)


def read_inputs(listed: ListedInputs, store: ImageStore) -> Inputs:
    """Read the scans into `store`, and drop those that repeat another input's."""
    target, extra, source, validation = (
        _read_scans(scans, store) for scans in (listed.target, listed.unlabeled, listed.source, listed.validation)
    )
    if not len(target):
        raise OctlearnError(f"{listed.target.name}: it has no readable OCT scan. Give B-scans.")
    # The unlabeled directory often contains the labeled scans too.
    extra = extra[~extra.digest.isin(target.digest) & ~extra.digest.isin(validation.digest)]
    target = pd.concat([target, extra], ignore_index=True) if len(extra) else target
    if len(source):
        is_repeated = DatasetManifest.from_table(target).contains_scans(source)
        if is_repeated.any():
            log_info(f"Left out of the source, as repeats of the target's: {format_count(is_repeated.sum(), 'scan')}.")
        source = source[~is_repeated]
    inputs = Inputs(store, target, source, validation)
    return _exclude_validation_patients(inputs, listed.validation.name) if len(validation) else inputs


def _read_scans(scans: Scans, store: ImageStore) -> pd.DataFrame:
    """An unreadable file is an error if it has a label, and is otherwise named and left out."""
    result = store.add_scans(scans)
    if scans.table.path[scans.table.label != ""].isin(result.unreadable).any():
        return result.require_all()
    if result.unreadable:
        log_warning(f"Left out of the unlabeled scans: {format_unreadable(result.unreadable)}")
    return result.table


def _drop_listed_scans(extra: Scans, target: Scans) -> Scans:
    """Keep the unlabeled directory from bringing back scans that the target's own rows leave out."""
    listed = set(zip(target.table.path, target.table.frame, strict=True)) if target.arrays is None else set()
    keys = zip(extra.table.path, extra.table.frame, strict=True)
    return extra.filter_rows(np.array([key not in listed for key in keys], bool))


def _get_test_patients(scans: Scans) -> set[str]:
    return set(map(normalize_patient_id, scans.table.patient[scans.table.split == "test"])) - {""}


def _filter_trainable(scans: Scans, test_patients: set[str]) -> Scans:
    table = scans.table
    in_test = (table.split == "test").to_numpy()
    is_test_patient = table.patient.map(normalize_patient_id).isin(test_patients).to_numpy() & ~in_test
    has_status = is_excluded(table).to_numpy() & ~in_test & ~is_test_patient
    masks = {"in the test split": in_test, "of test patients": is_test_patient, "ungradable or excluded": has_status}
    if dropped := [f"{format_count(mask.sum(), 'scan')} {reason}" for reason, mask in masks.items() if mask.any()]:
        log_info(f"{scans.name}: left out of training: {', '.join(dropped)}.")
    return scans.filter_rows(~(in_test | is_test_patient | has_status))


def _exclude_validation_patients(inputs: Inputs, validation_name: str) -> Inputs:
    manifest, target = DatasetManifest.from_table(inputs.validation), inputs.target
    is_shared = manifest.contains_patients(target.patient) | manifest.contains_scans(target)
    shared_paths = target.path[is_shared & (target.label != "")]
    if len(shared_paths):
        raise OctlearnError(
            f"{validation_name}: it shares patients or scans with the training labels, such as "
            f"{format_truncated_list(shared_paths, 2)}. Separate them with `octlearn split`."
        )
    return replace(inputs, target=target[~is_shared])
