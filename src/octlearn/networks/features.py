"""Multi-scale features for a linear probe. Intermediate layers describe a lesion better than the last alone."""

from contextlib import ExitStack

import numpy as np
import torch
from torch import Tensor, nn

from octlearn.networks.classifier import Classifier

_RELATIVE_DEPTHS = (0.4, 0.6, 0.8, 1)
# At most VGG's chunk size, so that each layer's hook fires once per batch.
_BATCH_SIZE = 4


@torch.no_grad()
def extract_multiscale_features(network: Classifier, images: np.ndarray) -> np.ndarray:
    """Return each channel's mean, maximum and standard deviation at four depths.

    Args:
        network: The network, in any mode.
        images: uint8, shape (num_scans, height, width).
    """
    statistics: dict[nn.Module, Tensor] = {}

    def record_statistics(layer: nn.Module, inputs: object, feature_maps: Tensor) -> None:
        is_channels_last = feature_maps.ndim == 3 or network.encoder.channels_last
        values = (feature_maps.flatten(1, -2) if is_channels_last else feature_maps.flatten(2).mT).float()
        mean = values.mean(1)
        statistics[layer] = torch.cat([mean, values.amax(1), (values.square().mean(1) - mean**2).relu().sqrt()], 1)

    rows = []
    with network.use_eval_mode(), ExitStack() as hooks:
        layers = _list_layers(network.encoder)
        for layer in dict.fromkeys(layers[round(depth * len(layers)) - 1] for depth in _RELATIVE_DEPTHS):
            hooks.enter_context(layer.register_forward_hook(record_statistics))
        for batch in torch.from_numpy(images).split(_BATCH_SIZE):
            network.forward_features(batch.to(network.mean.device)[:, None] / 255)
            rows.append(torch.cat(list(statistics.values()), 1).cpu())
    return torch.cat(rows).numpy()


def _list_layers(encoder: nn.Module) -> list[nn.Module]:
    blocks = [module for module in encoder.modules() if type(module).__name__.endswith(("Block", "Bottleneck"))]
    return blocks or [module for module in encoder.modules() if isinstance(module, nn.Conv2d)]
