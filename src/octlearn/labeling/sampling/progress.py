"""The cross-validated accuracy of the labels so far, which tells a grader when to stop."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from octlearn.labeling.sampling.sampler import ActiveSampler
from octlearn.metrics.calibration import compute_probabilities
from octlearn.metrics.classification import estimate_finding_metrics, estimate_metrics
from octlearn.metrics.decisions import select_labels
from octlearn.scans.findings import encode_findings, has_several_findings, split_findings
from octlearn.scans.names import is_healthy

_MIN_LABELS_PER_CLASS, _ENOUGH_LABELS_PER_CLASS = 3, 10
_MIN_CURVE_STEP, _MAX_CURVE_POINTS = 5, 10
_MIN_GAIN, _GOOD_SENSITIVITY = 0.02, 0.8


class ProgressMeter:
    """Remembers each point of the curve, so that a new label costs one cross-validation."""

    def __init__(self, patients: np.ndarray) -> None:
        self._patients = patients
        self._points: dict[object, dict[str, Any] | None] = {}

    def measure_progress(self, sampler: ActiveSampler, labels: Mapping[int, str], classes: list[str]) -> dict[str, Any]:
        """Return the `curve`, whose points have `labels`, `value`, `low` and `high`, and the `advice`."""
        items, step = list(labels.items()), _MIN_CURVE_STEP
        while len(items) > step * _MAX_CURVE_POINTS:
            step *= 2
        keys = [(sampler, tuple(items[:count])) for count in [*range(step, len(items), step), len(items)]]
        self._points = {
            key: self._points[key] if key in self._points else self._cross_validate(sampler, dict(key[1]))
            for key in keys
        }
        curve = list(filter(None, self._points.values()))
        counts = Counter(name for label in labels.values() for name in split_findings(label))
        return {"curve": curve, "advice": _format_advice(curve, {name: counts[name] for name in classes})}

    def _cross_validate(self, sampler: ActiveSampler, labels: dict[int, str]) -> dict[str, Any] | None:
        classes, rows, probe = sampler.build_probe(labels)
        names, patients = [labels[row] for row in rows], self._patients[rows]
        targets, is_multilabel = encode_findings(names, classes), has_several_findings(names)
        if sum(len(set(patients[column])) >= _MIN_LABELS_PER_CLASS for column in targets.T) < 2:
            return None
        probabilities = compute_probabilities(
            probe.predict_out_of_fold(patients), 1, [0] * len(classes) if is_multilabel else []
        )
        if is_multilabel:
            predictions = select_labels(probabilities, classes, next(filter(is_healthy, classes), None), True)[0]
            scores = estimate_finding_metrics(targets, encode_findings(predictions, classes), probabilities, patients)
        else:
            scores = estimate_metrics(targets.argmax(axis=1), probabilities, patients)
        point = {part: float(getattr(scores, part)["balanced_accuracy"]) for part in ("value", "low", "high")}
        sensitivities = dict(zip(classes, scores.value["class_sensitivity"].tolist(), strict=True))
        return (
            point | {"labels": len(labels), "sensitivities": sensitivities}
            if np.isfinite(list(point.values())).all()
            else None
        )


def _format_advice(curve: list[dict[str, Any]], counts: dict[str, int]) -> str:
    if not curve or not counts:
        return f"The accuracy shows once two classes have {_MIN_LABELS_PER_CLASS} patients each."
    rarest = min(counts, key=counts.__getitem__)
    if counts[rarest] < _ENOUGH_LABELS_PER_CLASS:
        return f"{rarest} needs more labels: it has {counts[rarest]} of at least {_ENOUGH_LABELS_PER_CLASS}."
    last = curve[-1]
    weakest = min(last["sensitivities"], key=last["sensitivities"].get)
    if last["sensitivities"][weakest] < _GOOD_SENSITIVITY:
        return f"{weakest} needs more labels: {last['sensitivities'][weakest]:.0%} of it is found."
    earlier = [point["value"] for point in curve if point["labels"] <= 0.7 * last["labels"]]
    if earlier and last["value"] - earlier[-1] < _MIN_GAIN:
        return "The curve is flat, so more labels add little. You can stop, and train."
    return "The curve is still rising, so more labels help."
