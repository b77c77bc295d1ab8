"""A study's results as the sections of one page."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from octlearn.metrics.classification import compute_confusion_matrix
from octlearn.metrics.evaluation import get_labels_and_probabilities
from octlearn.report import plots
from octlearn.report.page import Section, render_page
from octlearn.studies.results import METRICS, Results, get_table_classes
from octlearn.studies.spec import Study, Task
from octlearn.studies.trials import BY_PATIENT, BY_SCAN

_TITLES = {name: name.replace("_", " ").capitalize() for name in METRICS} | {"auc": "AUC", "mcc": "MCC"}
_HOW_TO_READ = (
    "Figures are means ± standard deviations over runs, in percent except for AUC and MCC. Precision, sensitivity, "
    "specificity and AUC are {average} means over the classes. A published figure follows ours in brackets. "
    "The p-values compare balanced accuracy with the reference's, paired over runs and over patients, "
    "with Holm's correction."
)
_LEAKY = "A split by scan puts one patient on both sides. Its figures are too high, and only for comparing with papers."


def render_study_page(study: Study, results: Results) -> str:
    intro = [study.about, _HOW_TO_READ.format(average=study.average), *results.notes]
    sections = [Section("About", list(filter(None, intro))), *_build_domain_bias_sections(study, results.summary)]
    for task in study.tasks:
        if (results.summary.task == task.name).any():
            sections.append(_build_task_section(task, results))
    if len(results.graders):
        percentages = {
            name: results.graders[name].map("{:.1%}".format) for name in results.graders.select_dtypes(float)
        }
        table = results.graders.assign(**percentages).rename(columns=lambda name: name.replace("_", " ").capitalize())
        sections.append(Section("Graders", ["Each method is scored on the scans that the grader labeled."], table))
    return render_page(study.title, sections)


def format_comparison_table(summary: pd.DataFrame, metrics: list[str] = METRICS) -> pd.DataFrame:
    """Format `summary` as text, with only the columns that distinguish its rows."""
    varying = [name for name in ("task", "test", "split", "labels", "setting", "value") if summary[name].nunique() > 1]
    table = summary[["method", *varying]].rename(columns=str.capitalize)
    rows = summary.to_dict("records")
    if "test" in varying:
        table["Test"] = summary.test.replace("", "own")
    table["Labels read"] = summary.labels_read.round().astype(int)
    table["Runs"] = summary.runs
    for name in metrics:
        table[_TITLES[name]] = [_format_cell(row, name) for row in rows]
    for name, title in (("p_over_runs", "p (runs)"), ("p_over_patients", "p (patients)")):
        table[title] = [
            "reference"
            if row["method"] == row["reference"]
            else "undefined"
            if pd.isna(row[name])
            else f"{row[name]:.2g}"
            for row in rows
        ]
    return table.assign(Seconds=summary.seconds.round().astype(int))


def _format_cell(row: Mapping[Any, Any], name: str) -> str:
    def format_number(value: Any) -> str:
        return f"{value:.3f}" if name in ("auc", "mcc") else f"{100 * value:.1f}"

    mean, std, published = row[name], row[f"{name}_deviation"], row.get(f"published_{name}")
    text = "undefined" if pd.isna(mean) else format_number(mean) + ("" if pd.isna(std) else f" ± {format_number(std)}")
    return text if pd.isna(published) else f"{text} [{format_number(published)}]"


def _build_domain_bias_sections(study: Study, summary: pd.DataFrame) -> Iterator[Section]:
    training_sets = {task.name: task.train for task in study.tasks if task.also_test}
    cross_tested = summary[summary.task.isin(training_sets)]
    for (method, split, labels, _, value), rows in cross_tested.groupby(
        ["method", "split", "labels", "setting", "value"], sort=False
    ):
        cells: dict[str, dict[str, str]] = {}
        for row in rows.to_dict("records"):
            cells.setdefault(row["task"], {})[f"Tested on {row['test'] or training_sets[row['task']]}"] = _format_cell(
                row, "accuracy"
            )
        matrix = pd.DataFrame.from_dict(cells, "index").sort_index(axis=1).fillna("").rename_axis("Model").reset_index()
        about = (
            f"Accuracy of {method} {value} with {labels} labels. A model's own data set is scored on its held-out part."
        )
        yield Section(f"Domain bias, split {split}", [about], matrix)


def _build_task_section(task: Task, results: Results) -> Section:
    summary = results.summary[results.summary.task == task.name]
    section = Section(task.name, table=format_comparison_table(summary))
    if (summary.split == BY_SCAN).any():
        section.paragraphs.append(_LEAKY)
    if task.transductive:
        section.paragraphs.append("Training saw the test scans, without their labels.")
    if task.published:
        section.paragraphs.append("Where no figure is in brackets, the published one is not available.")
    for entry in (entry for entry in task.published if entry.method not in set(summary.method)):
        section.paragraphs.append(f"Published accuracy of {entry.method}: {entry.accuracy:.1%}.")

    def select_own_test(table: pd.DataFrame) -> pd.DataFrame:
        return table[(table.task == task.name) & (table.test == "") & (table.split == BY_PATIENT)]

    runs, scans = select_own_test(results.runs), select_own_test(results.predictions)
    if len(runs):
        _add_trends(section, runs)
    if len(runs) and not runs.setting.any():
        budgets = list(dict.fromkeys(runs.labels))
        labels = next((budget for budget in reversed(budgets) if budget != "all"), "all")
        _add_errors(section, scans[scans.labels == labels], labels)
    if embeddings := results.embeddings.get(task.name):
        section.figures["t-SNE of the features. source-only shows them before any adaptation."] = plots.plot_embeddings(
            embeddings
        )
    return section


def _add_trends(section: Section, runs: pd.DataFrame) -> None:
    for (setting, labels), rows in runs[runs.setting != ""].groupby(["setting", "labels"], sort=False):
        section.figures[f"Sweep of {setting}, with {labels} labels."] = plots.plot_trends(
            rows.assign(x=rows.value), setting, {}
        )
    budgeted = runs[runs.labels != "all"]
    if runs.labels.nunique() > 1 and not runs.setting.any():
        bounds = runs[runs.labels == "all"].groupby("method").balanced_accuracy.mean().to_dict()
        section.figures["Label curve."] = plots.plot_trends(budgeted.assign(x=budgeted.labels), "Labels", bounds)


def _add_errors(section: Section, scans: pd.DataFrame, labels: str) -> None:
    classes = get_table_classes(scans)
    pooled = {
        str(name): get_labels_and_probabilities(rows.fillna(0), classes)
        for name, rows in scans.groupby("method", sort=False)
    }
    scope = f"all runs with {labels} labels, split by patient"
    if scans.label.nunique() > 1:
        section.figures[f"ROC curves: the mean of the one-vs-rest curves, over {scope}."] = plots.plot_mean_roc_curves(
            pooled
        )
    matrices = {name: compute_confusion_matrix(*pair) for name, pair in pooled.items()}
    section.figures[f"Confusion matrices, over {scope}."] = plots.plot_confusion_matrices(matrices, classes)
