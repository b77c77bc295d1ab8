"""The report of `evaluate`."""

from pathlib import Path

import pandas as pd

from octlearn.inference.aggregation import group_rows
from octlearn.inference.tables import compute_disease_probability
from octlearn.metrics.evaluation import Evaluation
from octlearn.model.saved import SavedModel
from octlearn.pipeline.case_gallery import MAX_CASES, build_case_section
from octlearn.report import sections
from octlearn.report.attachments import write_attachments
from octlearn.report.cohort import build_cohort_sections, build_flow_section
from octlearn.report.page import render_page
from octlearn.scans.table import Scans
from octlearn.utils.atomic import write_text


def write_evaluation_report(
    path: Path, model: SavedModel, evaluation: Evaluation, units: pd.DataFrame, scored: Scans
) -> None:
    """Write the HTML page.

    Args:
        path: The file to write.
        model: The model that was scored.
        evaluation: Its metrics.
        units: The result of `aggregate_predictions` for `scored`, including unlabeled units.
        scored: The scans, with their predictions.
    """
    errors = units[(units.label != "") & (units.label != units.prediction)].nlargest(MAX_CASES, "confidence")
    captions = [
        f"Labeled {row.label}, predicted {row.prediction} ({row.confidence:.0%})" for row in errors.itertuples()
    ]
    rows = scored.table.set_index("loaded_index").loc[units.loaded_index[units.label != ""]]
    columns = (
        scored.report.user_columns.reindex(rows.index)
        .rename(columns={"eye": "eye ", "scanner": "scanner "})
        .join(rows[["eye", "scanner"]])
        .reset_index(drop=True)
    )
    shown = list(errors.index)
    if evaluation.per != "scan":
        # A volume or eye is represented by its least healthy slice.
        members, risk = group_rows(scored.table, evaluation.per), compute_disease_probability(model, scored.table)
        shown = [members[index][risk[members[index]].argmax()] for index in shown]
    about = "The most confident errors. Some may be errors of the label." if shown else "There were none."
    parts = [
        *sections.build_results_sections(evaluation),
        build_flow_section(evaluation),
        *build_cohort_sections(evaluation, columns),
        sections.build_errors_section(evaluation, []),
        build_case_section("The worst errors", about, model, scored.select_rows(shown), captions),
        *sections.build_model_sections(model),
    ]
    write_attachments(path, parts)
    write_text(path, render_page(f"Evaluation of {model.path.name if model.path else 'a model'}", parts))
