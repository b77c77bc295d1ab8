"""The parts of a model's report, in words for a clinician."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

import pandas as pd

from octlearn._version import __version__
from octlearn.metrics.calibration import compute_reliability_bins
from octlearn.metrics.evaluation import Evaluation, get_decisions_and_probabilities, get_probability_columns
from octlearn.model.card import ModelCard
from octlearn.model.saved import SavedModel
from octlearn.report import plots
from octlearn.report.page import Section
from octlearn.scans.findings import encode_findings

MAP_LEGEND = "Red to yellow marks where the model saw signs of the class named in the caption. Faint means few signs."
TERMS = (
    "Sensitivity is the share of a class that is found, and balanced accuracy is its mean over the classes. "
    "Specificity is the share of the rest not taken for that class, and precision the share of its calls that "
    "are right. AUC and MCC are 1 for a perfect model."
)


def build_data_section(tables: Mapping[str, pd.DataFrame]) -> Section:
    rows = [
        {"Scans": title, "Count": len(table), "Known patients": len(set(table.patient) - {""})}
        | {f"{label} ": count for label, count in table.label.value_counts().sort_index().items() if label}
        for title, table in tables.items()
    ]
    return Section("The data", table=pd.DataFrame(rows, dtype=object).fillna(""))


def build_results_sections(evaluation: Evaluation) -> list[Section]:
    headline = "; ".join(f"{title}: {text}" for title, text in evaluation.format_headline().items())
    paragraphs = [f"{headline}.", evaluation.format_counts(), evaluation.format_review(), *evaluation.notes, TERMS]
    sections = [Section("Results", paragraphs, evaluation.format_class_table().reset_index(names="Class"))]
    if evaluation.screening:
        sections.append(Section("Screening", [str(evaluation.screening)]))
    if evaluation.predictive_values:
        about = (
            "PPV is the share of positive results that are right, and NPV that of negative ones, at this prevalence."
        )
        sections.append(
            Section("Predictive values", [about], evaluation.format_predictive_table().reset_index(names="For"))
        )
    if evaluation.by:
        sections.append(
            Section(f"By {evaluation.by}", table=evaluation.format_group_table().reset_index(names="Group"))
        )
    return sections


def build_errors_section(evaluation: Evaluation, paragraphs: list[str]) -> Section:
    table, classes, figures = evaluation.table, evaluation.classes, {}
    if not evaluation.is_multilabel:
        matrix = plots.plot_confusion_matrices({"": evaluation.scores.confusion}, classes, shows_counts=True)
        side = max(4, 0.5 * len(classes))
        matrix.set_size_inches(side, side)
        figures["Confusion matrix: what each true class was taken for"] = matrix
    if table.label.nunique() > 1:
        probabilities = table[get_probability_columns(classes)].to_numpy(float)
        curves = plots.plot_class_roc_curves(encode_findings(table.label, classes), probabilities, classes)
        figures["ROC: the nearer to the top left, the better"] = curves
    bins = compute_reliability_bins(*get_decisions_and_probabilities(table, classes, evaluation.is_multilabel))
    figures["Reliability: dots on the line mean honest confidence"] = plots.plot_reliability_diagram(bins)
    counts = evaluation.format_confusion_table().reset_index(names="True class")
    return Section("What is taken for what", paragraphs, counts, figures)


def build_model_sections(model: SavedModel) -> list[Section]:
    """Return the sections on the model's training and limits, which end every report."""
    history = model.record.history if model.record else []
    return [_build_training_section(model, history), _build_limits_section(model.card)]


def _build_training_section(model: SavedModel, history: Sequence[Mapping[str, Any]]) -> Section:
    card = model.card
    settings = card.recipe.get("settings", {})
    network = f", on {settings['backbone']}, for {settings['steps']:,} steps" if "steps" in settings else ""
    caption = "Accuracy on the training labels shows that the model learned them, not how it does on new patients"
    figures = {caption: plots.plot_training_curves(history)} if history else {}
    paragraphs = [
        f"Method {card.recipe['method']}{network}, with seed {card.seed}.",
        f"The SHA-256 of its model.json is {model.compute_hash()}. It was trained with "
        f"octlearn {card.libraries.get('octlearn')}.",
        f"This report was made with octlearn {__version__} on {date.today()}.",
    ]
    return Section("Training", paragraphs, figures=figures)


def _build_limits_section(card: ModelCard) -> Section:
    paragraphs = [
        f"The model knows only these classes: {', '.join(card.classes)}. Any other disease is still given one of them. "
        "The review column catches some such scans, and misses others.",
        "It was made for one scanner and one group of patients. Measure it again before using it on any other.",
        "Its confidence suits the mix of diseases that it was trained on. Where a disease is rarer, more of its calls "
        "are false alarms."
        if card.format > 1
        else "Its probabilities are not calibrated, as it comes from an early release. Train it again.",
        "A map shows what moved the model. It is not an outline of a lesion, and a plausible map is no proof.",
        "This page shows scans and their file names. Share it only as you would share those.",
    ]
    return Section("Limits", [*card.about, *paragraphs, *card.credits])
