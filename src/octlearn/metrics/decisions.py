"""The label that probabilities stand for."""

from collections.abc import Sequence

import numpy as np

from octlearn.scans.findings import join_findings


def select_labels(
    probabilities: np.ndarray, classes: Sequence[str], healthy: str | None, is_multilabel: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the label and the confidence of each row of `probabilities`, shape (num_rows, num_classes).

    A multilabel row lists the findings of probability 0.5 or more. With none it is healthy, unless the healthy class is
    improbable too: then it gets its likeliest class. Its confidence is that of its least certain decision.
    """
    names = np.array(classes, object)
    if not is_multilabel:
        return names[probabilities.argmax(axis=1)], probabilities.max(axis=1)
    is_healthy = names == healthy
    is_present = (probabilities >= 0.5) & ~is_healthy
    has_none = ~is_present.any(axis=1)
    is_present[has_none, probabilities[has_none].argmax(axis=1)] = True
    confidences = np.where(is_present, probabilities, 1 - probabilities).min(axis=1)
    return np.array([join_findings(names[row]) for row in is_present], object), confidences
