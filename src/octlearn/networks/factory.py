"""Construction of the network that a run's settings describe, or that a saved model contains."""

import timm
from safetensors.torch import load

from octlearn.errors import OctlearnError
from octlearn.model.saved import GRAPH_FILE, WEIGHTS_FILE, SavedModel
from octlearn.model.settings import Settings
from octlearn.networks.classifier import Classifier
from octlearn.networks.encoders import build_encoder
from octlearn.networks.export import extract_graph_weights
from octlearn.networks.pruning import truncate_hidden_units
from octlearn.networks.weights import ALEXNET, SMALL_CNN, Backbone


def build_network(backbone: Backbone, settings: Settings, num_classes: int) -> Classifier:
    try:
        return Classifier(
            build_encoder(backbone, settings.size, settings.cut, settings.dropout, settings.blocks),
            settings.size,
            num_classes,
            normalize=settings.normalize,
            standardize=settings.cut,
            dropout=settings.dropout if settings.cut else 0,
            bottleneck=settings.bottleneck,
        )
    except (RuntimeError, AssertionError, ValueError, TypeError) as error:
        raise OctlearnError(
            f"{backbone.architecture} can't be built for {settings.height} x {settings.width} pixels "
            f"({str(error)[:200]}). Give its own size with --set height=N --set width=N, or add --set cut=false."
        ) from error


def get_saved_backbone(model: SavedModel) -> Backbone:
    """Return the backbone of a saved network, whose weights the caller will load."""
    model.require_network()
    architecture = model.card.get_architecture_settings()["backbone"]
    # timm would download a name that begins with hf-hub:.
    if architecture not in (SMALL_CNN, ALEXNET) and not timm.is_model(architecture):
        raise OctlearnError(f"{model.name}: its backbone {architecture} is not known here. Upgrade timm.")
    return Backbone(architecture, license=model.card.weights_license, is_inherited=True)


def load_network(model: SavedModel, settings: Settings | None = None) -> Classifier:
    """Return a saved model's network in torch. Nothing is downloaded."""
    backbone = get_saved_backbone(model)
    settings = (settings or Settings()).apply_overrides(model.card.get_architecture_settings())
    network = build_network(backbone, settings, len(model.classes))
    truncate_hidden_units(network, settings.prune)
    has_weights = WEIGHTS_FILE in model.card.files
    network.load_state_dict(
        load(model.read(WEIGHTS_FILE)) if has_weights else extract_graph_weights(model.read(GRAPH_FILE))
    )
    return network
