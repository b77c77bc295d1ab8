"""Active learning: the selection of the next scan to label."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from octlearn.metrics.calibration import compute_probabilities
from octlearn.metrics.decisions import select_labels
from octlearn.probing.features import standardize_features
from octlearn.probing.linear_probe import FeatureProjection, LinearProbe, ProbeData
from octlearn.scans.findings import encode_findings, has_several_findings, list_findings, split_findings
from octlearn.scans.names import is_healthy
from octlearn.utils.sampling import rank_within_groups

# Sampling strategies, as stored in the sheet's `drawn` column.
TYPICAL, INFORMATIVE, RANDOM, MANUAL = "typical", "informative", "random", "by hand"
_NUM_TYPICAL_LABELS = 6
_SAME_PATIENT_WEIGHT = 0.3
# This bounds the latency of a selection, during which the user waits.
_MAX_LABELS = 400


class ActiveSampler:
    """Greedy facility-location sampling on cosine similarity.

    After the first few labels, each scan is weighted by the uncertainty of the linear probe.

    Args:
        rows: The table rows of the candidates, shape (num_candidates,).
        features: Their features, shape (num_candidates, width).
        patients: The patient of every table row.
    """

    def __init__(self, rows: np.ndarray, features: np.ndarray, patients: np.ndarray) -> None:
        self._rows, self._patients = rows, patients
        self._index_by_row = {row: index for index, row in enumerate(rows.tolist())}
        self._projection = FeatureProjection(features)
        standardized = standardize_features(features)
        normalized = standardized / np.linalg.norm(standardized, axis=1, keepdims=True).clip(1e-6)
        self._similarity = (normalized @ normalized.T).clip(0)

    def select_row(self, labels: Mapping[int, str], is_taken: np.ndarray) -> tuple[int, str] | None:
        """Return a row that is not taken and its sampling strategy, or None if all candidates are taken."""
        available, taken = np.flatnonzero(~is_taken[self._rows]), np.flatnonzero(is_taken[self._rows])
        if not len(available):
            return None
        coverage = self._similarity[taken[-_MAX_LABELS:]].max(axis=0, initial=0)
        classes, probabilities = self._fit_classifier(labels)
        uses_classifier = len(labels) >= _NUM_TYPICAL_LABELS and len(classes) > 1
        uncertainty, weights = np.ones(len(self._rows), np.float32), np.ones(len(available))
        if uses_classifier:
            second, first = np.sort(probabilities, axis=1)[:, -2:].T
            uncertainty = (1 - first + second).astype(np.float32)
            # A class with few labels gains the most from another.
            counts = Counter(name for label in labels.values() for name in split_findings(label))
            weights = probabilities[available] @ [1 / counts[name] for name in classes]
        is_known_patient = np.isin(self._patients[self._rows[available]], self._patients[is_taken])
        weights *= np.where(is_known_patient, _SAME_PATIENT_WEIGHT, 1)
        gains = (self._similarity[available] - coverage).clip(0) @ uncertainty * weights
        return int(self._rows[available[gains.argmax()]]), INFORMATIVE if uses_classifier else TYPICAL

    def predict_label(self, row: int, labels: Mapping[int, str]) -> str:
        """Return the linear probe's label for `row`, or "" if it has none."""
        classes, probabilities = self._fit_classifier(labels)
        index = self._index_by_row.get(row)
        if index is None or len(classes) < 2:
            return ""
        healthy = next(filter(is_healthy, classes), None)
        return str(select_labels(probabilities[[index]], classes, healthy, has_several_findings(labels.values()))[0][0])

    def build_probe(self, labels: Mapping[int, str]) -> tuple[list[str], np.ndarray, LinearProbe]:
        """Return the classes, the table rows that have labels and features, and a probe over those rows alone."""
        rows = [row for row in labels if row in self._index_by_row][-_MAX_LABELS:]
        indices, names = [self._index_by_row[row] for row in rows], [labels[row] for row in rows]
        classes, unknown = list_findings(names), np.full(len(rows), -1)
        targets, is_source = encode_findings(names, classes), np.zeros(len(rows), bool)
        data = ProbeData(targets, is_source, np.arange(len(rows)), unknown, None, has_several_findings(names))
        return classes, np.array(rows, int), LinearProbe(data, self._projection.coordinates[indices])

    def _fit_classifier(self, labels: Mapping[int, str]) -> tuple[list[str], np.ndarray]:
        """The user waits for this, so it has no rounds of pseudo-labels."""
        classes, _, probe = self.build_probe(labels)
        if not classes:
            return [], np.empty((len(self._rows), 0))
        offsets = [0.0] * len(classes) if has_several_findings(labels.values()) else []
        return classes, compute_probabilities(self._projection.coordinates @ probe.fit(), 1, offsets)


def shuffle_across_patients(patients: np.ndarray, seed: int) -> np.ndarray:
    """Return all row indices in random order, with one scan of every patient before the second of any."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(patients))
    # Within a round the patients are in random order, so that one with many scans does not come sooner.
    return order[
        np.lexsort((rng.permutation(patients.max() + 1)[patients[order]], rank_within_groups(patients[order])))
    ]
