"""Positive and negative predictive values at a stated prevalence."""

from typing import NamedTuple

import numpy as np


class PredictiveValues(NamedTuple):
    """`ppv` and `npv` are each a value with its bounds, which follow from those of sensitivity and specificity."""

    prevalence: float
    ppv: list[float | None]
    npv: list[float | None]


@np.errstate(invalid="ignore")
def compute_predictive_values(
    sensitivity: list[float], specificity: list[float], prevalence: float
) -> PredictiveValues:
    """Apply Bayes' rule. Both rates are lists of a value, its lower bound and its upper bound."""
    true_positives, true_negatives = prevalence * np.array(sensitivity), (1 - prevalence) * np.array(specificity)
    ppv = true_positives / (true_positives + (1 - prevalence) - true_negatives)
    npv = true_negatives / (true_negatives + prevalence - true_positives)
    return PredictiveValues(
        prevalence, *([None if np.isnan(x) else x for x in values.tolist()] for values in (ppv, npv))
    )
