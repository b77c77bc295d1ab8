"""The linear probe: class-balanced ridge regression on frozen features, with rounds of pseudo-labels."""

from dataclasses import dataclass, field

import numpy as np

from octlearn.metrics.calibration import sigmoid, softmax
from octlearn.probing.features import compute_feature_scale, compute_outlier_scores
from octlearn.probing.pseudo_labels import (
    compute_top_score_mask,
    find_neighbors,
    select_confident_rows,
    smooth_over_eyes,
    smooth_over_neighbors,
)
from octlearn.utils.sampling import split_into_folds

# Ridge scores differ by less than 1. With this factor, their softmax is roughly calibrated.
LOGIT_SCALE = 8
# The ridge penalty is the first, plus the second divided by the number of rows.
_RIDGE_PENALTY, _SMALL_SAMPLE_PENALTY = 0.001, 0.1
_MAX_COMPONENTS = 192
_KEEP_FRACTIONS = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
# In target labels: a whole source, so that the target's own clusters can overrule it, and one pseudo-label.
_SOURCE_WEIGHT, _PSEUDO_LABEL_WEIGHT = 8, 0.5
_MAX_HEALTHY_REFERENCES = 500
_NUM_FOLDS = 10
_SOURCE_MODEL_INTERCEPT = 0.1


@dataclass(frozen=True)
class ProbeData:
    """The scans that a probe learns from. Each array has one row per scan.

    Attributes:
        targets: Whether the scan's label has each class, shape (num_scans, num_classes). An unlabeled scan has none.
        is_source: Whether it is from another scanner.
        eye_groups: An id that the scans of one eye and visit share.
        bags: The index of its volume if that has a disease label, else -1.
        healthy_index: The healthy class.
        is_multilabel: Whether the classes are independent findings.
        prior_logits: Those of a source model. The probe then fits only a correction to them.
    """

    targets: np.ndarray
    is_source: np.ndarray
    eye_groups: np.ndarray
    bags: np.ndarray
    healthy_index: int | None = None
    is_multilabel: bool = False
    prior_logits: np.ndarray | None = field(default=None, repr=False)


class FeatureProjection:
    """Standardizes features and keeps their main principal components. No label is read.

    Attributes:
        coordinates: The projected features with a last, constant column, shape (num_scans, num_components + 1).
    """

    def __init__(self, features: np.ndarray, reference: tuple[np.ndarray, np.ndarray] | None = None) -> None:
        """With a source model's mean and scale as `reference`, a correction acts mostly near its own scans."""
        mean, scale = reference or (features.mean(axis=0), compute_feature_scale(features))
        self._mean: np.ndarray = mean
        scale = scale * np.float32(np.sqrt(features.shape[1]))
        self._intercept = np.float32(_SOURCE_MODEL_INTERCEPT if reference else 1)
        standardized = (features - self._mean) / scale
        if len(features) < features.shape[1]:
            variances, vectors = np.linalg.eigh(standardized @ standardized.T)
            axes = standardized.T @ (vectors / np.sqrt(variances.clip(1e-4)))[:, -_MAX_COMPONENTS:]
        else:
            axes = np.linalg.eigh(standardized.T @ standardized)[1][:, -_MAX_COMPONENTS:]
        self._axes = axes / scale[:, None]
        self.coordinates = np.c_[standardized @ axes, np.full(len(features), self._intercept)]

    def unproject(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the weight (num_classes, width) and the bias that act on features as `coefficients` do here."""
        weight = (self._axes @ coefficients[:-1]).T
        return weight, self._intercept * coefficients[-1] - weight @ self._mean


class LinearProbe:
    """Prepares everything that no label affects, so that each of many fits takes milliseconds."""

    def __init__(self, data: ProbeData, coordinates: np.ndarray) -> None:
        """`coordinates` are those of a `FeatureProjection`, one row for each of `data`."""
        self._data, self._coordinates, self._is_labeled = data, coordinates, np.asarray(data.targets.any(axis=1))
        self._pool = np.flatnonzero(~self._is_labeled)
        self._neighbors = find_neighbors(self._coordinates[self._pool])
        self._prior = np.zeros(data.targets.shape, np.float32) if data.prior_logits is None else data.prior_logits

    def fit(self, is_held_out: np.ndarray | None = None) -> np.ndarray:
        """Return coefficients for `compute_logits`, from all rows that are not held out."""
        is_used = np.ones(len(self._is_labeled), bool) if is_held_out is None else ~is_held_out
        labeled_rows, targets = np.flatnonzero(self._is_labeled & is_used), self._data.targets.copy()
        has_bags = (self._data.bags[labeled_rows] >= 0).any()
        coefficients = self._solve_ridge(self._select_outlier_slices(labeled_rows, targets), targets)
        for keep_fraction in _KEEP_FRACTIONS if has_bags or is_used[self._pool].any() else ():
            logits = self.compute_logits(coefficients)
            rows = self._select_positive_slices(labeled_rows, logits, targets)
            pseudo_labeled_rows = self._assign_pseudo_labels(logits, is_used, keep_fraction, targets)
            coefficients = self._solve_ridge(np.r_[rows, pseudo_labeled_rows], targets)
        return coefficients

    def predict_out_of_fold(self, groups: np.ndarray) -> np.ndarray:
        """Return each row's logits, from a fit without its group. A row of group -1 gets those of the whole fit."""
        logits = self.compute_logits(self.fit())
        for is_held_out in split_into_folds(groups, _NUM_FOLDS) if (groups >= 0).any() else ():
            logits[is_held_out] = self.compute_logits(self.fit(is_held_out))[is_held_out]
        return logits

    def compute_logits(self, coefficients: np.ndarray) -> np.ndarray:
        return np.asarray(self._coordinates @ coefficients + self._prior)

    def _solve_ridge(self, rows: np.ndarray, targets: np.ndarray) -> np.ndarray:
        coordinates, targets, num_classes = self._coordinates[rows], targets[rows], targets.shape[1]
        is_source = self._data.is_source[rows]
        role_weights = np.where(is_source, min(1, _SOURCE_WEIGHT / max(1, is_source.sum())), 1)
        role_weights = role_weights * np.where(self._is_labeled[rows], 1, _PSEUDO_LABEL_WEIGHT)
        offset = 0.5 if self._data.is_multilabel else 1 / num_classes
        residuals = (LOGIT_SCALE * (targets - offset) - self._prior[rows]).astype(np.float32)

        def solve(groups: np.ndarray, residuals: np.ndarray, role_weights: np.ndarray) -> np.ndarray:
            totals = np.bincount(groups, role_weights)
            weights = (role_weights / totals[groups].clip(1e-9) / max(1, np.count_nonzero(totals))).astype(np.float32)
            weighted = coordinates.T * weights
            penalty = _RIDGE_PENALTY + _SMALL_SAMPLE_PENALTY / max(1, len(rows))
            return np.linalg.solve(
                weighted @ coordinates + penalty * np.eye(len(weighted), dtype=np.float32), weighted @ residuals
            )

        if not self._data.is_multilabel:
            return solve(targets.argmax(axis=1), residuals, role_weights)
        # A source says nothing about a finding that it has no label of.
        weights = role_weights[:, None] * (~is_source[:, None] | targets[is_source].any(axis=0))
        return np.stack(
            [solve(targets[:, c].astype(int), residuals[:, c], weights[:, c]) for c in range(num_classes)], 1
        )

    def _assign_pseudo_labels(
        self, logits: np.ndarray, is_used: np.ndarray, keep_fraction: float, targets: np.ndarray
    ) -> np.ndarray:
        """Write pseudo-labels into `targets`, and return the rows that got one."""
        data, pool = self._data, self._pool[is_used[self._pool]]
        if not len(pool):
            return pool
        probabilities = np.where(
            self._is_labeled[:, None], data.targets, (sigmoid if data.is_multilabel else softmax)(logits)
        )
        probabilities[self._pool] = smooth_over_neighbors(probabilities[self._pool], self._neighbors)
        probabilities[is_used] = smooth_over_eyes(probabilities[is_used], data.eye_groups[is_used])
        probabilities = probabilities[pool]
        if data.is_multilabel:
            targets[pool] = probabilities >= 0.5
            # Each combination of findings counts as a class, whose confidence is that of the least certain finding.
            combinations = np.unique(targets[pool], axis=0, return_inverse=True)[1].ravel()
            confidences = np.maximum(probabilities, 1 - probabilities).min(axis=1)
            probabilities = np.eye(combinations.max() + 1)[combinations] * confidences[:, None]
        else:
            targets[pool] = np.eye(targets.shape[1], dtype=bool)[probabilities.argmax(axis=1)]
        return pool[select_confident_rows(probabilities, keep_fraction)]

    def _select_outlier_slices(self, rows: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Of each diseased volume, keep the slices that are farthest from any healthy scan."""
        if self._data.healthy_index is None or not (self._data.bags[rows] >= 0).any():
            return rows
        healthy = rows[targets[rows, self._data.healthy_index]]
        if not len(healthy):
            return rows
        references = self._coordinates[healthy[:: len(healthy) // _MAX_HEALTHY_REFERENCES + 1]]
        kept = [
            slices[compute_top_score_mask(compute_outlier_scores(self._coordinates[slices], references))]
            for slices in self._list_bags(rows)
        ]
        rows = np.concatenate([rows[self._data.bags[rows] < 0], *kept])
        # Which slice shows which of several findings is best learned from the other labels.
        is_ambiguous = (self._data.bags[rows] >= 0) & (targets[rows].sum(axis=1) > 1)
        is_redundant = (targets[rows[~is_ambiguous]].any(axis=0) == targets[rows].any(axis=0)).all()
        return rows[~is_ambiguous] if is_redundant else rows

    def _select_positive_slices(self, rows: np.ndarray, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Of each diseased volume, keep the slices with the most evidence of each finding, and note it in `targets`."""
        kept = [rows[self._data.bags[rows] < 0]]
        for slices in self._list_bags(rows):
            for finding in np.flatnonzero(self._data.targets[slices[0]]):
                baseline = 0 if self._data.is_multilabel else logits[slices, self._data.healthy_index]
                targets[slices, finding] = compute_top_score_mask(logits[slices, finding] - baseline)
            kept.append(slices[targets[slices].any(axis=1)])
        return np.concatenate(kept)

    def _list_bags(self, rows: np.ndarray) -> list[np.ndarray]:
        rows = rows[self._data.bags[rows] >= 0]
        rows = rows[np.argsort(self._data.bags[rows], kind="stable")]
        return np.split(rows, np.flatnonzero(np.diff(self._data.bags[rows])) + 1) if len(rows) else []
