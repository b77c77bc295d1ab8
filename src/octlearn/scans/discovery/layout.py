"""Classes, patients, eyes, visits, splits and volumes, inferred from the names of directories and files."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from octlearn.scans.discovery import vocabulary
from octlearn.scans.discovery.datasets import NEH, match_dataset
from octlearn.scans.discovery.headers import merge_patient_ids
from octlearn.scans.discovery.levels import Branch, Evidence, Role, Roles, infer_roles
from octlearn.scans.discovery.listing import assign_volume
from octlearn.scans.formats import remove_suffix
from octlearn.scans.names import parse_eye, parse_split, qualify_patient_id
from octlearn.scans.table import ScanRow
from octlearn.utils.text import format_count, format_truncated_list

_MIN_VOLUME_FILES = 5
_MAX_PRINTED_ALTERNATIVES = 6
_LAST_NUMBER = re.compile(r"(.*?)(\d+)(\D*)")


@dataclass(frozen=True)
class Ambiguity:
    """An error message, to be raised if the command needs one of the `columns` and no sheet supplies it."""

    columns: Collection[str]
    message: str


def apply_layout(
    rows: list[ScanRow],
    root: str,
    notes: list[str],
    sheet_labels: Collection[str] = (),
    sheet_patients: Collection[str] = (),
) -> list[Ambiguity]:
    """Fill `rows` from their paths below `root`, and add the inferred layout to `notes`.

    Args:
        rows: Scans with the metadata of their file headers.
        root: The directory that the user gave.
        notes: Lines for the summary.
        sheet_labels: The labels in the label sheet, which help to recognize the class level.
        sheet_patients: The patient ids in the label sheet, which help to recognize the patient level.

    Returns:
        The unresolved ambiguities.
    """
    if not rows:
        return []
    branches = _group_by_branch(rows, root)
    rule, dataset_fields = match_dataset(rows, root) or (None, [{}] * len(rows))
    fields = {id(row): _parse_file_name(row["path"]) | found for row, found in zip(rows, dataset_fields, strict=True)}
    file_patients = {
        branch: {row["patient"] or fields[id(row)].get("patient", "") for row in members} - {""}
        for branch, members in branches.items()
    }
    file_counts = {branch: len({row["path"] for row in members}) for branch, members in branches.items()}
    reading = infer_roles(Evidence(file_counts, file_patients, sheet_labels, sheet_patients))
    roles, ambiguous_columns = reading.roles, reading.ambiguous_columns
    if rule:
        ambiguous_columns = ambiguous_columns - set(rule.expression.groupindex)
    has_ids_in_names = any("patient" in found for found in fields.values())
    if has_ids_in_names and not _has_explicit_patients(roles):
        # Ids in file names are more specific than a level that was taken for the patient by elimination.
        _drop_patient_level(roles, {b for b, members in branches.items() if "patient" in fields[id(members[0])]})
    root_fields = _parse_root_name(os.path.basename(root), roles)
    directory_fields = {branch: root_fields | _parse_branch(branch, roles[branch]) for branch in branches}
    _qualify_restarting_numbers(directory_fields, notes)

    path_ids, file_templates, eye_conflicts = {}, {}, 0
    for branch, members in branches.items():
        directory = directory_fields[branch]
        for row in members:
            found = fields[id(row)]
            merged = found | directory
            if rule and "patient" in rule.expression.groupindex and "patient" in found:
                merged |= found
            if rule is NEH and "group" in found:
                merged |= {"label": found["label"].upper(), "patient": f"{found['group'].upper()}-{found['patient']}"}
            row["label"] = "" if Role.UNLABELED in roles[branch] else row["label"] or merged.get("label", "")
            eye_conflicts += bool(row["eye"]) and merged.get("eye", row["eye"]) != row["eye"]
            row["eye"] = row["eye"] or merged.get("eye", "")
            row["visit"] = row["visit"] or merged.get("visit", "")
            row["split"] = row["split"] or merged.get("split", "")
            path_ids[id(row)] = merged.get("patient", "")
        is_volume_directory = "patient" in directory or "volume" in directory or bool(rule and rule.has_volumes)
        has_volume = is_volume_directory and _join_numbered_files(members, by_first_number=rule is NEH)
        file_templates[branch] = _describe_file_name(members[0]["path"], directory, has_volume)
    conflict = merge_patient_ids(rows, [path_ids[id(row)] for row in rows], notes)
    if eye_conflicts:
        notes.append(f"the eye is taken from the header for {format_count(eye_conflicts, 'scan')} whose path disagrees")

    pattern = _format_pattern(roles, file_templates)
    if rule:
        notes.append(f"layout: that of the {rule.name} data set")
    elif "{" in pattern:
        notes.append(f"layout: --pattern '{pattern}'")
    if root_fields:
        notes.append(f"the directory's own name gives the {' and '.join(root_fields)}")
    ambiguities = []
    if ambiguous_columns:
        options = [_format_pattern(alternative, file_templates) for alternative in reading.alternatives]
        cause = f"the directories {format_truncated_list(reading.examples, 4)} can be read in more than one way"
        columns = ambiguous_columns - {"patient"} if all(file_patients.values()) else ambiguous_columns
        ambiguities.append(Ambiguity(columns, _format_ambiguity(root, cause, options)))
    if conflict:
        options = [pattern, pattern.replace(Role.PATIENT, "*")]
        message = _format_ambiguity(root, conflict, options) + " The first trusts the paths, the second the headers."
        ambiguities.append(Ambiguity({"patient"}, message))
    return ambiguities


def _group_by_branch(rows: list[ScanRow], root: str) -> dict[Branch, list[ScanRow]]:
    by_directory = defaultdict(list)
    for row in rows:
        by_directory[row["path"].rpartition(os.sep)[0]].append(row)
    return {tuple(filter(None, path[len(root) :].split(os.sep))): members for path, members in by_directory.items()}


def _has_explicit_patients(roles: Roles) -> bool:
    names = [branch[found.index(Role.PATIENT)] for branch, found in roles.items() if Role.PATIENT in found]
    return any(map(vocabulary.has_patient_prefix, names))


def _drop_patient_level(roles: Roles, branches: Collection[Branch]) -> None:
    for branch in branches:
        roles[branch] = [Role.NONE if role == Role.PATIENT else role for role in roles[branch]]


def _parse_root_name(name: str, roles: Roles) -> dict[str, str]:
    """Return the fields that the root directory's own name gives, where no level below it gives them."""
    assigned = {role for branch_roles in roles.values() for role in branch_roles}
    if vocabulary.has_patient_prefix(name) and Role.PATIENT not in assigned:
        return _split_patient_name(name)[0]
    if vocabulary.looks_like_volume(name):
        return {"volume": name}
    is_class = vocabulary.has_class_word(name) and name.isalpha()
    return {"label": name} if is_class and Role.LABEL not in assigned else {}


def _parse_branch(branch: Branch, roles: list[Role]) -> dict[str, str]:
    fields: dict[str, str] = {}
    parsers = {Role.EYE: parse_eye, Role.SPLIT: parse_split}
    for name, role in zip(branch, roles, strict=True):
        if role == Role.PATIENT:
            fields |= _split_patient_name(name)[0]
        elif role not in (Role.NONE, Role.UNLABELED) and not (role == Role.SPLIT and fields.get("split") == "test"):
            fields[role.strip("{}")] = parsers.get(role, str)(name)
    return fields


def _split_patient_name(name: str) -> tuple[dict[str, str], str]:
    """Split a name such as `P01_OD_2020-01-02` into its fields, and return them with the matching pattern."""
    fields, template = {}, name
    for role, expression in ((Role.EYE, vocabulary.EYE_IN_NAME), (Role.VISIT, vocabulary.VISIT_IN_NAME)):
        match = expression.search(template)
        if match and re.sub(r"\{\w+\}|[-_ ]", "", template.replace(match[0], "", 1)):
            fields[role.strip("{}")] = match[0]
            template = template[: match.start()] + role + template[match.end() :]
    first, *others = filter(None, (part.strip("-_ ") for part in re.split(r"\{eye\}|\{visit\}", template)))
    for other in others:
        template = "*".join(template.rsplit(other, 1))
    return fields | {"patient": first}, re.sub(rf"(?<![^-_ }}]){re.escape(first)}", Role.PATIENT, template, count=1)


def _parse_file_name(path: str) -> dict[str, str]:
    name = path.rpartition(os.sep)[2]
    matches = {"patient": vocabulary.PATIENT_IN_FILE_NAME.search(name), "eye": vocabulary.EYE_IN_NAME.search(name)}
    return {column: match[0] for column, match in matches.items() if match}


def _qualify_restarting_numbers(directory_fields: Mapping[Branch, dict[str, str]], notes: list[str]) -> None:
    """Keep apart the eyes of patients whose numbers restart in each class, but still split them together."""
    numbered = [fields for fields in directory_fields.values() if fields.get("patient", "").isdigit()]
    if len({fields.get("label") for fields in numbered if fields["patient"].lstrip("0") == "1"} - {None}) > 1:
        notes.append("patient numbers restart in each class: equal numbers are separate eyes, but never split apart")
        for fields in numbered:
            if "label" in fields:
                fields["patient"] = qualify_patient_id(fields["patient"], fields["label"])


def _join_numbered_files(rows: list[ScanRow], by_first_number: bool) -> bool:
    """Make a volume of each run of files that differ only in their last number. Returns whether there was one."""
    runs: dict[tuple[str, ...], list[ScanRow]] = defaultdict(list)
    for row in rows:
        match = _LAST_NUMBER.fullmatch(remove_suffix(os.path.basename(row["path"])))
        if match and not row["slice"]:
            runs[match[1], "" if by_first_number else match[3], row["eye"]].append(row)
    volumes = [run for run in runs.values() if len(run) >= _MIN_VOLUME_FILES]
    for run in volumes:
        assign_volume(run)
    return bool(volumes)


def _describe_file_name(path: str, directory_fields: Mapping[str, str], has_volume: bool) -> str:
    """Return the pattern for a file name, with the fields that its directories do not give."""
    stem = remove_suffix(os.path.basename(path))
    spans = {}
    for role, expression in ((Role.PATIENT, vocabulary.PATIENT_IN_FILE_NAME), (Role.EYE, vocabulary.EYE_IN_NAME)):
        match = expression.search(stem)
        if match and role.strip("{}") not in directory_fields:
            spans[match.span()] = str(role)
    number = _LAST_NUMBER.fullmatch(stem)
    if has_volume and number and not any(start <= number.start(2) < end for start, end in spans):
        spans[number.span(2)] = "{slice}"
    template, position = "", 0
    for (start, end), name in [*sorted(spans.items()), ((len(stem), len(stem)), "")]:
        # The text between two fields becomes a wildcard, except for the separators that delimit them.
        template += re.sub(r"[^\W_](?:.*[^\W_])?", "*", stem[position:start]) + name
        position = end
    return template if spans else "*"


def _format_pattern(roles: Roles, file_templates: Mapping[Branch, str]) -> str:
    counts: Counter[str] = Counter()
    for branch, branch_roles in roles.items():
        parts = []
        for depth, (name, role) in enumerate(zip(branch, branch_roles, strict=True)):
            is_overridden = role in branch_roles[depth + 1 :] or role == Role.LABEL and Role.UNLABELED in branch_roles
            if role == Role.UNLABELED:
                parts.append(name)
            elif role == Role.PATIENT:
                parts.append(_split_patient_name(name)[1])
            else:
                parts.append(Role.NONE if is_overridden else role)
        counts["/".join([*parts, file_templates[branch]])] += 1
    alternatives = [alternative for alternative, _ in counts.most_common(_MAX_PRINTED_ALTERNATIVES)]
    # The first alternative that matches is used, so the more specific ones come first.
    return "|".join(sorted(alternatives, key=lambda text: -len(re.sub(r"\{(?!eye)\w+\}|[*/]", "", text))))


def _format_ambiguity(root: str, cause: str, patterns: list[str]) -> str:
    options = " or ".join(f"--pattern '{pattern}'" for pattern in dict.fromkeys(patterns))
    return f"{root}: {cause}. State the layout with {options}, or give a label sheet."
