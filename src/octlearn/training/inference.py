"""A network's inputs and outputs for a run's stored scans."""

import numpy as np
import torch

from octlearn.networks.classifier import Classifier
from octlearn.prepare.dataset import TrainingData

_BATCH_SIZE = 16


def load_images(data: TrainingData, indices: np.ndarray, device: torch.device) -> torch.Tensor:
    """Return stored images as values in [0, 1], shape (num_scans, 1, height, width)."""
    return torch.from_numpy(data.store.get_images(indices)).to(device)[:, None] / 255


@torch.no_grad()
def predict_stored_images(
    network: Classifier, data: TrainingData, indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the logits and features of stored images, without augmentation."""
    batches = np.split(indices, range(_BATCH_SIZE, len(indices), _BATCH_SIZE))
    with network.use_eval_mode():
        outputs = [network(load_images(data, batch, network.mean.device)) for batch in batches]
    logits, features = (torch.cat(parts).cpu().numpy() for parts in zip(*outputs, strict=True))
    return logits, features
