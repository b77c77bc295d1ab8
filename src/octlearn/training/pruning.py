"""Pruning of a pretrained network on a run's scans, before it is trained."""

import numpy as np
import torch

from octlearn.networks.classifier import Classifier
from octlearn.networks.pruning import find_prunable_blocks, prune_hidden_units
from octlearn.prepare.dataset import DataRole, TrainingData
from octlearn.training.augmentation import augment_scanner_style
from octlearn.training.inference import load_images
from octlearn.utils.logging import log_info

_NUM_LABELED, _NUM_UNLABELED = 64, 32


def prune_to_scans(network: Classifier, data: TrainingData, fraction: float, seed: int) -> None:
    if not fraction or not find_prunable_blocks(network):
        return
    log_info("Pruning the network to what these scans need.")
    rng = np.random.default_rng(seed)
    labeled_subsets = [subset for role, subset in data.subsets.items() if role in (DataRole.SOURCE, DataRole.LABELED)]
    # The sample is class-balanced, so that the units for a rare lesion are kept too.
    image_indices = [
        subset.images[subset.sample_indices(_NUM_LABELED // len(labeled_subsets), True, rng)]
        for subset in labeled_subsets
    ]
    if unlabeled := data.subsets.get(DataRole.UNLABELED):
        image_indices.append(rng.permutation(unlabeled.images)[:_NUM_UNLABELED])
    images = load_images(data, rng.permutation(np.concatenate(image_indices)), network.mean.device)
    torch.manual_seed(seed)
    images[::2] = augment_scanner_style(images[::2])
    with network.use_eval_mode():
        prune_hidden_units(network, images, fraction)
