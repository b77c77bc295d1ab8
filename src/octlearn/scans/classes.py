"""The classes that a model learns, and the matching of class names between inputs."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import pandas as pd

from octlearn.errors import OctlearnError
from octlearn.scans.findings import (
    has_several_findings,
    join_findings,
    list_findings,
    separate_findings,
    split_findings,
)
from octlearn.scans.names import is_healthy, normalize_class_name
from octlearn.scans.table import Scans
from octlearn.utils.logging import log_info
from octlearn.utils.text import format_truncated_list

MAX_CLASSES = 100


@dataclass(frozen=True)
class ClassSet:
    """The classes that the model predicts, those that only the source has, and the healthy one.

    With `is_multilabel`, the classes are findings, of which a scan may have several.
    """

    predicted: list[str]
    source_only: list[str]
    healthy: str | None
    is_multilabel: bool = False


def map_class_names(labels: Iterable[str], class_map: Mapping[str, str], known: Iterable[str] = ()) -> dict[str, str]:
    """Return each label's new name under `--map`, spelled as in `known`. An empty name leaves the class out."""
    mapped = {normalize_class_name(old): new for old, new in class_map.items()}
    spellings = {normalize_class_name(name): name for name in known}
    names = {}
    for label in sorted(set(labels) - {""}, key=lambda label: (normalize_class_name(label) in mapped, label)):
        new_name = mapped.get(normalize_class_name(label), label)
        names[label] = spellings.setdefault(normalize_class_name(new_name), new_name)
    return names


def apply_class_map(scans: Scans, class_map: Mapping[str, str], known: Iterable[str] = ()) -> Scans:
    """Rename the labels by `map_class_names`, and drop the scans of classes that it leaves out."""
    known = list_findings(known)
    parts = separate_findings(scans.table.label, [*known, *class_map])
    names = map_class_names((name for found in parts.values() for name in found), class_map, known)
    labels = scans.table.label.map(
        {label: join_findings(map(names.__getitem__, found)) for label, found in parts.items()}
    )
    labels = labels.astype(object)
    renamed = replace(scans, table=scans.table.assign(label=labels))
    return renamed.filter_rows((labels != "") | (scans.table.label == ""))


def validate_class_map(class_map: Mapping[str, str], labels: Iterable[str]) -> None:
    present = list_findings(labels)
    for old in class_map:
        if normalize_class_name(old) not in map(normalize_class_name, present):
            names = format_truncated_list(present, 20)
            raise OctlearnError(f"--map {old}=...: no class has that name. The classes are {names}.")


def resolve_classes(
    data_name: str, target: pd.Series, source: pd.Series, healthy: str | None, keep_source: bool = False
) -> ClassSet:
    """Determine the classes from the labels of the target and of the source.

    Args:
        data_name: The target's DATA argument, for messages.
        target: The target's labels, "" where unlabeled.
        source: The source's labels.
        healthy: The `--healthy` option.
        keep_source: Whether classes that only the source has are predicted too.
    """
    target_classes, source_classes = map(list_findings, (target, source))
    predicted = sorted({*target_classes, *source_classes}) if keep_source else target_classes or source_classes
    if not predicted:
        raise OctlearnError(
            f"{data_name}: no labels found. Sort some scans into a directory for each class, "
            "give a sheet with path,label,patient, or add a labeled --source."
        )
    origin = data_name if target_classes else "--source"
    if len(predicted) == 1:
        raise OctlearnError(f"{origin}: there is only one class, {predicted[0]}. Label scans of at least two classes.")
    if len(predicted) > MAX_CLASSES:
        raise OctlearnError(f"{origin}: {len(predicted)} classes is past the limit of {MAX_CLASSES}. Check the labels.")
    counts = Counter(name for label in (*target, *source) for name in split_findings(label))
    if singletons := [label for label in predicted if counts[label] < 2]:
        raise OctlearnError(
            f"{origin}: class {format_truncated_list(singletons)} has only one scan. Label more, join it to another "
            f"class with --map {singletons[0]}=OTHER, or leave it out with --map {singletons[0]}=."
        )
    source_only = [label for label in source_classes if label not in predicted]
    if source_classes and not keep_source:
        _log_class_overlap(target_classes, source_classes, source_only)
    is_multilabel = has_several_findings(target if target_classes else source)
    if is_multilabel:
        log_info(f"Some scans have several findings, so each of {', '.join(predicted)} gets a probability of its own.")
    return ClassSet(predicted, source_only, _find_healthy_class(predicted, healthy), is_multilabel)


def _log_class_overlap(target_classes: list[str], source_classes: list[str], source_only: list[str]) -> None:
    if not target_classes:
        log_info(f"The target has no labels, so the model predicts the source's classes: {', '.join(source_classes)}.")
        return
    parts = {
        "in both": [label for label in target_classes if label in source_classes],
        "only in the target": [label for label in target_classes if label not in source_classes],
        "only in the source, and never predicted": source_only,
    }
    text = "; ".join(f"{title}: {', '.join(labels)}" for title, labels in parts.items() if labels)
    log_info(f"Classes {text}." + (" Join two names of one class with --map OLD=NEW." if source_only else ""))


def _find_healthy_class(classes: list[str], name: str | None) -> str | None:
    if name is None:
        return next(filter(is_healthy, classes), None)
    for label in classes:
        if normalize_class_name(label) == normalize_class_name(name):
            return label
    raise OctlearnError(f"--healthy {name}: no class has that name. The classes are {', '.join(classes)}.")
