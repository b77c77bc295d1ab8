"""Selection of pseudo-labels for self-training."""

import itertools
from collections.abc import Sequence

import numpy as np

from octlearn.metrics.calibration import softmax
from octlearn.networks.classifier import Classifier
from octlearn.prepare.dataset import DataRole, Subset, TrainingData
from octlearn.probing.pseudo_labels import (
    adjust_for_class_priors,
    find_neighbors,
    select_confident_rows,
    smooth_over_eyes,
    smooth_over_neighbors,
)
from octlearn.training.inference import predict_stored_images

# Predicting a scan costs a third of training on it, so this bounds the time that a large pool adds.
_MAX_CANDIDATES = 2500
# `keep_fraction` applies to at most this many candidates, so a larger pool gives purer pseudo-labels, not more.
_MAX_CANDIDATES_AT_FULL_FRACTION = 1600
_MIN_CLASS_SIZE = 20


def select_pseudo_labels(
    network: Classifier,
    data: TrainingData,
    labeled_subsets: Sequence[Subset],
    keep_fraction: float,
    rng: np.random.Generator,
) -> Subset:
    """Return the most confident `keep_fraction` of each predicted class, padded from `labeled_subsets`."""
    images = _sample_candidates(data, rng)
    keep_fraction *= min(1, _MAX_CANDIDATES_AT_FULL_FRACTION / len(images))
    logits, features = predict_stored_images(network, data, images)
    probabilities = smooth_over_neighbors(softmax(logits[:, : data.num_output_classes]), find_neighbors(features))
    labeled = data.subsets.get(DataRole.LABELED) or Subset.from_images(images[:0])
    probabilities = np.r_[probabilities, np.eye(data.num_output_classes)[labeled.labels]]
    probabilities = smooth_over_eyes(probabilities, data.get_eye_groups(np.r_[images, labeled.images]))[: len(images)]
    kept_indices, labels = select_confident_rows(probabilities, keep_fraction), probabilities.argmax(axis=1)
    # The priors only reject: relabeling by them would teach that mild disease is healthy.
    kept_indices = kept_indices[
        adjust_for_class_priors(probabilities)[kept_indices].argmax(axis=1) == labels[kept_indices]
    ]
    return _pad_minority_classes(
        Subset.from_images(images[kept_indices], labels[kept_indices]), labeled_subsets, data.num_output_classes, rng
    )


def _sample_candidates(data: TrainingData, rng: np.random.Generator) -> np.ndarray:
    """Sample whole eye groups, so that each candidate can be smoothed over its eye."""
    images = data.subsets[DataRole.UNLABELED].images
    group_ids, group_indices = np.unique(data.get_eye_groups(images), return_inverse=True)
    return images[np.argsort(rng.permutation(len(group_ids))[group_indices], kind="stable")[:_MAX_CANDIDATES]]


def _pad_minority_classes(
    pseudo_labeled: Subset, labeled_subsets: Sequence[Subset], num_classes: int, rng: np.random.Generator
) -> Subset:
    """Batches are class-balanced, so a few wrong pseudo-labels would be memorized, and an absent class lost."""
    images, labels = pseudo_labeled.images, pseudo_labeled.labels
    for subset, label in itertools.product(labeled_subsets, range(num_classes)):
        missing_count = max(0, _MIN_CLASS_SIZE - np.count_nonzero(labels == label))
        added = rng.permutation(subset.images[subset.labels == label])[:missing_count]
        images, labels = np.r_[images, added], np.r_[labels, np.full(len(added), label)]
    return Subset.from_images(images, labels)
