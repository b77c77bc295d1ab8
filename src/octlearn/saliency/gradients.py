"""A network's last feature maps, and the gradient of its logits by them."""

from collections.abc import Callable

import numpy as np

from octlearn.model.graph import expose_activations
from octlearn.model.saved import GRAPH_FILE, SavedModel
from octlearn.utils.onnx import create_session
from octlearn.utils.optional import import_torch_module
from octlearn.utils.parallel import map_in_parallel

# From uint8 images (num_scans, height, width) and the weights (num_scans, num_classes) of a sum of their logits, to
# the maps and that sum's gradient, each (num_scans, channels, rows, columns).
GradientFunction = Callable[[np.ndarray, np.ndarray], list[np.ndarray]]


def create_gradient_function(model: SavedModel) -> GradientFunction:
    """After mean and max pooling the gradient has a closed form. Any other network is differentiated by torch."""
    tail = expose_activations(model.read(GRAPH_FILE))
    if tail is None:
        module = import_torch_module("octlearn.networks.gradients", f"{model.name}: a heatmap of this network")
        function: GradientFunction = module.TorchGradients(model)
        return function
    session = create_session(tail.graph)

    def run_graph(image: np.ndarray) -> np.ndarray:
        return np.asarray(session.run(["activations"], {"images": image[None, None] / np.float32(255)})[0])

    def compute_gradients(images: np.ndarray, logit_weights: np.ndarray) -> list[np.ndarray]:
        activations = np.concatenate(list(map_in_parallel(run_graph, images, chunk_size=1)))
        mean_weights, max_weights = np.split((logit_weights @ tail.weight)[..., None, None], 2, axis=1)
        is_maximum = activations == activations.max(axis=(2, 3), keepdims=True)
        shares = is_maximum / is_maximum.sum(axis=(2, 3), keepdims=True, dtype=np.float32)
        return [activations, mean_weights / activations[0, 0].size + max_weights * shares]

    return compute_gradients
