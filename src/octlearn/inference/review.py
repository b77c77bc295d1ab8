"""The reasons for which a person should look at a scan, a volume or an eye, whatever the model predicts."""

import numpy as np
import pandas as pd

from octlearn.inference.quality import NOT_OCT, get_quality_reason
from octlearn.model.card import ModelCard
from octlearn.prepare.preprocessing import BLANK_CONTRAST, PreprocessedScan, PreprocessingConfig
from octlearn.prepare.retina import WHOLE_SCAN
from octlearn.scans.findings import split_findings

BLANK, NO_RETINA, NOT_MACULA = "blank scan", "no retina found", "not a scan of the macula"
UNSURE, OUT_OF_DISTRIBUTION, COLLAPSED = "unsure", "unlike the training scans", "the model collapsed in training"
SEVERAL_SCANS = "several B-scans in one image: only the largest was classified"
# The probabilities of such scans are meaningless, and are left out of their volume's.
UNUSABLE = (BLANK, NO_RETINA, NOT_OCT, NOT_MACULA)
_FLAGGED_FRACTION = 0.25
# A finding counts if one slice shows it with the first probability, or two slices with the second.
_SINGLE_SLICE_PROBABILITY, _TWO_SLICE_PROBABILITY = 0.9, 0.75


def get_unusable_reason(scan: PreprocessedScan, preprocessing: PreprocessingConfig) -> str:
    """Return why no model can classify the scan, or ""."""
    if scan.contrast < BLANK_CONTRAST:
        return BLANK
    return NO_RETINA if preprocessing.straighten and scan.region == WHOLE_SCAN else ""


def get_review_reason(scan: PreprocessedScan, confidence: float, residual: float, card: ModelCard) -> str:
    """Return the reason to review a scan, or "". `residual` is its out-of-distribution score."""
    reliability = card.trust
    if unusable_reason := get_unusable_reason(scan, card.preprocessing):
        return unusable_reason
    if reliability.collapse_reason:
        return COLLAPSED
    if scan.panel.count > 1:
        return SEVERAL_SCANS
    if quality_reason := get_quality_reason(scan.image, reliability.quality_thresholds):
        return quality_reason
    if reliability.ood_threshold is not None and residual > reliability.ood_threshold:
        return OUT_OF_DISTRIBUTION
    return UNSURE if confidence < reliability.confidence_threshold else ""


def get_volume_review_reason(
    slice_reasons: pd.Series, slice_probabilities: np.ndarray, probabilities: np.ndarray, card: ModelCard
) -> str:
    """Return the reason to review a volume or an eye, or "".

    Nearly every volume has a doubtful slice, so one is not enough, unless it shows no retina at all.

    Args:
        slice_reasons: The review reason of each slice.
        slice_probabilities: The probabilities of the usable slices, shape (num_slices, num_classes).
        probabilities: The aggregated probabilities, shape (num_classes,).
        card: The model's card.
    """
    if card.trust.collapse_reason:
        return COLLAPSED
    flagged = slice_reasons[~slice_reasons.isin(["", UNSURE])]
    (label,), (confidence,) = card.select_labels(probabilities[None])
    counts = count_finding_slices(slice_probabilities, card)
    reasons = [
        f"{count} of {len(slice_reasons)} slices show {name}"
        for name, count in counts.items()
        if name not in split_findings(label)
    ]
    if flagged.isin(UNUSABLE).any() or len(flagged) >= _FLAGGED_FRACTION * len(slice_reasons):
        reasons.append(f"{len(flagged)} of {len(slice_reasons)} slices: {flagged.mode()[0]}")
    is_unsure = confidence < card.trust.confidence_threshold
    return "; ".join(reasons) or (UNSURE if is_unsure else "")


def count_finding_slices(slice_probabilities: np.ndarray, card: ModelCard) -> dict[str, int]:
    """Return the number of slices that clearly show each finding, for the findings that count as seen."""
    counts = (slice_probabilities >= _TWO_SLICE_PROBABILITY).sum(axis=0)
    is_found = (counts >= 2) | (slice_probabilities >= _SINGLE_SLICE_PROBABILITY).any(axis=0)
    return {
        name: int(counts[index]) for index, name in enumerate(card.classes) if is_found[index] and name != card.healthy
    }
