"""`evaluate`: score a model on labeled scans of patients that it has not learned from."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from octlearn.errors import OctlearnError
from octlearn.inference.leakage import check_overlap
from octlearn.inference.options import parse_threshold, validate_screening_option
from octlearn.inference.tables import aggregate_predictions, compute_referral_score, predict_rows
from octlearn.metrics.evaluation import ANY_DISEASE, Evaluation, estimate_table_metrics
from octlearn.metrics.predictive_values import PredictiveValues, compute_predictive_values
from octlearn.metrics.screening import Screening, Threshold, compute_rates, evaluate_threshold, select_threshold
from octlearn.model.saved import SavedModel, open_model
from octlearn.pipeline.evaluation_inputs import Flow, select_test_scans
from octlearn.prepare.store import ImageStore
from octlearn.report.output_path import get_attachment_directory, validate_report_path
from octlearn.scans.findings import encode_findings
from octlearn.scans.loading import Columns, ScanSource, load_scans
from octlearn.scans.names import normalize_class_name
from octlearn.scans.subgroups import bin_numeric_values
from octlearn.scans.table import encode_patient_ids, has_selection_bias
from octlearn.utils.paths import StrPath, to_absolute_path
from octlearn.utils.text import format_count

_MAX_GROUPS = 1000


def evaluate(
    model: SavedModel | StrPath,
    data: ScanSource,
    *,
    per: str | None = None,
    by: str | None = None,
    sensitivity: float | None = None,
    threshold: float | str | None = None,
    prevalence: float | Mapping[str, float | str] | None = None,
    report: StrPath | None = None,
    map: Mapping[str, str] | None = None,
    pattern: str | None = None,
    columns: Columns = None,
    skip_trained: bool = False,
    other_site: bool = False,
) -> Evaluation:
    """Score a model on labeled scans. Patients whose labels it learned are refused.

    Args:
        model: A model, its directory, or "starter".
        data: A directory or a label sheet.
        per: "scan", "volume" or "eye". The default is the threshold's unit, or else the unit of the labels.
        by: A column by which to break the metrics down.
        sensitivity: Select the referral threshold that reaches this sensitivity, in [0, 1].
        threshold: Measure this referral threshold instead.
        prevalence: That of any disease, or of each named class, at which to give PPV and NPV.
        report: An HTML file to write. Its tables and plots also go into the directory `NAME.files`.
        map: New names of classes. An empty name leaves the class out.
        pattern: A naming scheme for the paths, which replaces all inference from them.
        columns: The sheet's header for a role, such as `{"patient": "Hospital No"}`.
        skip_trained: Leave out the patients that the model learned from, instead of raising.
        other_site: Equal patient ids denote different people. Repeated scans are still refused.

    Returns:
        The metrics with their 95% intervals, and the scored rows.
    """
    model = open_model(model)
    cutoff, per = parse_threshold(model, threshold, per)
    if sensitivity is not None:
        validate_screening_option(model, "--sensitivity", sensitivity)
        if cutoff is not None:
            raise OctlearnError("Give --sensitivity to select a threshold, or --threshold to try one, but not both.")
    report_path = None if report is None else to_absolute_path(report)
    if report_path:
        validate_report_path(report_path)
        get_attachment_directory(report_path)

    prevalences = _parse_prevalences(model, prevalence)

    record, flow = model.record, Flow(notes=model.card.trust.format_collapse())
    scans, per = select_test_scans(load_scans(data, pattern, columns, group_by=by), model, map or {}, per, flow)
    store = ImageStore(model.card.preprocessing)
    readable = store.add_scans(scans).require_all()
    flow.add_exclusion(len(scans) - len(readable), "scan", "that are other images, such as fundus photos")
    overlap = check_overlap(record, readable, scans.name, skip_trained, other_site)
    flow.add_exclusion(len(readable) - len(overlap.table), "scan", "of patients that were trained on", is_noted=False)
    scored = predict_rows(model, overlap.table, enumerate(store.iter_scans(overlap.table))).table
    units = aggregate_predictions(model, scored, per)
    table = units[units.label != ""].reset_index(drop=True)
    if per != "scan":
        flow.add_step(len(scored), "scan", f"predicted, in {format_count(len(units), per)}")
    flow.add_exclusion(len(units) - len(table), per, "with no label")
    flow.add_step(len(table), per, "scored")
    if not len(table):
        raise OctlearnError(
            f"{scans.name}: no {per} with a label is left to score. Give labeled scans of new patients."
        )

    patients = encode_patient_ids(table.assign(frame=table.index))
    score_rows = partial(estimate_table_metrics, classes=model.classes, is_multilabel=model.card.multilabel)
    groups = table.groupby(bin_numeric_values(table.group)).indices if by is not None else {}
    if len(groups) > _MAX_GROUPS:
        raise OctlearnError(f"--by {by} has {len(groups):,} values, past the limit of {_MAX_GROUPS:,}. Use another.")
    evaluation = Evaluation(
        classes=model.classes,
        per=per,
        patients=int(patients.max()) + 1,
        scores=score_rows(table),
        table=table.drop(columns="loaded_index"),
        overlap=overlap.summary,
        flow=flow.steps,
        notes=flow.notes + overlap.notes + _list_caveats(scored, table, per),
        by=by,
        groups={name: score_rows(table.iloc[rows]) for name, rows in groups.items()},
        screening=_measure_screening(model, table, patients, per, sensitivity, cutoff),
    )
    evaluation = replace(
        evaluation, predictive_values=_measure_predictive_values(model, evaluation, patients, prevalences)
    )
    if report_path:
        from octlearn.pipeline.evaluation_report import write_evaluation_report

        write_evaluation_report(report_path, model, evaluation, units, replace(scans, table=scored))
    return evaluation


def _list_caveats(scored: pd.DataFrame, table: pd.DataFrame, per: str) -> list[str]:
    caveats = []
    if unidentified_count := int((table.patient == "").sum()):
        caveats.append(
            f"No patient id for {format_count(unidentified_count, per)}. Each volume or single scan counts as a new "
            "patient, so the intervals may be too narrow."
        )
    if per == "scan" and scored.label_of.isin(["volume", "eye"]).any():
        caveats.append("Slices were scored against their volume's or eye's label, which not all may show. See --per.")
    if has_selection_bias(scored):
        caveats.append("These metrics are biased: `label` chose these scans. `label --random` draws a fair test set.")
    return caveats


def _measure_screening(
    model: SavedModel,
    table: pd.DataFrame,
    patients: np.ndarray,
    per: str,
    sensitivity: float | None,
    cutoff: float | None,
) -> Screening | None:
    if sensitivity is None and cutoff is None:
        return None
    is_diseased, risk = (table.label != model.card.healthy).to_numpy(), compute_referral_score(model, table)
    if is_diseased.all() or not is_diseased.any():
        raise OctlearnError(f"Screening needs both {model.card.healthy} scans and others. Label some of each.")
    if sensitivity is not None:
        return select_threshold(is_diseased, risk, patients, sensitivity, per)
    return evaluate_threshold(is_diseased, risk, patients, Threshold(cutoff or 0, per))


def _parse_prevalences(model: SavedModel, prevalence: float | Mapping[str, float | str] | None) -> dict[str, float]:
    given = prevalence if isinstance(prevalence, Mapping) else {} if prevalence is None else {"": prevalence}
    names = {normalize_class_name(name): name for name in model.classes} | (
        {"": ANY_DISEASE} if model.card.healthy else {}
    )
    prevalences = {}
    for name, value in given.items():
        fraction = float(pd.to_numeric(value, errors="coerce"))
        if normalize_class_name(name) not in names or not 0 < fraction < 1:
            raise OctlearnError(
                f"--prevalence must be a fraction in (0, 1), for any disease or as CLASS=FRACTION for one of "
                f"{', '.join(model.classes)}; got {f'{name}=' if name else ''}{value}."
            )
        prevalences[names[normalize_class_name(name)]] = fraction
    return prevalences


def _measure_predictive_values(
    model: SavedModel, evaluation: Evaluation, patients: np.ndarray, prevalences: dict[str, float]
) -> dict[str, PredictiveValues]:
    """For any disease, a positive is a referral if there is a threshold, and otherwise a prediction of disease."""
    table, screening, results = evaluation.table, evaluation.screening, {}
    for name, prevalence in prevalences.items():
        if name == ANY_DISEASE and screening:
            rates = screening.held_out or {"sensitivity": screening.sensitivity, "specificity": screening.specificity}
        elif name == ANY_DISEASE:
            is_diseased, is_positive = (
                (table[column] != model.card.healthy).to_numpy() for column in ("label", "prediction")
            )
            rates = compute_rates(is_diseased, is_positive, patients)
        else:
            is_diseased, is_positive = (
                encode_findings(table[column], [name])[:, 0] for column in ("label", "prediction")
            )
            rates = compute_rates(is_diseased, is_positive, patients)
        results[name] = compute_predictive_values(rates["sensitivity"], rates["specificity"], prevalence)
    return results
