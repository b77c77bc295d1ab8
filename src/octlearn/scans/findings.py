"""Labels with several findings, such as `CNV; ERM`."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from octlearn.errors import OctlearnError
from octlearn.scans.names import canonicalize_labels, is_healthy, normalize_class_name

SEPARATOR = "; "
# These also occur within the name of one class, as in `AMD, dry`.
_WEAK_SEPARATORS = re.compile(r"\s*[,+/&|]\s*|\s+(?:and|with)\s+", re.IGNORECASE)


def split_findings(label: str) -> list[str]:
    return [name for name in map(str.strip, label.split(";")) if name]


def join_findings(names: Iterable[str]) -> str:
    return SEPARATOR.join(sorted(set(names) - {""}))


def list_findings(labels: Iterable[str]) -> list[str]:
    return sorted({name for label in set(labels) for name in split_findings(label)})


def has_several_findings(labels: Iterable[str]) -> bool:
    return any(";" in label for label in set(labels))


def encode_findings(labels: Iterable[str], classes: Sequence[str]) -> np.ndarray:
    """Return whether each label has each class, shape (num_labels, num_classes)."""
    labels = list(labels)
    rows = {label: [name in split_findings(label) for name in classes] for label in set(labels)}
    return np.array([rows[label] for label in labels], bool).reshape(len(labels), len(classes))


def separate_findings(labels: Iterable[str], known: Iterable[str] = ()) -> dict[str, list[str]]:
    """Split each label into its findings.

    A semicolon always separates findings. A comma, `+`, `/`, `&` or `and` does so only if every part is a finding
    of another label or in `known`, or if the same parts occur in another order.
    """
    parts = {label: split_findings(label) for label in set(labels)}
    names = {name for found in parts.values() for name in found}
    whole, pieces = set(map(normalize_class_name, known)), {name: _WEAK_SEPARATORS.split(name) for name in names}
    orders = {tuple(map(normalize_class_name, found)) for found in pieces.values()}
    single = whole | {order[0] for order in orders if len(order) == 1}

    def split_name(name: str) -> list[str]:
        keys = tuple(map(normalize_class_name, pieces[name]))
        is_reordered = any(order != keys and sorted(order) == sorted(keys) for order in orders)
        is_list = all(keys) and (single.issuperset(keys) or is_reordered) and not re.search(r"\d\W*\d", name)
        return pieces[name] if is_list and normalize_class_name(name) not in whole else [name]

    return {label: [piece for name in found for piece in split_name(name)] for label, found in parts.items()}


def canonicalize_findings(labels: Sequence[str]) -> dict[str, str]:
    """Map each label to its sorted findings, each in its most frequent spelling."""
    parts = separate_findings(labels)
    spellings = canonicalize_labels(name for label in labels for name in parts[label])
    canonical = {label: join_findings(spellings[name] for name in names) for label, names in parts.items()}
    for original, label in canonical.items():
        if SEPARATOR in label and any(map(is_healthy, split_findings(label))):
            raise OctlearnError(f"The label {original!r} is both healthy and diseased. Keep one of them.")
    return canonical
