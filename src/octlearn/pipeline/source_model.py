"""`--source MODEL`: start from a trained model, without any of its scans."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from octlearn.methods.registry import MethodConfig
from octlearn.model.card import CARD_FILE
from octlearn.model.saved import SavedModel, resolve_model_directory
from octlearn.scans.classes import ClassSet, resolve_classes
from octlearn.scans.loading import ScanSource
from octlearn.utils.logging import log_info, log_warning


@dataclass(frozen=True)
class SourceModel:
    """A trained model, and the name that each of its classes has in this run. One that `--map` drops is absent."""

    model: SavedModel
    class_names: Mapping[str, str]

    def adapt_config(self, config: MethodConfig, overrides: Mapping[str, Any]) -> MethodConfig:
        """Return `config`, starting from this model. `overrides` are the user's settings."""
        config, fixed = config.start_from(self.model), self.model.card.get_architecture_settings()
        if unused := sorted(name for name in overrides.keys() & fixed if str(overrides[name]) != str(fixed[name])):
            log_info(f"The source model fixes {', '.join(unused)}, so yours is not used.")
        if not self.model.record:
            log_warning("The source model's record is not beside it, so `evaluate` can't check overlap with its data.")
        return config

    def resolve_classes(self, data_name: str, target: pd.Series, healthy: str | None, keep_classes: bool) -> ClassSet:
        # A class needs two scans, and the model has seen at least that many.
        classes = resolve_classes(data_name, target, pd.Series([*self.class_names.values()] * 2), healthy, keep_classes)
        if dropped := ", ".join(classes.source_only):
            log_warning(
                f"The new model will never predict {dropped}, which the source model does, since your labels have no "
                f"such scan. To keep {dropped}, add --keep-classes."
            )
        inherited = self.class_names.get(self.model.card.healthy or "")
        healthy = classes.healthy or (inherited if inherited in classes.predicted else None)
        return replace(classes, healthy=healthy, is_multilabel=classes.is_multilabel or self.model.card.multilabel)

    def get_output_indices(self, classes: list[str]) -> list[list[int]]:
        """Return, for each of `classes`, the model's outputs that have that name in this run."""
        names = [self.class_names.get(name) for name in self.model.classes]
        return [[index for index, name in enumerate(names) if name == target] for target in classes]


def load_source_model(source: ScanSource | SavedModel | None) -> SavedModel | None:
    """Return the model that `source` refers to, or None if it refers to scans."""
    if isinstance(source, str | os.PathLike) and (resolve_model_directory(source) / CARD_FILE).is_file():
        return SavedModel.load(source)
    return source if isinstance(source, SavedModel) else None
