"""Classification metrics with 95% confidence intervals. An undefined metric is NaN.

Every metric takes a weight for each scan, so that one pass serves a whole block of bootstrap resamples.
"""

from dataclasses import dataclass

import numpy as np

from octlearn.metrics.intervals import compute_clustered_interval, compute_effective_size, estimate_proportion

PER_CLASS_METRICS = ("sensitivity", "specificity", "precision", "auc")
_NUM_RESAMPLES = 1000
_MAX_WEIGHTS_PER_BLOCK = 2_000_000

Metrics = dict[str, np.ndarray]


@dataclass(frozen=True)
class MetricEstimates:
    """Metrics with their bounds. Those named `class_...` have one value per class, and the others are scalars.

    `confusion` has true classes as rows. For findings it has the shape (num_classes, 2, 2), with absent before present.
    """

    confusion: np.ndarray
    value: Metrics
    low: Metrics
    high: Metrics

    @property
    def count(self) -> int:
        return int((self.confusion if self.confusion.ndim == 2 else self.confusion[0]).sum())

    @property
    def class_counts(self) -> np.ndarray:
        return np.asarray((self.confusion if self.confusion.ndim == 2 else self.confusion[:, 1]).sum(axis=1))


def compute_metrics(y_true: np.ndarray, probabilities: np.ndarray) -> Metrics:
    """Compute all metrics from class indices of shape (num_scans,) and scores of shape (num_scans, num_classes)."""
    weighted = _compute_weighted_metrics(y_true, probabilities, np.ones((1, len(y_true))))
    return {name: values[0] for name, values in weighted.items()}


def estimate_metrics(y_true: np.ndarray, probabilities: np.ndarray, patients: np.ndarray) -> MetricEstimates:
    """Compute all metrics and their intervals.

    Args:
        y_true: Class indices, shape (num_scans,).
        probabilities: Scores, shape (num_scans, num_classes).
        patients: Each scan's patient, shape (num_scans,).
    """
    values, groups = compute_metrics(y_true, probabilities), np.unique(patients, return_inverse=True)[1]
    variances = _bootstrap_variances(y_true, probabilities, groups)
    min_sizes, max_sizes = (_compute_effective_sizes(y_true, probabilities, each) for each in (groups, None))
    low, high = {}, {}
    for name, value in values.items():
        # MCC is mapped from [-1, 1] to [0, 1], and back.
        scale, offset = (2, -1) if name == "mcc" else (1, 0)
        estimate, variance = (value - offset) / scale, variances[name] / scale**2
        max_size = np.asarray(np.inf) if name.endswith("auc") else max_sizes[name]
        bounds = compute_clustered_interval(estimate, variance, min_sizes[name], max_size)
        low[name], high[name] = (bound * scale + offset for bound in bounds)
    return MetricEstimates(compute_confusion_matrix(y_true, probabilities), values, low, high)


def compute_confusion_matrix(y_true: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return counts with true classes as rows, and predicted classes as columns."""
    num_classes = probabilities.shape[1]
    cells = y_true * num_classes + probabilities.argmax(1)
    return np.bincount(cells, minlength=num_classes**2).reshape(num_classes, num_classes)


def estimate_finding_metrics(
    targets: np.ndarray, predictions: np.ndarray, probabilities: np.ndarray, patients: np.ndarray
) -> MetricEstimates:
    """Score each finding against its absence. The first three arrays have the shape (num_scans, num_classes).

    Accuracy counts the scans whose findings are all right. The other overall values, and their bounds, are means over
    the findings that occur.
    """
    # Scores whose maximum is the decision, and whose order within a decision is that of the probabilities.
    scores = (probabilities + 2 * predictions - 1.5).T
    results = [estimate_metrics(y, np.c_[-s, s], patients) for y, s in zip(targets.T.astype(int), scores, strict=True)]
    counts, accuracies = targets.sum(axis=0), estimate_proportion((targets == predictions).all(axis=1), patients)
    occurring, parts = [index for index, count in enumerate(counts) if count], []
    for part, accuracy in zip(("value", "low", "high"), accuracies, strict=True):
        metrics = {"accuracy": np.asarray(accuracy)}
        for name in ("balanced_accuracy", "mcc"):
            metrics[name] = np.mean([getattr(results[index], part)[name] for index in occurring], axis=0)
        for name in PER_CLASS_METRICS:
            values = metrics[f"class_{name}"] = np.array(
                [getattr(result, part)[f"class_{name}"][1] for result in results]
            )
            metrics[name] = values[occurring].mean()
            metrics[f"weighted_{name}"] = np.average(values[occurring], weights=counts[occurring])
        parts.append(metrics)
    return MetricEstimates(np.stack([result.confusion for result in results]), *parts)


def _bootstrap_variances(y_true: np.ndarray, probabilities: np.ndarray, groups: np.ndarray) -> Metrics:
    num_patients, rng = groups.max() + 1, np.random.default_rng(0)
    block_size = min(max(_MAX_WEIGHTS_PER_BLOCK // len(y_true), 1), _NUM_RESAMPLES)
    blocks = []
    for _ in range(0, _NUM_RESAMPLES, block_size):
        counts = rng.multinomial(num_patients, np.full(num_patients, 1 / num_patients), block_size)
        blocks.append(_compute_weighted_metrics(y_true, probabilities, counts[:, groups].astype(float)))
    resampled = {name: np.ma.masked_invalid(np.concatenate([block[name] for block in blocks])) for name in blocks[0]}
    return {name: np.ma.filled(values.var(axis=0), np.nan) for name, values in resampled.items()}


@np.errstate(invalid="ignore", divide="ignore")
def _compute_effective_sizes(y_true: np.ndarray, probabilities: np.ndarray, groups: np.ndarray | None) -> Metrics:
    """Return each metric's effective sample size, from the weight that each scan has in it."""
    classes = np.arange(probabilities.shape[1])
    is_class = y_true[:, None] == classes
    class_weights = {"": is_class.any(0), "weighted_": is_class.sum(0)}
    denominators = {
        "sensitivity": is_class,
        "specificity": ~is_class,
        "precision": probabilities.argmax(1)[:, None] == classes,
    }
    sizes = {}
    for name, members in denominators.items():
        scan_weights = members / members.sum(0).clip(1)
        sizes[f"class_{name}"] = compute_effective_size(scan_weights, groups)
        sizes |= {
            prefix + name: compute_effective_size(scan_weights @ w, groups) for prefix, w in class_weights.items()
        }
    # The variance of an AUC is at most that of a proportion of the smaller side (Birnbaum and Klose, 1957).
    sizes["class_auc"] = np.minimum(sizes["class_sensitivity"], sizes["class_specificity"])
    for prefix, weights in class_weights.items():
        sizes[f"{prefix}auc"] = weights.sum() / np.nansum(weights / sizes["class_auc"])
    balanced_size = sizes["sensitivity"]
    return sizes | {"accuracy": sizes["weighted_sensitivity"], "balanced_accuracy": balanced_size, "mcc": balanced_size}


@np.errstate(invalid="ignore", divide="ignore")
def _compute_weighted_metrics(y_true: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> Metrics:
    classes = np.arange(probabilities.shape[1])
    is_class, is_predicted = y_true[:, None] == classes, probabilities.argmax(1)[:, None] == classes
    actual, predicted, correct = (weights @ mask for mask in (is_class, is_predicted, is_class & is_predicted))
    total = actual.sum(1)
    negatives = total[:, None] - actual
    per_class = {
        "sensitivity": correct / actual,
        "specificity": (negatives - predicted + correct) / negatives,
        "precision": correct / predicted,
        "auc": np.stack([_compute_auc(is_class[:, c], probabilities[:, c], weights) for c in classes], axis=1),
    }
    variance_product = (total**2 - (predicted**2).sum(1)) * (total**2 - (actual**2).sum(1))
    is_present = is_class.any(0)
    metrics = {
        "accuracy": correct.sum(1) / total,
        "balanced_accuracy": per_class["sensitivity"][:, is_present].mean(1),
        "mcc": (correct.sum(1) * total - (actual * predicted).sum(1)) / np.sqrt(variance_product),
    }
    for name, values in per_class.items():
        metrics[name] = values[:, is_present].mean(1)
        metrics[f"weighted_{name}"] = np.where(actual > 0, values * actual, 0).sum(1) / total
        metrics[f"class_{name}"] = values
    return metrics


def _compute_auc(is_positive: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the probability that a positive scores above a negative, with ties counted as half."""
    negatives = np.flatnonzero(~is_positive)
    negatives = negatives[np.argsort(scores[negatives])]
    below = np.pad(weights[:, negatives].cumsum(1), ((0, 0), (1, 0)))
    left, right = (np.searchsorted(scores[negatives], scores[is_positive], side) for side in ("left", "right"))
    positives = weights[:, is_positive]
    return (positives * (below[:, left] + below[:, right])).sum(1) / (2 * positives.sum(1) * below[:, -1])
