"""A method matched to its inputs. `train` and `study` both start from this."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from octlearn._version import __version__
from octlearn.errors import MissingInput, OctlearnError
from octlearn.methods.registry import LINEAR_PROBE, MethodConfig
from octlearn.model.saved import compute_checksum
from octlearn.pipeline.estimators import get_estimator_class
from octlearn.pipeline.inputs import Inputs
from octlearn.pipeline.source_model import SourceModel
from octlearn.prepare.dataset import DataRole, Subset, TrainingData
from octlearn.scans.classes import ClassSet
from octlearn.scans.findings import encode_findings
from octlearn.scans.table import encode_patient_ids, has_volume_label
from octlearn.utils.logging import log_info
from octlearn.utils.text import format_count, format_truncated_list

UNLABELED_ROLES = (DataRole.TARGET, DataRole.UNLABELED)
# More scans than this are probably the slices of a volume that was not declared as one.
_MAX_SCANS_PER_EYE = 12
_REQUIRED_INPUTS = {DataRole.SOURCE: "a labeled --source of scans", DataRole.LABELED: "labels on the target's scans"}


@dataclass(frozen=True)
class RunPlan:
    """Everything that determines a model, apart from the seed and the device.

    Attributes:
        tables: The rows of each role that the method reads, in the order of `data.subsets`.
        available_roles: The roles for which the user gave scans.
    """

    config: MethodConfig
    classes: ClassSet
    data: TrainingData
    tables: dict[DataRole, pd.DataFrame]
    available_roles: tuple[DataRole, ...]
    source_model: SourceModel | None = None

    def compute_hash(self, *context: Any) -> str:
        """Return a hash that is equal only for runs with the same result, given a JSON-serializable `context`."""
        settings = self.config.settings.to_dict()
        settings["backbone"] = Path(settings["backbone"]).name
        scans = {role: [*table.digest, *table.label, *table.label_of] for role, table in self.tables.items()}
        bags = [subset.bags.tolist() for subset in self.data.subsets.values()]
        identity: list[Any] = [
            __version__,
            self.config.method,
            self.config.preset,
            settings,
            self.classes.healthy,
            scans,
            bags,
        ]
        identity += [list(self.data.eye_group_ids.values()), context]
        if self.config.encoder:
            identity += [self.config.encoder.card.files, self.source_model and self.source_model.class_names]
        return compute_checksum(json.dumps(identity).encode())[:16]


def plan_run(
    config: MethodConfig, inputs: Inputs, classes: ClassSet, source_model: SourceModel | None = None
) -> RunPlan:
    """Assign the inputs to the roles that the method reads.

    Raises:
        MissingInput: If the method needs a role that the inputs lack.
    """
    is_labeled = inputs.target.label != ""
    candidates = {
        DataRole.SOURCE: inputs.source[classes.is_multilabel | ~inputs.source.label.astype(str).str.contains(";")],
        DataRole.LABELED: inputs.target[is_labeled],
        DataRole.UNLABELED: inputs.target[~is_labeled],
        DataRole.VALIDATION: inputs.validation,
    }
    available = {role: table for role, table in candidates.items() if len(table)}
    if classes.is_multilabel and config.method != LINEAR_PROBE:
        raise MissingInput(
            f"--method {config.method} gives each scan one class, but some labels have several findings. Use --method "
            f"{LINEAR_PROBE}, or leave a finding out with --map NAME=."
        )
    used_roles = get_estimator_class(config).select_roles(config, list(available))
    _check_roles(config.method, used_roles, list(available))
    if unknown := sorted(set(inputs.validation.label) - set(classes.predicted)):
        names = format_truncated_list(unknown)
        raise OctlearnError(f"--validation: the model has no class {names}. Rename it with --map OLD=NEW.")

    # Without unlabeled scans, the labeled ones are used in their role.
    all_tables = dict.fromkeys(UNLABELED_ROLES, inputs.target) | available
    tables = {role: table for role, table in all_tables.items() if role in used_roles}
    class_names = classes.predicted + (classes.source_only if DataRole.SOURCE in tables else [])
    subsets = {role: _build_subset(role, table, class_names, classes.healthy) for role, table in tables.items()}
    healthy_index = class_names.index(classes.healthy) if classes.healthy else None
    eye_groups = assign_eye_groups(inputs.target)
    data = TrainingData(inputs.store, subsets, class_names, len(classes.predicted), healthy_index, eye_groups)
    return RunPlan(config, classes, data, tables, tuple(available), source_model)


def assign_eye_groups(table: pd.DataFrame) -> dict[int, int]:
    """Group the few single scans of one eye and visit, which share a diagnosis. A volume's slices do not."""
    singles = table[table.volume == ""]
    visits = singles.groupby([encode_patient_ids(singles), singles.eye, singles.visit])
    is_small = visits.image.transform("size") <= _MAX_SCANS_PER_EYE
    return dict(zip(singles.image[is_small], visits.ngroup()[is_small], strict=True))


def _check_roles(method: str, used: set[DataRole], available: list[DataRole]) -> None:
    if missing := [text for role, text in _REQUIRED_INPUTS.items() if role in used and role not in available]:
        raise MissingInput(f"--method {method} needs {' and '.join(missing)}. Add that, or leave --method out.")
    for role in available:
        if role not in used and not (role == DataRole.UNLABELED and DataRole.TARGET in used):
            description = "target's labels" if role == DataRole.LABELED else f"{role} scans"
            log_info(f"{method} has no use for the {description}, and goes on without.")


def _build_subset(role: DataRole, table: pd.DataFrame, class_names: list[str], healthy: str | None) -> Subset:
    if role in UNLABELED_ROLES:
        return Subset.from_images(table.image.to_numpy())
    in_bag = (has_volume_label(table) & (table.label != healthy)).to_numpy()
    if in_bag.any() and healthy is None:
        log_info(
            f"No class is known to be healthy, so each of {format_count(in_bag.sum(), 'slice')} is taken to show "
            "its volume's label. If one class is healthy, name it with --healthy."
        )
    bags = np.where(in_bag & (healthy is not None), pd.factorize(table.volume + "\n" + table.label)[0], -1)
    return Subset(table.image.to_numpy(), encode_findings(table.label, class_names).argmax(axis=1), bags)
