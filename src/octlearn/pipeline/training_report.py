"""The files that `train` writes next to a model: the report, the suspect labels and the validation curves."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from octlearn.metrics.evaluation import Evaluation, estimate_table_metrics
from octlearn.model.saved import REPORT_SUFFIX, SUSPECTS_SUFFIX, SavedModel
from octlearn.pipeline.case_gallery import MAX_CASES, build_case_section
from octlearn.pipeline.diagnostics import RunDiagnostics
from octlearn.pipeline.packaging import list_suspects
from octlearn.pipeline.plan import UNLABELED_ROLES, RunPlan
from octlearn.prepare.dataset import DataRole
from octlearn.report import sections
from octlearn.report.page import Section, render_page
from octlearn.report.plots import plot_accuracy_curves, render_png
from octlearn.scans.sheets.io import write_sheet
from octlearn.scans.table import Scans, encode_patient_ids
from octlearn.utils.atomic import write_bytes, write_text
from octlearn.utils.logging import log_info
from octlearn.utils.paths import get_sidecar_path


def write_sidecar_files(
    model_directory: Path, model: SavedModel, plan: RunPlan, diagnostics: RunDiagnostics, target: Scans
) -> None:
    if DataRole.VALIDATION in plan.tables and model.record:
        curves_path = get_sidecar_path(model_directory, ".curves.png")
        write_bytes(curves_path, render_png(plot_accuracy_curves(model.record.history)))
        log_info(f"Training and validation accuracy are plotted in {curves_path}.")
    write_sheet(list_suspects(diagnostics), get_sidecar_path(model_directory, SUSPECTS_SUFFIX))

    tables = {
        role.title(): table.assign(label="") if role in UNLABELED_ROLES else table
        for role, table in plan.tables.items()
    }
    # A method that reads only the source shows the source's scans, which are never arrays.
    scans = target if plan.tables.keys() - {DataRole.SOURCE, DataRole.VALIDATION} else replace(target, arrays=None)
    parts = [Section("How far to trust it", model.card.trust.format_summary()), sections.build_data_section(tables)]
    if model.card.trust.estimate:
        parts += _build_cross_validation_sections(
            model, diagnostics.out_of_fold_predictions, model.card.trust.estimate.is_exact
        )
    parts += [_build_suspects_section(model, diagnostics, scans), *sections.build_model_sections(model)]
    page = render_page(f"Training of {model_directory.name}", parts)
    write_text(get_sidecar_path(model_directory, REPORT_SUFFIX), page)


def _build_cross_validation_sections(model: SavedModel, out_of_fold: pd.DataFrame, is_exact: bool) -> list[Section]:
    table = out_of_fold[out_of_fold.is_new].rename(columns={"predicted_label": "prediction"})
    scores = estimate_table_metrics(table, model.classes, model.card.multilabel)
    evaluation = Evaluation(model.classes, "label", int(encode_patient_ids(table).max()) + 1, scores, table)
    judge = "the same training, repeated ten times," if is_exact else "a simple (linear) classifier"
    about = (
        "The model has learned all your labels, so they can't test it. These figures are from cross-validation: "
        f"{judge} judged each patient without their labels. Only new patients can test the model."
    )
    class_table = evaluation.format_class_table().reset_index(names="Class")
    return [
        Section("Cross-validation", [about, evaluation.format_counts(), sections.TERMS], class_table),
        sections.build_errors_section(evaluation, ["These too are from cross-validation."]),
    ]


def _build_suspects_section(model: SavedModel, diagnostics: RunDiagnostics, scans: Scans) -> Section:
    out_of_fold = diagnostics.out_of_fold_predictions
    if len(out_of_fold):
        title = "Labels to check again"
        shown = out_of_fold[out_of_fold.label != out_of_fold.predicted_label].head(MAX_CASES)
        captions = [f"Labeled {row.label}, but looks like {row.predicted_label}" for row in shown.itertuples()]
        about = "The worst errors in cross-validation. Each is a wrong label or a hard scan."
        about = about if len(shown) else "Cross-validation agrees with all labels."
    else:
        title, shown = "The least confident scans", diagnostics.sample.nsmallest(MAX_CASES, "confidence")
        about, captions = "With no labels there are no known errors. Look at these first.", ["Unlabeled"] * len(shown)
    return build_case_section(title, about, model, replace(scans, table=shown), captions)
