"""Assignment of one role to each directory level, from the evidence of the whole tree.

Names that identify themselves (splits, eyes, visits, volumes, containers) are assigned first. The remaining names of
each path form its *free levels*, of which at most one is the class and at most one the patient.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from statistics import mean, median

from octlearn.scans.discovery import vocabulary
from octlearn.scans.names import (
    is_placeholder_id,
    is_unlabeled_name,
    normalize_class_name,
    normalize_name,
    normalize_patient_id,
    parse_eye,
    parse_split,
)

_MAX_INFERRED_CLASSES = 20
_MAX_GRADE = 5
# A few names that each contain every class, with this many files in each, may be sites as well as patients.
_MAX_SITES, _MIN_SITE_FILES = 6, 10

# The directory names from the root down to a directory that contains scans.
Branch = tuple[str, ...]


class Role(StrEnum):
    LABEL = "{label}"
    PATIENT = "{patient}"
    LABEL_AND_PATIENT = "{label}{patient}"
    EYE = "{eye}"
    VISIT = "{visit}"
    SPLIT = "{split}"
    VOLUME = "{volume}"
    UNLABELED = "unlabeled"
    NONE = "*"


Roles = dict[Branch, list[Role]]


@dataclass(frozen=True)
class Evidence:
    """What is known apart from the directory names.

    Attributes:
        file_counts: The number of files in each branch.
        file_patients: The patient ids in each branch's file headers and file names.
        sheet_labels: The labels in the label sheet.
        sheet_patients: The patient ids in the label sheet.
    """

    file_counts: Mapping[Branch, int]
    file_patients: Mapping[Branch, set[str]]
    sheet_labels: Collection[str] = ()
    sheet_patients: Collection[str] = ()


@dataclass
class Reading:
    """The inferred roles.

    Attributes:
        roles: A role for each name of each branch. Ambiguous levels have `Role.NONE`.
        alternatives: The plausible assignments, if there are several.
        ambiguous_columns: The columns, of "label" and "patient", in which the alternatives differ.
        examples: Names at the ambiguous level.
    """

    roles: Roles
    alternatives: list[Roles] = field(default_factory=list)
    ambiguous_columns: set[str] = field(default_factory=set)
    examples: list[str] = field(default_factory=list)


@dataclass
class _Level:
    """One free level: the position and name that it has in each branch that is deep enough."""

    positions: dict[Branch, int]

    def __post_init__(self) -> None:
        self.names = {branch: branch[position] for branch, position in self.positions.items()}
        self.distinct = sorted(set(self.names.values()))

    def compute_fraction(self, predicate: Callable[[str], bool]) -> float:
        return sum(map(predicate, self.distinct)) / len(self.distinct)

    def group_values(self, values: Mapping[Branch, Iterable[str]]) -> dict[str, set[str]]:
        """Collect the `values` of the branches below each name."""
        grouped: dict[str, set[str]] = defaultdict(set)
        for branch, name in self.names.items():
            grouped[name].update(values.get(branch, ()))
        return grouped

    def group_names(self, other: "_Level") -> dict[str, set[str]]:
        return self.group_values({branch: [name] for branch, name in other.names.items()})


class _Ambiguous(Exception):
    def __init__(self, level: _Level, columns: set[str], *options: Sequence[tuple[_Level, Role]]) -> None:
        self.level, self.columns, self.options = level, columns, options


def infer_roles(evidence: Evidence) -> Reading:
    """Assign a role to every directory name in `evidence.file_counts`."""
    fixed = _assign_fixed_roles(list(evidence.file_counts))
    reading = Reading({branch: [role or Role.NONE for role in roles] for branch, roles in fixed.items()})
    # Below `unlabeled` there is no class level, so its levels do not line up with the rest.
    for is_unlabeled in (False, True):
        subtree = {branch: roles for branch, roles in fixed.items() if (Role.UNLABELED in roles) == is_unlabeled}
        levels = _collect_free_levels(subtree)
        class_level = None
        try:
            class_level = _find_class_level(levels, evidence, reading.roles, is_unlabeled)
            if class_level:
                _assign_role(reading.roles, class_level, Role.LABEL)
                _check_subclasses(class_level, levels)
        except _Ambiguous as ambiguity:
            _record_ambiguity(reading, ambiguity)
            if "patient" in ambiguity.columns:
                continue
            levels = [level for level in levels if level is not ambiguity.level]
        try:
            candidates = [level for level in levels if level is not class_level]
            if patient_level := _find_patient_level(candidates, class_level, evidence):
                for roles in (reading.roles, *reading.alternatives):
                    _assign_role(roles, patient_level, Role.PATIENT)
        except _Ambiguous as ambiguity:
            _record_ambiguity(reading, ambiguity)
        for level in levels:
            if _is_year_level(level) and all(reading.roles[b][i] == Role.NONE for b, i in level.positions.items()):
                _assign_role(reading.roles, level, Role.VISIT)
    return reading


def _assign_role(roles: Roles, level: _Level, role: Role) -> None:
    for branch, position in level.positions.items():
        if role == Role.VISIT and role in roles[branch]:
            continue
        roles[branch] = [Role.NONE if old == role else old for old in roles[branch]]
        roles[branch][position] = Role.NONE if role == Role.PATIENT and is_placeholder_id(branch[position]) else role


def _record_ambiguity(reading: Reading, ambiguity: _Ambiguous) -> None:
    reading.ambiguous_columns |= ambiguity.columns
    reading.examples, reading.alternatives = ambiguity.level.distinct, []
    for assignments in ambiguity.options:
        reading.alternatives.append({branch: list(roles) for branch, roles in reading.roles.items()})
        for level, role in assignments:
            _assign_role(reading.alternatives[-1], level, role)


def _assign_fixed_roles(branches: list[Branch]) -> dict[Branch, list[Role | None]]:
    children: dict[Branch, set[str]] = defaultdict(set)
    names_by_depth: dict[int, set[str]] = defaultdict(set)
    for branch in branches:
        for depth, name in enumerate(branch):
            children[branch[:depth]].add(name)
            names_by_depth[depth].add(name)
    # `R`, `Le` and `Dev` may be people, so they identify an eye or a split only if most names at their depth do.
    eye_depths, split_depths = (
        {depth for depth, names in names_by_depth.items() if mean(map(bool, map(parse, names))) > 0.5}
        for parse in (parse_eye, parse_split)
    )
    roles: dict[Branch, Role | None] = {}
    for parent, names in children.items():
        are_eyes, are_splits = len(parent) in eye_depths, len(parent) in split_depths
        has_classes = any(vocabulary.looks_like_class(name) and name.casefold() != "patients" for name in names)
        for name in names:
            role = _get_fixed_role(name, parent, are_eyes, are_splits)
            grandchildren = children.get((*parent, name), set())
            if role == Role.NONE and name.casefold() == "patients" and has_classes:
                role = None
            elif role is None and has_classes and not vocabulary.looks_like_class(name) and grandchildren & names:
                # `extra/DME` next to `DME`
                role = Role.NONE if all(map(vocabulary.looks_like_class, grandchildren)) else None
            roles[*parent, name] = role
    return {branch: [roles[branch[: depth + 1]] for depth in range(len(branch))] for branch in branches}


def _get_fixed_role(name: str, parent: Branch, are_eyes: bool, are_splits: bool) -> Role | None:
    if parent and name == parent[-1] and not name.isdigit():
        return Role.NONE
    if parse_split(name) and (are_splits or len(name) > 3):
        return Role.SPLIT
    if is_unlabeled_name(name):
        is_unknown_patient = normalize_name(name) == "unknown" and any(map(vocabulary.looks_like_class, parent))
        return None if is_unknown_patient else Role.UNLABELED
    if parse_eye(name) and (are_eyes or len(name) > 2 or name in ("OD", "OS")):
        return Role.EYE
    # Eight digits may be a hospital number, unless an id precedes them.
    if vocabulary.looks_like_visit(name) and (not name.isdigit() or any(map(vocabulary.looks_like_identifier, parent))):
        return Role.VISIT
    if vocabulary.looks_like_volume(name):
        return Role.VOLUME
    return Role.NONE if vocabulary.looks_like_container(name) else None


def _collect_free_levels(fixed: Mapping[Branch, list[Role | None]]) -> list[_Level]:
    positions: dict[int, dict[Branch, int]] = defaultdict(dict)
    for branch, roles in fixed.items():
        for index, position in enumerate(position for position, role in enumerate(roles) if role is None):
            positions[index][branch] = position
    return [_Level(positions[index]) for index in range(len(positions))]


def _find_class_level(levels: list[_Level], evidence: Evidence, roles: Roles, is_unlabeled: bool) -> _Level | None:
    sheet_labels = set(map(normalize_class_name, evidence.sheet_labels))

    def is_class(name: str) -> bool:
        return vocabulary.looks_like_class(name) or not name.isdigit() and normalize_class_name(name) in sheet_labels

    def score_level(level: _Level) -> float:
        has_healthy_class = any(vocabulary.looks_healthy(name) and is_class(name) for name in level.distinct)
        fraction = level.compute_fraction(is_class)
        if not has_healthy_class and (fraction < 0.5 and len(level.distinct) > 4 or _lists_patients(level, evidence)):
            return 0
        return fraction + 0.5 * has_healthy_class

    best = max(levels, key=score_level, default=None)
    if best and score_level(best) > 0:
        if _has_numbered_patients(best) and not is_unlabeled:
            raise _Ambiguous(best, {"label", "patient"}, [(best, Role.LABEL)], [(best, Role.LABEL_AND_PATIENT)])
        if score_level(best) < 0.5 and _may_be_people(best, roles):
            raise _Ambiguous(best, {"label", "patient"}, [(best, Role.LABEL)], [(best, Role.PATIENT)])
        return best
    return None if is_unlabeled else _find_unknown_classes(levels, evidence, roles)


def _find_unknown_classes(levels: list[_Level], evidence: Evidence, roles: Roles) -> _Level | None:
    """Find the class level of a tree in which no name is a known diagnosis."""
    varying = [level for level in levels if len(level.distinct) > 1 and not _is_year_level(level)]
    if not varying or _lists_patients(varying[0], evidence):
        return None
    level, *deeper = varying
    as_class, as_patient = [(level, Role.LABEL)], [(level, Role.PATIENT)]
    if _has_numbered_patients(level):
        raise _Ambiguous(level, {"label"}, [(level, Role.LABEL_AND_PATIENT)], as_patient)
    if level.distinct == [str(index) for index in range(len(level.distinct))]:
        raise _Ambiguous(level, {"label", "patient"}, as_class, as_patient)
    if len(level.distinct) > _MAX_INFERRED_CLASSES or level.compute_fraction(vocabulary.looks_like_identifier) > 0.5:
        return None
    if deeper and deeper[0].compute_fraction(vocabulary.has_patient_prefix) > 0.5:
        return level
    if deeper and _recurs_below(deeper[0], level) and deeper[0].compute_fraction(str.isdigit) < 0.5:
        raise _Ambiguous(level, {"label", "patient"}, as_class, [*as_patient, (deeper[0], Role.LABEL)])
    if _may_be_people(level, roles):
        raise _Ambiguous(level, {"label", "patient"}, as_class, as_patient)
    return level


def _may_be_people(level: _Level, roles: Roles) -> bool:
    has_eyes_or_visits = any({Role.EYE, Role.VISIT} & set(roles[b][i + 1 : i + 2]) for b, i in level.positions.items())
    return has_eyes_or_visits or level.compute_fraction(vocabulary.looks_like_person) > 0.5


def _has_numbered_patients(level: _Level) -> bool:
    """Return whether names such as `AMD7` and `NORMAL2` number patients, where `DR0` to `DR4` would be grades."""
    numbers: dict[str, list[int]] = defaultdict(list)
    for match in filter(None, map(vocabulary.NUMBERED_NAME.fullmatch, level.distinct)):
        if vocabulary.has_class_word(match["word"]) and match["word"].casefold() not in ("class", "label", "category"):
            numbers[match["word"]].append(int(match["number"]))
    return any(
        vocabulary.looks_healthy(word) and min(values) > 0 or max(values) > _MAX_GRADE
        for word, values in numbers.items()
    )


def _check_subclasses(class_level: _Level, levels: list[_Level]) -> None:
    """Raise if an adjacent level also consists of class names, as in `AMD/dry` and `AMD/wet`."""
    index = next(index for index, level in enumerate(levels) if level is class_level)
    for outer, inner in zip(levels[max(index - 1, 0) : index + 1], levels[max(index - 1, 0) + 1 :], strict=False):
        if outer.compute_fraction(vocabulary.looks_like_class) < 0.5 and outer is not class_level:
            continue
        subclasses = [
            names - {parent}
            for parent, names in outer.group_names(inner).items()
            if names and not vocabulary.looks_healthy(parent)
        ]
        names = set().union(*subclasses)
        is_subclass_level = names and mean(map(vocabulary.looks_like_class, names)) > 0.5
        # A healthy class has no subclasses, so several names below it are initials or patient numbers.
        has_healthy_children = any(
            len(names) > 1 for parent, names in outer.group_names(inner).items() if vocabulary.looks_healthy(parent)
        )
        if is_subclass_level and not has_healthy_children and not _has_numbered_patients(inner):
            other = inner if outer is class_level else outer
            raise _Ambiguous(other, {"label"}, [(outer, Role.LABEL)], [(outer, Role.LABEL), (inner, Role.LABEL)])


def _find_patient_level(levels: list[_Level], class_level: _Level | None, evidence: Evidence) -> _Level | None:
    for level in levels:
        if level.compute_fraction(vocabulary.has_patient_prefix) > 0.5:
            return level
    for level in levels:
        if _lists_patients(level, evidence):
            return level
    candidates = [level for level in levels if len(level.distinct) > 1]
    years = [level for level in candidates if _is_year_level(level)]
    candidates = [level for level in candidates if not _is_year_level(level)]
    if not candidates:
        if years and class_level and not _recurs_below(years[0], class_level):
            raise _Ambiguous(years[0], {"patient"}, [(years[0], Role.PATIENT)], [(years[0], Role.VISIT)])
        return None
    outer, *deeper = candidates
    if deeper and not _encloses_patients(outer, deeper[0]):
        raise _Ambiguous(outer, {"patient"}, [(outer, Role.PATIENT)], [(deeper[0], Role.PATIENT)])
    if class_level and _may_be_sites(outer, class_level, evidence):
        raise _Ambiguous(outer, {"patient"}, [(outer, Role.PATIENT)], [])
    return outer


def _encloses_patients(outer: _Level, inner: _Level) -> bool:
    """Return whether, of two levels that could be the patient, the evidence is clearly for the outer one."""
    if len(outer.distinct) > _MAX_INFERRED_CLASSES:
        return len(inner.distinct) < 2 * len(outer.distinct) or _recurs_below(inner, outer)
    inner_has_ids = inner.compute_fraction(vocabulary.looks_like_identifier) > 0.5
    if outer.compute_fraction(vocabulary.looks_like_identifier) > 0.5:
        return not inner_has_ids or median(map(len, outer.distinct)) > median(map(len, inner.distinct))
    return not inner_has_ids and _recurs_below(inner, outer)


def _may_be_sites(level: _Level, class_level: _Level, evidence: Evidence) -> bool:
    if len(level.distinct) > _MAX_SITES or any(evidence.file_patients.values()):
        return False
    file_counts: Counter[tuple[str, str]] = Counter()
    for branch, name in level.names.items():
        file_counts[name, class_level.names.get(branch, "")] += evidence.file_counts[branch]
    has_several_classes = all(len(names) > 1 for names in level.group_names(class_level).values())
    return has_several_classes and median(file_counts.values()) >= _MIN_SITE_FILES


def _lists_patients(level: _Level, evidence: Evidence) -> bool:
    """Return whether the label sheet or the files' own ids show that `level` has one name per patient."""
    sheet_patients = set(map(normalize_patient_id, evidence.sheet_patients))
    if sheet_patients and level.compute_fraction(lambda name: normalize_patient_id(name) in sheet_patients) > 0.5:
        return True
    ids_by_name = [ids for ids in level.group_values(evidence.file_patients).values() if ids]
    is_one_to_one = all(len(ids) == 1 for ids in ids_by_name) and len(set().union(*ids_by_name)) == len(ids_by_name)
    return len(ids_by_name) > 1 and is_one_to_one and level.compute_fraction(vocabulary.looks_like_class) < 0.5


def _recurs_below(level: _Level, other: _Level) -> bool:
    """Return whether some name of `level` occurs together with several names of `other`."""
    return any(len(names) > 1 for names in level.group_names(other).values())


def _is_year_level(level: _Level) -> bool:
    return all(map(vocabulary.looks_like_year, level.distinct))
