"""`model.json`: what a model is and how it was made. It refers to no scan, path or patient."""

import json
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, Field, ValidationError, model_validator

from octlearn.errors import OctlearnError
from octlearn.metrics.calibration import compute_probabilities
from octlearn.metrics.decisions import select_labels
from octlearn.model.migrations import upgrade_card
from octlearn.model.reliability import ReliabilityInfo
from octlearn.model.settings import ARCHITECTURE_SETTINGS, Settings
from octlearn.prepare.preprocessing import PreprocessingConfig

FORMAT = 4
CARD_FILE = "model.json"


class ModelCard(BaseModel):
    """The content of model.json.

    Attributes:
        multilabel: Whether the classes are independent findings, of which a scan may have several.
        about: What a published model states about its data and limits.
        credits: The data and weights behind it, with their licenses. A model built on it inherits them.
        files: The SHA-256 of each other file in the directory.
    """

    format: int = FORMAT
    kind: Literal["network", "hog-svm"]
    classes: list[str] = Field(min_length=2)
    healthy: str | None
    multilabel: bool = False
    class_map: dict[str, str]
    preprocessing: PreprocessingConfig
    recipe: dict[str, Any]
    seed: int
    libraries: dict[str, str]
    weights_license: str
    about: list[str] = []
    credits: list[str] = []
    trust: ReliabilityInfo
    files: dict[Literal["model.onnx", "weights.safetensors", "spread.safetensors"], str]

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if len(set(self.classes)) < len(self.classes) or self.healthy not in (None, *self.classes):
            raise ValueError("classes must be distinct, and include the healthy class")
        if "method" not in self.recipe or self.kind == "network" and "settings" not in self.recipe:
            raise ValueError("recipe must have a method, and a network's must have settings")
        if len(self.trust.offsets) != (len(self.classes) if self.multilabel else 0):
            raise ValueError("a multilabel model must have an offset for each class, and any other none")
        return self

    @property
    def temperature(self) -> float:
        return self.trust.temperature

    def compute_probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Calibrate logits of shape (num_scans, num_classes)."""
        return compute_probabilities(logits, self.temperature, self.trust.offsets)

    def select_labels(self, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's predicted label, and its confidence."""
        return select_labels(probabilities, self.classes, self.healthy, self.multilabel)

    def get_architecture_settings(self) -> dict[str, Any]:
        """Return the settings that a network's weights fix."""
        settings = Settings().to_dict() | self.recipe["settings"]
        return {name: settings[name] for name in ARCHITECTURE_SETTINGS}


def read_card(model_directory: Path) -> ModelCard:
    path = model_directory / CARD_FILE
    if not path.is_file():
        cause = f"it has no {CARD_FILE}" if model_directory.exists() else "no such directory"
        raise OctlearnError(
            f"{model_directory}: not a model ({cause}). Give the directory that `octlearn train` wrote."
        )
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] > FORMAT:
            raise OctlearnError(
                f"{model_directory}: this model has format {stored['format']}, from a newer release; "
                f"this one reads up to {FORMAT}. Upgrade octlearn."
            )
        return ModelCard.model_validate(upgrade_card(stored))
    except (ValidationError, ValueError, KeyError, TypeError, OSError):
        raise create_damaged_error(path) from None


def create_damaged_error(path: Path) -> OctlearnError:
    return OctlearnError(
        f"{path}: missing or damaged, perhaps by an edit. Copy the whole model directory again, or train again."
    )
