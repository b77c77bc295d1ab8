"""Calibration, review thresholds and the accuracy estimate of a run, from its training inputs alone."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from octlearn.inference.quality import fit_quality_thresholds
from octlearn.methods.registry import SELF_TRAINING
from octlearn.metrics.calibration import compute_probabilities, fit_temperature, fit_temperature_to_labels
from octlearn.metrics.decisions import select_labels
from octlearn.model.backends import check_finite_outputs
from octlearn.model.ood import FeatureDistribution, estimate_ood_threshold
from octlearn.model.reliability import ReliabilityInfo
from octlearn.pipeline import estimate
from octlearn.pipeline.cross_validation import ProbeResult
from octlearn.pipeline.estimators.base import SerializedModel
from octlearn.pipeline.plan import RunPlan
from octlearn.scans.classes import ClassSet
from octlearn.scans.findings import encode_findings
from octlearn.scans.table import encode_patient_ids, has_selection_bias, has_volume_label

# A trained network's error rate, per unit of its disagreement rate with the probe.
_ERRORS_PER_DISAGREEMENT = 0.65
_UNSURE_QUANTILE, _UNSURE_RANGE = 0.18, (0.6, 0.85)
_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 30, 600
_NUM_SOURCE_SCANS = 100


@dataclass(frozen=True)
class RunDiagnostics:
    """The results of `compute_diagnostics`.

    Attributes:
        out_of_fold_predictions: The result of `estimate.aggregate_label_units`.
        sample: The reference scans that the thresholds were fitted on, with the model's `confidence`.
    """

    reliability: ReliabilityInfo
    feature_distribution: FeatureDistribution | None
    out_of_fold_predictions: pd.DataFrame
    sample: pd.DataFrame


def compute_diagnostics(plan: RunPlan, probe: ProbeResult, model: SerializedModel) -> RunDiagnostics:
    classes, sample = plan.classes, _select_sample(probe.table)
    logits, features = model.predict(sample.image.to_numpy())
    check_finite_outputs(logits, features)
    is_target, is_labeled = ~sample.is_source.to_numpy(), (sample.label != "").to_numpy()
    is_reference = is_target if is_target.any() else ~is_target
    is_reference = is_reference & (is_reference.cumsum() <= 2 * _MAX_SAMPLE_SIZE)

    disagreement = np.mean((logits.argmax(axis=1) != probe.logits[sample.index].argmax(axis=1))[is_reference])
    if probe.is_exact:
        temperature, offsets = _calibrate_out_of_fold(probe, classes)
    else:
        accuracy = 1 - _ERRORS_PER_DISAGREEMENT * max(disagreement, 0.02)
        temperature, offsets = fit_temperature(logits[is_reference], accuracy), []
    probabilities = compute_probabilities(logits, temperature, offsets)
    predictions, confidence = select_labels(probabilities, classes.predicted, classes.healthy, classes.is_multilabel)
    training_accuracy = _compute_training_accuracy(sample[is_labeled], predictions[is_labeled], classes.predicted)

    units, volume_offset = _score_label_units(probe, classes, temperature if probe.is_exact else 1, offsets)
    no_estimate_reason, accuracy_estimate = estimate.get_no_estimate_reason(units), None
    if probe.is_exact and not no_estimate_reason:
        accuracy_estimate = estimate.estimate_accuracy(units[units.is_new], classes)
    elif not no_estimate_reason:
        # A method that was not tuned together with the probe may be the worse of the two wherever they disagree.
        margin = 0 if plan.config.method == SELF_TRAINING and plan.config.settings.steps is None else disagreement
        accuracy_estimate = estimate.estimate_accuracy_by_proxy(
            units[units.is_new], len(classes.predicted), training_accuracy, margin
        )

    distribution, ood_threshold, reference = None, None, sample[is_reference]
    if model.kind == "network":
        distribution = FeatureDistribution.fit(features[is_reference])
        ood_threshold = estimate_ood_threshold(features[is_reference], encode_patient_ids(reference))
    reliability = ReliabilityInfo(
        temperature=temperature,
        offsets=offsets,
        volume_offset=volume_offset,
        confidence_threshold=_fit_confidence_threshold(confidence[is_target & ~is_labeled]),
        quality_thresholds=fit_quality_thresholds(plan.data.store.get_images(reference.image)),
        ood_threshold=ood_threshold,
        collapse_reason=_get_collapse_reason(len(classes.predicted), training_accuracy, predictions[is_reference]),
        estimate=accuracy_estimate,
        no_estimate_reason=no_estimate_reason,
    )
    return RunDiagnostics(reliability, distribution, units, sample.assign(confidence=confidence)[is_reference])


def _calibrate_out_of_fold(probe: ProbeResult, classes: ClassSet) -> tuple[float, list[float]]:
    """Only a scan's own label counts, and not one that was selected for being hard."""
    table = probe.table
    is_scored = (table.label != "") & ~table.is_source & table.is_new & ~has_volume_label(table)
    is_scored &= classes.is_multilabel or not has_selection_bias(table)
    targets, patients = encode_findings(table.label[is_scored], classes.predicted), encode_patient_ids(table[is_scored])
    weights = np.bincount(patients)[patients] ** -0.5
    temperature, offsets = fit_temperature_to_labels(probe.logits[is_scored], targets, weights, classes.is_multilabel)
    return temperature, offsets.tolist()


def _score_label_units(
    probe: ProbeResult, classes: ClassSet, temperature: float, offsets: list[float]
) -> tuple[pd.DataFrame, float]:
    """Return the out-of-fold prediction of each label, and the volume offset with which they were made."""
    probabilities = compute_probabilities(probe.logits, temperature, offsets)
    units = estimate.aggregate_label_units(probe.table, probabilities, classes, temperature, 0)
    volume_offset = estimate.fit_volume_offset(units, classes.healthy) if probe.is_exact else 0
    if volume_offset:
        units = estimate.aggregate_label_units(probe.table, probabilities, classes, temperature, volume_offset)
    return units, volume_offset


def _select_sample(table: pd.DataFrame) -> pd.DataFrame:
    """Return target scans, with whole labeled volumes. If none is labeled, add source scans, to show any learning."""
    table = table.sample(frac=1, random_state=0)
    is_unlabeled, is_labeled = table.label == "", (table.label != "") & ~table.is_source
    unit_ranks = pd.factorize(table.unit.where(is_labeled))[0]
    is_kept = is_labeled & (unit_ranks < _MAX_SAMPLE_SIZE) | is_unlabeled & (is_unlabeled.cumsum() <= _MAX_SAMPLE_SIZE)
    is_kept |= table.is_source & (table.is_source.cumsum() <= (0 if is_labeled.any() else _NUM_SOURCE_SCANS))
    return table[is_kept]


def _fit_confidence_threshold(unlabeled_confidence: np.ndarray) -> float:
    """Only unlabeled scans are used, since the model is overconfident on its labeled ones."""
    if len(unlabeled_confidence) < _MIN_SAMPLE_SIZE:
        return _UNSURE_RANGE[0]
    return float(np.clip(np.quantile(unlabeled_confidence, _UNSURE_QUANTILE), *_UNSURE_RANGE))


def _compute_training_accuracy(labeled: pd.DataFrame, predictions: np.ndarray, classes: list[str]) -> float:
    """Return the balanced accuracy on training labels. A volume's label needs to be predicted on one slice only."""
    if not len(labeled):
        return 1
    is_correct = (encode_findings(labeled.label, classes) & encode_findings(predictions, classes)).any(axis=1)
    by_unit = pd.Series(is_correct, labeled.index).groupby([labeled.label, labeled.unit]).max()
    return float(by_unit.groupby(level=0).mean().mean())


def _get_collapse_reason(num_classes: int, training_accuracy: float, predictions: np.ndarray) -> str:
    if len(set(predictions)) == 1 and (len(predictions) >= _MIN_SAMPLE_SIZE or training_accuracy < 1):
        return f"it calls every scan {predictions[0]}"
    chance = 1 / num_classes
    if training_accuracy < chance + (1 - chance) / 5:
        return f"it gets only {training_accuracy:.0%} of its own training labels right"
    return ""
