"""Normalization of class names, eyes, splits and patient ids."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

SKIPPED, UNGRADABLE, EXCLUDED = "skipped", "ungradable", "excluded"
# Scans with these statuses are neither trained on nor scored.
EXCLUDED_STATUSES = (UNGRADABLE, EXCLUDED)

_HEALTHY = {"normal", "normals", "no", "nor", "norm", "healthy", "control", "controls"}
_MISSING_VALUES = {"", "-", "--", "\u2013", "\u2014", "?", "na", "n/a", "#n/a", "nan", "null"}
_UNLABELED = {"unlabeled", "unlabelled", "unknown", "unsorted", "nolabel", "nolabels"}
_EYES = {
    **dict.fromkeys(("od", "r", "re", "right", "righteye"), "OD"),
    **dict.fromkeys(("os", "l", "le", "left", "lefteye"), "OS"),
}
_SPLIT_QUALIFIER = r"(?:data(?:set)?|set|images?|imgs?|scans?|split|cohort|files|oct|final|internal|my|\d)*"
_SPLITS = {
    name: re.compile(f"{_SPLIT_QUALIFIER}(?:{words}){_SPLIT_QUALIFIER}")
    for name, words in {
        "train": "train(?:ing)?(?:val)?|development",
        "val": "val(?:id(?:ation)?)?|dev|tuning",
        "test": "test(?:ing)?|eval(?:uation)?|h[oe]ldout(?:test)?|(?:external|independent)(?:test|val(?:idation)?)?",
    }.items()
}
_STATUSES = {
    **dict.fromkeys(("ungradable", "ungradeable", "nongradable", "notgradable", "unreadable"), UNGRADABLE),
    **dict.fromkeys(("poorquality", "badquality", "lowquality"), UNGRADABLE),
    **dict.fromkeys(("excluded", "exclude", "withdrawn", "rejected", "reject", "discarded", "removed"), EXCLUDED),
    **dict.fromkeys(("skipped", "skip"), SKIPPED),
}
_PLACEHOLDER_IDS = {"anonymous", "anonymized", "anonymised", "anon", "unknown", "unk", "none", "missing", "tbd"}
_PLACEHOLDER_NAMES = _PLACEHOLDER_IDS | {"patient", "subject", "study"}
_SEPARATORS = re.compile(r"[\s_.]+|(?<=\w)-(?=\w)")
_BETWEEN_NUMBERS = re.compile(r"(?<=\d)[-\s_.]+(?=\d)")
_DIGITS = re.compile(r"(\d+)")
_CLASS_QUALIFIED_ID = re.compile(r"^(\d+) \(.+\)$")


def normalize_name(name: str) -> str:
    """Remove differences of case, spacing and Unicode form. `1_23` and `12_3` stay distinct."""
    return _SEPARATORS.sub("", _BETWEEN_NUMBERS.sub("/", unicodedata.normalize("NFKC", name).casefold()))


def normalize_class_name(name: str) -> str:
    """Return a key that is equal for two names of one class, such as `Dme ` and `DME`, or `NO` and `Normal`."""
    return "normal" if is_healthy(name) else normalize_name(name)


def is_healthy(name: str) -> bool:
    return normalize_name(name) in _HEALTHY


def is_blank(text: str) -> bool:
    return text.casefold() in _MISSING_VALUES


def is_unlabeled_name(name: str) -> bool:
    return is_blank(name) or normalize_name(name) in _UNLABELED


def is_placeholder_id(identifier: str) -> bool:
    return is_blank(identifier) or normalize_name(identifier) in _PLACEHOLDER_NAMES


def canonicalize_labels(labels: Iterable[str]) -> dict[str, str]:
    """Map each spelling of a label to the most frequent spelling of its class, or to "" if it means unlabeled."""
    counts = Counter(labels)
    canonical: dict[str, str] = {}
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        canonical.setdefault(normalize_class_name(name), "" if is_unlabeled_name(name) else name)
    return {name: canonical[normalize_class_name(name)] for name in counts}


def parse_eye(text: str) -> str:
    """Return "OD", "OS", or "" if `text` names neither."""
    return _EYES.get(normalize_name(text), "")


def parse_split(text: str) -> str:
    """Return "train", "val", "test", or "" if `text` names none of them."""
    name = normalize_name(text)
    return next((split for split, expression in _SPLITS.items() if expression.fullmatch(name)), "")


def parse_status(text: str) -> str:
    """Return `SKIPPED`, `UNGRADABLE`, `EXCLUDED`, or "" if `text` names none of them."""
    return _STATUSES.get(normalize_name(text), "")


def get_natural_sort_key(name: str) -> list[str | int]:
    """Return a sort key that orders B2 before B10."""
    parts: list = _DIGITS.split(name.casefold())
    parts[1::2] = map(int, parts[1::2])
    return parts


def qualify_patient_id(number: str, label: str) -> str:
    """Return an id that is distinct for each class, but that `normalize_patient_id` still links to `number`."""
    return f"{number} ({label})"


def normalize_patient_id(identifier: str) -> str:
    """Return a key that is equal for ids that may denote one person, such as `patient_017`, `P17` and `17`."""
    name = normalize_name(_CLASS_QUALIFIED_ID.sub(r"\1", identifier))
    without_prefix = re.sub(r"^(?:patient|subject|case|pat|sub|pt|id|p)(?=\d)", "", name)
    return re.sub(r"(?<!\d)0+(?=\d)", "", without_prefix)


def create_pseudonym(identifier: str) -> str:
    return "id-" + hashlib.sha256(normalize_name(identifier).encode()).hexdigest()[:12]


def sanitize_patient_id(identifier: str, name: str = "", birth_date: str = "") -> str:
    """Return a header's patient id, or a pseudonym if it contains the `name` or the `birth_date` (YYYYMMDD)."""
    identifier = identifier.strip()
    if is_placeholder_id(identifier):
        return ""
    words = [word for word in re.split(r"[\s^,=]+", name) if not _DIGITS.search(word)]
    private = {normalize_name(word) for word in words if len(word) > 2} - _PLACEHOLDER_NAMES
    if len(birth_date) == 8:
        year, month, day = birth_date[:4], birth_date[4:6], birth_date[6:]
        private |= {year[2:] + month + day, day + month + year[2:], day + month + year, month + day + year}
    normalized = normalize_name(identifier).replace("/", "")
    return create_pseudonym(identifier) if any(part in normalized for part in private) else identifier
