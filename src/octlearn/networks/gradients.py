"""Feature maps and the gradient of the logits by them, for any saved network."""

import numpy as np
import torch

from octlearn.model.saved import SavedModel
from octlearn.networks.factory import load_network
from octlearn.networks.precision import supports_bfloat16


class TorchGradients:
    """An implementation of `saliency.gradients.GradientFunction`."""

    def __init__(self, model: SavedModel) -> None:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            self._network = load_network(model).eval().requires_grad_(False)
        self._network.to(memory_format=torch.channels_last)
        self._network.use_bfloat16 = supports_bfloat16(torch.device("cpu"))

    @torch.enable_grad()
    def __call__(self, images: np.ndarray, logit_weights: np.ndarray) -> list[np.ndarray]:
        activations, logits = self._network.forward_with_activations(torch.from_numpy(images)[:, None] / 255)
        (gradient,) = torch.autograd.grad((logits * torch.from_numpy(logit_weights)).sum(), activations)
        encoder = self._network.encoder
        return [
            encoder.reshape_to_grid(part.detach().float(), images.shape[1:]).numpy() for part in (activations, gradient)
        ]
