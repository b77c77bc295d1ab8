"""Multiple-instance learning: selection of the slices of a diseased volume to learn from."""

from collections.abc import Callable

import numpy as np
from scipy.special import logsumexp

from octlearn.networks.classifier import Classifier
from octlearn.prepare.dataset import Subset, TrainingData
from octlearn.probing.features import compute_feature_scale, compute_outlier_scores
from octlearn.probing.pseudo_labels import compute_top_score_mask
from octlearn.training.inference import predict_stored_images

# These bound the time that a large input adds to each choice.
_MAX_SCORED_SLICES = 1500
_MAX_HEALTHY_REFERENCES = 200


def select_outlier_instances(
    network: Classifier, data: TrainingData, subset: Subset, rng: np.random.Generator
) -> Subset:
    """For an untrained network: the quarter of each volume that is farthest from any healthy scan."""
    healthy = rng.permutation(subset.images[subset.labels == data.healthy_index])[:_MAX_HEALTHY_REFERENCES]
    if len(healthy) < 2:
        return subset
    healthy_features = predict_stored_images(network, data, healthy)[1]
    std = compute_feature_scale(healthy_features)

    def select_slices(images: np.ndarray, label: int) -> np.ndarray:
        distances = compute_outlier_scores(
            predict_stored_images(network, data, images)[1] / std, healthy_features / std
        )
        return distances >= np.quantile(distances, 0.75)

    return _select_instances(subset, select_slices, rng)


def select_positive_instances(
    network: Classifier, data: TrainingData, subset: Subset, rng: np.random.Generator
) -> Subset:
    """For a trained network: the slices with the highest log-odds of their volume's disease."""

    def select_slices(images: np.ndarray, label: int) -> np.ndarray:
        logits, _ = predict_stored_images(network, data, images)
        evidence = logits[:, label] - logsumexp(np.delete(logits, label, axis=1), axis=1)
        return compute_top_score_mask(evidence)

    return _select_instances(subset, select_slices, rng)


def _select_instances(
    subset: Subset, select_slices: Callable[[np.ndarray, int], np.ndarray], rng: np.random.Generator
) -> Subset:
    volumes = [np.flatnonzero(subset.bags == bag) for bag in np.unique(subset.bags[subset.bags >= 0])]
    labels = np.array([subset.labels[slices[0]] for slices in volumes])
    num_diseases = len(set(labels))
    kept_indices, scored_count = [np.flatnonzero(subset.bags < 0)], 0
    # Round-robin over the diseases, so that each has volumes among those scored.
    order = Subset.from_images(np.arange(len(volumes)), labels).sample_indices(len(volumes) * num_diseases, True, rng)
    for count, index in enumerate(dict.fromkeys(order), 1):
        slices = volumes[index]
        kept_indices.append(slices[select_slices(subset.images[slices], labels[index])])
        scored_count += len(slices)
        if scored_count > _MAX_SCORED_SLICES and count >= num_diseases:
            break
    return subset.select(np.sort(np.concatenate(kept_indices)))
