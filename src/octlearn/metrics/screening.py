"""The referral threshold that reaches a target sensitivity, and the specificity at that threshold."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from octlearn.metrics.intervals import estimate_proportion
from octlearn.utils.sampling import split_into_folds

_NUM_FOLDS = 10


class Threshold(float):
    """A threshold that carries the unit it was chosen for: "scan", "volume" or "eye". As text it is `0.31/eye`."""

    per: str

    def __new__(cls, value: float, per: str = "scan") -> Self:
        threshold = super().__new__(cls, value)
        threshold.per = per
        return threshold


@dataclass(frozen=True)
class Screening:
    """Screening performance. Each rate is a list of its value, lower bound and upper bound.

    Attributes:
        target_sensitivity: The sensitivity that the threshold was selected for, if it was selected on these data.
        held_out: In that case, both rates on patients that were held out from the selection.
    """

    threshold: Threshold
    sensitivity: list[float]
    specificity: list[float]
    target_sensitivity: float | None = None
    held_out: dict[str, list[float]] | None = None

    def to_dict(self) -> dict[str, Any]:
        rates = {"sensitivity": self.sensitivity, "specificity": self.specificity}
        selection = {"asked": self.target_sensitivity, "held_out": self.held_out}
        return {"threshold": self.threshold, "per": self.threshold.per, **rates, **selection}

    def __str__(self) -> str:
        text = (
            f"With --threshold {self.threshold:g}/{self.threshold.per}, each {self.threshold.per} is referred whose "
            "probability of not being healthy reaches that value, or that is flagged for review. That gives "
            f"sensitivity {_format_interval(self.sensitivity)} and specificity {_format_interval(self.specificity)}."
        )
        if self.held_out:
            sensitivity, specificity = map(_format_interval, self.held_out.values())
            text += (
                " The threshold was selected on these scans, so both are optimistically biased. On patients held out "
                f"from the selection, they are {sensitivity} and {specificity}."
            )
        return text


def evaluate_threshold(
    is_diseased: np.ndarray, risk: np.ndarray, patients: np.ndarray, threshold: Threshold
) -> Screening:
    """Measure the referral of all rows whose `risk` reaches `threshold`. The arrays have shape (num_rows,)."""
    sensitivity, specificity = compute_rates(is_diseased, risk >= threshold, patients).values()
    return Screening(threshold, sensitivity, specificity)


def select_threshold(
    is_diseased: np.ndarray, risk: np.ndarray, patients: np.ndarray, target_sensitivity: float, per: str = "scan"
) -> Screening:
    """Select the highest threshold that reaches `target_sensitivity`, and cross-validate that selection by patient."""
    row_thresholds = np.zeros(len(risk))
    for fold in split_into_folds(patients, _NUM_FOLDS):
        row_thresholds[fold] = _find_threshold(risk[is_diseased & ~fold], target_sensitivity)
    threshold = Threshold(_find_threshold(risk[is_diseased], target_sensitivity), per)
    held_out = compute_rates(is_diseased, risk >= row_thresholds, patients)
    screening = evaluate_threshold(is_diseased, risk, patients, threshold)
    return replace(screening, target_sensitivity=target_sensitivity, held_out=held_out)


def _find_threshold(risks: np.ndarray, target_sensitivity: float) -> float:
    """Round down to the printed precision, so that the printed threshold refers the same scans."""
    if not len(risks):
        return 0
    return math.floor(np.sort(risks)[-max(1, math.ceil(target_sensitivity * len(risks) - 1e-9))] * 1e6) / 1e6


def compute_rates(is_diseased: np.ndarray, is_referred: np.ndarray, patients: np.ndarray) -> dict[str, list[float]]:
    return {
        "sensitivity": estimate_proportion(is_referred[is_diseased], patients[is_diseased]),
        "specificity": estimate_proportion(~is_referred[~is_diseased], patients[~is_diseased]),
    }


def _format_interval(rate: list[float]) -> str:
    return "{:.1%} [{:.1%}, {:.1%}]".format(*rate)
