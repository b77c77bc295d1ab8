"""Expansion of a study into its trials."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from octlearn.methods.registry import DEFAULT, HOG_SVM, LINEAR_PROBE, SELF_TRAINING, MethodConfig, resolve_method
from octlearn.studies.spec import Budget, Study, Task, Variant

BY_PATIENT, BY_SCAN = "by patient", "by scan (leaky)"


@dataclass(frozen=True)
class Trial:
    task: Task
    split: str
    labels: Budget
    seed: int
    fold: int
    method: str
    # In a sweep, the setting that is varied, and its value here.
    setting: str
    value: str
    config: MethodConfig

    def __str__(self) -> str:
        parts = [self.method, self.task.name, f"{self.labels} labels", f"seed {self.seed}"]
        if self.task.folds:
            parts.append(f"fold {self.fold}")
        if self.task.by_scan:
            parts.append(f"split {self.split}")
        if self.setting:
            parts.append(f"{self.setting}={self.value}")
        return ", ".join(parts)

    def get_key_columns(self) -> dict[str, Any]:
        """Return the columns that distinguish its rows from those of other trials."""
        names = {name: value for name, value in vars(self).items() if name != "config"}
        return names | {"task": self.task.name, "labels": str(self.labels)}


def list_trials(study: Study, root: Path, overrides: Mapping[str, Any]) -> list[Trial]:
    trials = []
    for task in study.tasks:
        for split, labels in itertools.product([BY_PATIENT, BY_SCAN][: 1 + task.by_scan], task.labels):
            variants = list(
                _iter_variants(study, task, root, {**(study.all_labels if labels == "all" else {}), **overrides})
            )
            for seed, fold, variant in itertools.product(study.seeds, range(task.folds or 1), variants):
                trials.append(Trial(task, split, labels, seed, fold, *variant))
    return trials


def _iter_variants(
    study: Study, task: Task, root: Path, overrides: Mapping[str, Any]
) -> Iterator[tuple[str, str, str, MethodConfig]]:
    variants = list(study.methods)
    if study.tsne and task.source and all(variant.method != "source-only" for variant in variants):
        # It shows the features before any adaptation.
        variants.insert(0, Variant(method="source-only"))
    swept = [(key, value) for key, values in study.sweep.items() for value in values] or [("", "")]
    for variant, (key, value) in itertools.product(variants, swept):
        settings = {**study.set, **task.set, **variant.set, **overrides, **({key: value} if key else {})}
        if "backbone" in settings and (file := root / str(settings["backbone"])).exists():
            settings["backbone"] = str(file)
        # The papers' methods share the study's preset. The others have their own preprocessing.
        preset = variant.preset or (
            None if variant.method in (DEFAULT, LINEAR_PROBE, SELF_TRAINING, HOG_SVM) else study.preset
        )
        yield variant.title, key, str(value), resolve_method(variant.method, preset, settings, bool(task.validation))
