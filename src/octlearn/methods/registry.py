"""The table of methods. It needs no torch until a recipe is built."""

import importlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from octlearn.errors import OctlearnError
from octlearn.methods.presets import PRESET_STEPS, PRESETS
from octlearn.model.card import CARD_FILE
from octlearn.model.saved import SavedModel, load_encoder, resolve_model_directory
from octlearn.model.settings import PREPROCESSING_SETTINGS, Settings
from octlearn.prepare.dataset import DataRole
from octlearn.utils.logging import log_info

if TYPE_CHECKING:
    from octlearn.training.recipe import Recipe

DEFAULT, LINEAR_PROBE, SELF_TRAINING, HOG_SVM = "default", "linear-probe", "self-training", "hog-svm"
_PROBE_SETTINGS = {"locate"}
# The encoder already knows retinas, so it learns more slowly than ImageNet weights.
_ENCODER_BACKBONE_RATE = 0.1


@dataclass(frozen=True)
class Method:
    """One row of the registry.

    Attributes:
        preset: The default preset.
        stages: The name of the function in `recipes.py` that builds its stages. Self-training has its own module.
        loss_settings: The settings of losses that it reads, separated by spaces.
        overrides: Its own changes to the preset.
        estimator: The module in `pipeline.estimators` that fits it.
    """

    preset: str
    stages: str = ""
    loss_settings: str = ""
    overrides: Mapping[str, Any] = field(default_factory=dict)
    estimator: str = "network"


_LMMD = "lambda lambda_ramp lmmd_average"
METHODS = {
    LINEAR_PROBE: Method("default", estimator="linear_probe"),
    SELF_TRAINING: Method("default", loss_settings="extra epsilon"),
    # Random weights have nothing to preserve, so the whole network learns at the full rate.
    "scratch": Method("tlsda", "build_supervised", overrides={"pretrained": False, "backbone_rate": 1}),
    "supervised": Method("tlsda", "build_supervised"),
    "source-only": Method("tlsda", "build_source_only"),
    "fine-tune": Method("tlsda", "build_fine_tune", "fine_tune_rate"),
    "dan": Method("tlsda", "build_dan", "lambda lambda_ramp"),
    "dann": Method("tlsda", "build_dann", "lambda"),
    "coral": Method("tlsda", "build_coral", "lambda lambda_ramp"),
    "dsan": Method("tlsda", "build_dsan", _LMMD),
    "dsan-pl": Method("tlsda", "build_dsan_pl", f"{_LMMD} alpha threshold"),
    "tlsda": Method("tlsda", "build_tlsda", f"{_LMMD} alpha threshold fine_tune_rate"),
    "vat": Method("vat", "build_vat", "alpha epsilon"),
    "pseudo-label": Method("vat", "build_pseudo_label", "alpha threshold"),
    "temporal-ensembling": Method("vat", "build_temporal_ensembling", "alpha"),
    "mean-teacher": Method("vat", "build_mean_teacher", "alpha"),
    HOG_SVM: Method("default", estimator="svm"),
}
_LOSS_SETTINGS = {name for method in METHODS.values() for name in method.loss_settings.split()}


@dataclass(frozen=True)
class MethodConfig:
    """A method with all its settings resolved. `encoder` is the model whose features or weights it starts from."""

    method: str
    preset: str
    settings: Settings
    encoder: SavedModel | None = None

    def start_from(self, model: SavedModel) -> "MethodConfig":
        """Return a copy with `model` as its encoder, and with the settings that its weights fix."""
        model.require_network()
        return replace(
            self, settings=self.settings.apply_overrides(model.card.get_architecture_settings()), encoder=model
        )

    @property
    def estimator(self) -> str:
        return METHODS[self.method].estimator

    def build_recipe(self, available_roles: Collection[DataRole]) -> "Recipe":
        """Return the stages of a method that trains a network."""
        from octlearn.methods.self_training import build_self_training_recipe
        from octlearn.training.recipe import Recipe

        if not METHODS[self.method].stages:
            return build_self_training_recipe(self.settings, available_roles)
        build_stages = getattr(importlib.import_module("octlearn.methods.recipes"), METHODS[self.method].stages)
        return Recipe(build_stages(self.settings), PRESET_STEPS[self.preset])


def resolve_method(
    method: str = DEFAULT,
    preset: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    needs_network: bool = False,
) -> MethodConfig:
    """Apply the method's and then the user's `overrides` to the preset, and log those that the method ignores.

    Args:
        method: A name in `METHODS`, or `DEFAULT`.
        preset: The user's preset, if any.
        overrides: The user's settings. `backbone` may be a model's directory, whose encoder is then used.
        needs_network: Whether another option, such as a GPU, asks `DEFAULT` for the training of a network.
    """
    overrides = {key.replace("-", "_"): value for key, value in (overrides or {}).items()}
    encoder = _pop_encoder_model(overrides)
    if method == DEFAULT:
        method = SELF_TRAINING if needs_network or preset or overrides.keys() - _PROBE_SETTINGS else LINEAR_PROBE
    if method not in METHODS:
        raise OctlearnError(f"--method {method}: no such method. Choose from {', '.join(METHODS)}.")
    preset = preset or METHODS[method].preset
    if preset not in PRESETS:
        raise OctlearnError(f"--preset {preset}: no such preset. Choose from {', '.join(PRESETS)}.")
    settings = PRESETS[preset].apply_overrides({**METHODS[method].overrides, **overrides})
    readable = {HOG_SVM: set(PREPROCESSING_SETTINGS), LINEAR_PROBE: _PROBE_SETTINGS}.get(method)
    unread_loss_settings = _LOSS_SETTINGS - set(METHODS[method].loss_settings.split())
    if unused := overrides.keys() - readable if readable else overrides.keys() & unread_loss_settings:
        log_info(f"{method} has no use for {', '.join(sorted(unused))}, and goes on without.")
    if not encoder and (method == LINEAR_PROBE or method == SELF_TRAINING and _fits_encoder(settings, overrides)):
        encoder = load_encoder()
    config = MethodConfig(method, preset, settings)
    if not encoder or method == HOG_SVM:
        return config
    rate = {} if "backbone_rate" in overrides else {"backbone_rate": _ENCODER_BACKBONE_RATE}
    return replace(config, settings=settings.apply_overrides(rate)).start_from(encoder)


def _pop_encoder_model(overrides: dict[str, Any]) -> SavedModel | None:
    directory = resolve_model_directory(str(overrides.get("backbone", "")))
    if "backbone" not in overrides or not (directory / CARD_FILE).is_file():
        return None
    del overrides["backbone"]
    return SavedModel.load(directory)


def _fits_encoder(settings: Settings, overrides: Mapping[str, Any]) -> bool:
    """Any other network starts from ImageNet weights."""
    values, fixed = settings.to_dict(), load_encoder().card.get_architecture_settings()
    return settings.pretrained and "backbone" not in overrides and all(values[name] == fixed[name] for name in fixed)
