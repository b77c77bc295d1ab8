"""The selection of the scans that `evaluate` may score, with an account of each exclusion."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from octlearn.errors import OctlearnError
from octlearn.model.saved import SavedModel
from octlearn.scans.classes import apply_class_map, validate_class_map
from octlearn.scans.findings import has_several_findings, list_findings
from octlearn.scans.table import REVIEWED, Scans, is_excluded
from octlearn.utils.text import format_count, format_truncated_list


@dataclass
class Flow:
    """The steps from the files found to the units scored, and the notes that tell the user of exclusions."""

    steps: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add_step(self, count: int, unit: str, description: str) -> None:
        if count:
            self.steps.append({"count": int(count), "unit": unit, "description": description})

    def add_exclusion(self, count: int, unit: str, reason: str, is_noted: bool = True) -> None:
        self.add_step(count, unit, f"excluded: {reason}")
        if count and is_noted:
            self.notes.append(f"Not scored: {format_count(int(count), unit)} {reason}.")

    def exclude_scans(self, scans: Scans, mask: pd.Series, reason: str) -> Scans:
        self.add_exclusion(mask.sum(), "scan", reason)
        return scans.filter_rows(~mask)


def select_test_scans(
    scans: Scans, model: SavedModel, class_map: Mapping[str, str], per: str | None, flow: Flow
) -> tuple[Scans, str]:
    """Return the scans to predict, with their row in `scans` as `loaded_index`, and the unit in which to score them."""
    scans.report.raise_if_unreadable()
    validate_class_map(class_map, scans.table.label)
    skipped_counts = {kind: count for kind, count in scans.report.skipped_counts.items() if kind != "vendor record"}
    flow.add_step(scans.table.path.nunique() + sum(skipped_counts.values()), "file", "found")
    for kind, count in skipped_counts.items():
        flow.add_exclusion(count, "file", kind, is_noted=False)
    flow.add_exclusion(scans.report.skipped_counts["vendor record"], "record", "with no macular B-scan", is_noted=False)
    flow.add_step(len(scans), "scan", "listed")

    scans = replace(scans, table=scans.table.assign(loaded_index=scans.table.index))
    if (scans.table.split == "test").any():
        scans = flow.exclude_scans(scans, scans.table.split != "test", "outside the test split")
    mapped = apply_class_map(scans, {**model.card.class_map, **class_map}, model.classes)
    flow.add_exclusion(len(scans) - len(mapped), "scan", "of classes that --map leaves out")
    scans = flow.exclude_scans(mapped, is_excluded(mapped.table), "marked ungradable or excluded")
    _validate_labels(scans, model)
    is_reviewed = (scans.table.drawn == REVIEWED) & (scans.table.label != "")
    scans = flow.exclude_scans(scans, is_reviewed, "labeled with a prediction in view, which is no independent test")
    if not scans.table.label.any():
        raise OctlearnError(
            f"{scans.name}: every label was given with a prediction in view, so none can test a model. "
            "Label a test set with `octlearn label DATA --random --model MODEL`."
        )
    per = per or _get_label_unit(scans.table, model, flow.notes)
    # A volume is predicted from all its slices, labeled or not.
    return flow.exclude_scans(scans, (scans.table.label == "") & (per == "scan"), "with no label"), per


def _validate_labels(scans: Scans, model: SavedModel) -> None:
    labels = scans.table.label
    if not labels.any():
        raise OctlearnError(f"{scans.name}: no labels found. Give class directories or a sheet, or use `predict`.")
    if has_several_findings(labels) and not model.card.multilabel:
        raise OctlearnError(
            f"{scans.name}: some labels have several findings, but the model gives each scan one class. Train it on "
            "such labels, or leave a finding out with --map NAME=."
        )
    if unknown := sorted(set(list_findings(labels)) - set(model.classes)):
        raise OctlearnError(
            f"{scans.name}: the model has no class {format_truncated_list(unknown)}; it knows "
            f"{', '.join(model.classes)}. Rename a class with --map {unknown[0]}=NAME, or leave it out with "
            f"--map {unknown[0]}=."
        )


def _get_label_unit(table: pd.DataFrame, model: SavedModel, notes: list[str]) -> str:
    """Return the unit for which most disease labels were given. A healthy label holds for every slice anyway."""
    labeled = table[table.label != ""]
    diseased = labeled[labeled.label != model.card.healthy]
    units = (diseased if len(diseased) else labeled).label_of
    if model.card.healthy is None or (units == "slice").mean() > 0.5:
        return "scan"
    unit = "eye" if (labeled.label_of == "eye").any() else "volume"
    notes.append(f"The labels are per {unit}, so each {unit} was scored once. --per scan scores the slices instead.")
    return unit
