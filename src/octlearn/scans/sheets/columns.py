"""Assignment of roles to a sheet's columns, and recognition of unused columns that matter."""

import re
from collections.abc import Mapping, Sequence

from octlearn.errors import OctlearnError
from octlearn.scans.discovery.vocabulary import looks_like_visit, split_words
from octlearn.scans.formats import FORMATS, get_suffix
from octlearn.scans.names import parse_eye
from octlearn.scans.sheets.dates import parse_date_candidates

# If a sheet has several headers for one role, the first in this table is used.
_HEADERS = {
    "path": "path filepath imagepath scanpath file filename imagefile imagename scanfile directory image scan",
    "label": "label labels diagnosis disease class classname dx category finding findings diagnoses",
    "patient": "patient patientid patientno patientnr patientnumber patientcode subject subjectid participant "
    "participantid pid mrn hospitalno hospitalnumber hospitalnr nhsno nhsnumber medicalrecordnumber",
    "eye": "eye laterality side studyeye eyeside",
    "visit": "visit visitid visitdate examdate scandate studydate octdate dateofscan acquisitiondate timepoint date",
    "volume": "volume volumeid",
    "slice": "slice sliceno slicenumber bscan frame",
    "status": "status",
    "split": "split set subset partition",
    "scanner": "scanner device",
    "label_of": "labelof",
    "drawn": "drawn",
}
# The role of one column whose rows add up, or of several 0/1 columns. Only `--column` gives it.
FINDINGS_ROLE = "findings"
ROLES = (*_HEADERS, FINDINGS_ROLE)
_ROLE_BY_HEADER = {header: role for role, headers in _HEADERS.items() for header in headers.split()}
_ID_WORDS = {"id", "no", "nr", "num", "number", "code", "case", "record", "chart", "person", "initials", "name"}
_ID_WORDS |= {"patient", "pat", "pt", "subject", "participant", "surname", "mrn"}
_NOT_PATIENT_WORDS = {"site", "center", "centre", "clinic", "scanner", "device", "grader", "reader", "class", "label"}
_NOT_PATIENT_WORDS |= {"diagnosis", "visit", "slice", "age", "year", "sex", "width", "height", "hight", "thickness"}
_NOT_PATIENT_WORDS |= {"icd", "fold", "batch", "eye", "group", "date"}
_VISIT_WORDS = {"date", "datum", "visit", "week", "month", "day", "time", "timepoint", "session", "exam", "followup"}
_PERSON_WORDS = {"firstname", "lastname", "forename", "vorname", "nachname", "nom", "address", "phone", "email"}
_BIRTH_WORDS = {"birth", "dob", "born", "birthdate", "birthday", "geburtsdatum"}


def normalize_header(header: str) -> str:
    """Remove differences of case, spacing and punctuation."""
    return re.sub(r"[\W_]+", "", header.casefold())


def get_header_role(header: str) -> str | None:
    """Return the role that `header` names. A remark in parentheses, as in `Eye (OD/OS)`, is ignored."""
    return _ROLE_BY_HEADER.get(_strip_remark(header))


def validate_column_roles(columns: Mapping[str, str]) -> None:
    for role in columns.keys() - ROLES:
        raise OctlearnError(f"--column {role}={columns[role]}: no such role. Choose from {', '.join(ROLES)}.")


def validate_column_headers(columns: Mapping[str, str], headers: Sequence[str]) -> None:
    """Raise if a header in `columns` is in none of the sheets that a command read."""
    present = set(map(normalize_header, headers))
    for role, header in columns.items():
        names = header.split(",") if role == FINDINGS_ROLE and normalize_header(header) not in present else [header]
        if header and not present.issuperset(map(normalize_header, names)):
            found = f"The headers are {', '.join(dict.fromkeys(headers))}." if headers else "No label sheet was found."
            raise OctlearnError(f"--column {role}={header}: no sheet has that column. {found}")


def assign_roles(header: Sequence[str], columns: Mapping[str, str]) -> dict[str, int]:
    """Return the column index of each role that `header` has.

    Args:
        header: A candidate header row.
        columns: The user's header for a role. An empty header means that no column has the role.
    """
    exact = [normalize_header(cell) for cell in header]
    stated = {role: normalize_header(name) for role, name in columns.items()}
    if stated.get(FINDINGS_ROLE):
        stated["label"] = stated.pop(FINDINGS_ROLE) if stated[FINDINGS_ROLE] in exact else ""
    indices = {role: exact.index(key) for role, key in stated.items() if key and key in exact}
    reserved = {*indices.values(), *find_eye_label_columns(header).values()}
    for keys in (exact, [_strip_remark(cell) for cell in header]):
        available = ["" if index in reserved else key for index, key in enumerate(keys)]
        for role, aliases in _HEADERS.items():
            matches = [available.index(alias) for alias in aliases.split() if alias in available]
            if matches and stated.get(role) != "":
                indices.setdefault(role, matches[0])
    return indices


def find_eye_label_columns(header: Sequence[str]) -> dict[str, int]:
    """Return the indices of a pair of columns such as `Diagnosis OD` and `Diagnosis OS`, by eye."""
    indices: dict[str, int] = {}
    for index, cell in enumerate(header):
        words = [word for word in split_words(cell) if word != "eye"]
        eyes = {parse_eye(word) for word in words} - {""}
        rest = "".join(word for word in words if not parse_eye(word))
        if len(eyes) == 1 and (not rest or _ROLE_BY_HEADER.get(rest) == "label") and not re.search(r"\d", cell):
            indices.setdefault(eyes.pop(), index)
    return indices if len(indices) == 2 else {}


def looks_like_path_column(values: Sequence[str]) -> bool:
    return bool(values) and sum(get_suffix(value) in FORMATS for value in values) > len(values) / 2


def has_identifier_header(header: str) -> bool:
    words = set(split_words(header))
    return bool(words & _ID_WORDS or header.strip() == "#") and not words & _NOT_PATIENT_WORDS


def may_identify_person(header: str) -> bool:
    words = set(split_words(header))
    return has_identifier_header(header) or bool(words & (_BIRTH_WORDS | _PERSON_WORDS))


def looks_like_patient_column(header: str, values: Sequence[str]) -> bool:
    """Return whether the column could group the rows by patient. A column without repeats groups nothing."""
    distinct = set(values)
    if not 1 < len(distinct) < len(values):
        return False
    if has_identifier_header(header):
        return True
    has_id_values = all(re.fullmatch(r"[A-Za-z]+[-_ ]?\d{2,}|\d{5,}|0\d+|\d+[-/]\d{3,}", value) for value in distinct)
    is_other_column = set(split_words(header)) & (_NOT_PATIENT_WORDS | _VISIT_WORDS)
    return has_id_values and len(distinct) > 2 and not is_other_column


def looks_like_eye_column(header: str, values: Sequence[str]) -> bool:
    has_eye_values = bool(values) and sum(map(bool, map(parse_eye, values))) > len(values) / 2
    return has_eye_values or bool({"eye", "laterality", "side", "auge", "ojo", "oeil"} & set(split_words(header)))


def looks_like_visit_column(header: str, values: Sequence[str]) -> bool:
    words = set(split_words(header))
    if words & _BIRTH_WORDS or not values:
        return False
    dates = parse_date_candidates(value for value in values if not value.isdigit())
    visit_count = sum(bool(dates.get(value)) or looks_like_visit(value) for value in values)
    return bool(words & _VISIT_WORDS) or visit_count > len(values) / 2


def _strip_remark(header: str) -> str:
    return normalize_header(re.sub(r"\(.*\)|\[.*\]", "", header))
