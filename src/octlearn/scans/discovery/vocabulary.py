"""What a single directory or file name looks like. `levels.py` combines this evidence over the whole tree."""

import re
from datetime import date

from octlearn.scans.names import is_healthy, normalize_name, parse_status

_FINDING_WORDS = """
    amd armd amrd namd dryamd wetamd cnv mnv drusen ga pcv rap ped srf irf fluid atrophy fibrosis
    dme dmo dr npdr pdr cme cmo csr csc cscr erm mh ftmh lmh vid vmt rao crao brao rvo crvo brvo
    glaucoma mactel abca stargardt retinitis myopia uveitis hole membrane edema oedema retinopathy maculopathy
    dystrophy occlusion detachment
"""
_CLASS_WORDS = """
    normal normals healthy control controls abnormal disease diseased pathology pathological sick well ill
    diabetic gesund krank sano sain malade
    dry wet early intermediate late advanced mild moderate severe active inactive positive negative
    class stage grade type label category level
"""
_FINDING_WORD_SET = frozenset(_FINDING_WORDS.split())
_CLASS_WORD_SET = _FINDING_WORD_SET.union(_CLASS_WORDS.split())
_CLASS_NAMES = {"no", "yes", "nor", "norm", "pos", "neg", "other", "others", "patients", "cases"}
_CONTAINER_WORDS = """
    all my new old raw the oct octs bit image images img imgs scan scans bscan bscans data dataset tif tiff tiffs
    jpg jpgs jpeg jpegs png pngs dicom dicoms volumes slices files export exports labeled labelled subjects
    macula macular raster radial line horizontal vertical original originals processed cropped copy backup
    spectralis heidelberg cirrus zeiss topcon triton optovue avanti nidek canon bioptigen
"""
_CONTAINER_WORD_SET = frozenset(_CONTAINER_WORDS.split())
_GROUP_WORDS = "batch|part|site|fold|clinic|hospital|center|centre|cohort|scanner|device|camera"
_GROUP = re.compile(rf"({_GROUP_WORDS})(\d+|[a-z])?|north|south|east|west")
_DATE = r"(?:19|20)\d\d[-_. ]?[01]\d[-_. ]?[0-3]\d|\d\d?[-_.] ?\d\d?[-_.] ?(?:19|20)\d\d"
_PERIOD = r"(?:week|wk|month|mo|day|year)s?"
_TIME_POINT = rf"(?:visit|{_PERIOD}|follow[-_ ]?up|v)[-_ ]?\d+|\d+[-_ ]?{_PERIOD}|baseline|follow[-_ ]?up"
_VISIT = re.compile(
    rf"(?:{_DATE})(?:[-_ t][-_ .:\d]+(?:[ap]m)?)?|(?:19|20)\d\d[-_.][01]\d|{_TIME_POINT}|(?:pre|post)[-_ ]?op", re.I
)
_VOLUME = re.compile(r"(macular)?(volume|vol|cube|series|stack)(\d*|\d+x\d+)|scan\d+")
_PATIENT_ID = r"(?:patient|subject|participant|case|mrn|sub|pat|pt|id|p)[-_ ]?\d+"
_FILE_PATIENT_ID = r"(?:patient|subject|pat|pt|p)[-_ ]?\d+"

PATIENT_IN_FILE_NAME = re.compile(rf"^{_FILE_PATIENT_ID}(?=[-_ .]|$)", re.I)
EYE_IN_NAME = re.compile(r"(?<![A-Za-z])O[DS](?![A-Za-z])")
VISIT_IN_NAME = re.compile(rf"(?<![A-Za-z\d])(?:{_DATE}|{_TIME_POINT})(?![A-Za-z\d])", re.I)
# A class followed by a patient number, as in `AMD12` or `AMD (1)`.
NUMBERED_NAME = re.compile(r"(?P<word>[^\W\d_]+)[-_ ]*\(?(?P<number>\d+)\)?")


def split_words(name: str) -> list[str]:
    """Split a name into lower-case words, at separators, digits and camelCase boundaries."""
    return [word.casefold() for word in re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))]


def has_class_word(name: str) -> bool:
    return not _CLASS_WORD_SET.isdisjoint([*split_words(name), re.sub(r"[\W\d_]", "", name).casefold()])


def is_finding_name(name: str) -> bool:
    """Return whether `name` is a diagnosis or a sign by itself, such as `ERM` or `macular hole`."""
    return is_healthy(name) and len(name) > 3 or not _FINDING_WORD_SET.isdisjoint(split_words(name))


def looks_like_class(name: str) -> bool:
    """Return whether `name` is a diagnosis or a grade, such as `01 Normal` or `DR2`, but not `DME_017`."""
    without_index = re.sub(r"^\d{1,2}[-_ .]+", "", name)
    if normalize_name(without_index) in _CLASS_NAMES or parse_status(name):
        return True
    return has_class_word(without_index) and not re.search(r"\d\d|\(\d\)", without_index)


def looks_healthy(name: str) -> bool:
    """Return whether `name` contains a word for the healthy class. `NO` does not count, as it may be initials."""
    return any(len(word) > 3 and is_healthy(word) for word in split_words(name))


def looks_like_container(name: str) -> bool:
    """Return whether `name` only describes storage, a site or a protocol, such as `images` or `clinic1`."""
    words = split_words(name)
    is_generic = bool(words) and _CONTAINER_WORD_SET.issuperset(words)
    return is_generic or normalize_name(name) == "patients" or bool(_GROUP.fullmatch(normalize_name(name)))


def looks_like_visit(name: str) -> bool:
    return bool(_VISIT.fullmatch(name))


def looks_like_year(name: str) -> bool:
    return bool(re.fullmatch(r"\d{4}", name)) and 2005 <= int(name) <= date.today().year + 5


def looks_like_volume(name: str) -> bool:
    return bool(_VOLUME.fullmatch(normalize_name(name)))


def has_patient_prefix(name: str) -> bool:
    """Return whether `name` says that it is a patient id, as `patient_017` and `P12_OD` do."""
    return bool(re.match(rf"{_PATIENT_ID}(?![A-Za-z\d])", name, re.I))


def looks_like_identifier(name: str) -> bool:
    return bool(re.search(r"\d", name)) and not looks_like_class(name)


def looks_like_person(name: str) -> bool:
    """Return whether `name` is capitalized like `Garcia`, `Mary Smith` or `SMITH, John`."""
    words = re.findall(r"[^\W\d_]+", name)
    return all(word[0].isupper() for word in words) and any(word.istitle() and len(word) > 1 for word in words)
