"""Heidelberg's XML export: an index that says which of the images next to it are B-scans.

The index is parsed directly, since eyepy's reader merges its series and treats an unknown eye as the left.
"""

import os
from pathlib import PureWindowsPath
from xml.etree.ElementTree import Element

from defusedxml import ElementTree

from octlearn.errors import UnreadableScan
from octlearn.scans.formats.heidelberg_vol import SCANNER
from octlearn.scans.formats.limits import MAX_TEXT_BYTES, check_size
from octlearn.scans.formats.series import Series, Skipped
from octlearn.scans.names import parse_eye, sanitize_patient_id


def read_export_index(path: str) -> dict[str, Series | Skipped]:
    """Return the content of each image that the index lists, by file name. It is empty for any other XML."""
    with open(path, "rb") as stream:
        if b"<HEDX" not in stream.read(1024):
            return {}
    check_size(os.path.getsize(path), MAX_TEXT_BYTES)
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, ValueError):
        raise UnreadableScan("the export's index is truncated or damaged; export it again") from None

    contents: dict[str, Series | Skipped] = {}
    for patient_element in root.iterfind("BODY/Patient"):
        name = f"{patient_element.findtext('FirstNames', '')} {patient_element.findtext('LastName', '')}"
        birth_date = _read_date(patient_element, "Birthdate").replace("-", "")
        patient = sanitize_patient_id(
            patient_element.findtext("PatientID") or patient_element.findtext("ID", ""), name, birth_date
        )
        for study in patient_element.iterfind("Study"):
            for series in study.iterfind("Series"):
                eye, visit = parse_eye(series.findtext("Laterality", "")), _read_date(study, "StudyDate")
                shared_id = f"{path}#{len(contents)}"
                for position, image in enumerate(series.iterfind("Image")):
                    file = PureWindowsPath(image.findtext("ImageData/ExamURL", "")).name
                    is_bscan = image.findtext("ImageType/Type") == "OCT"
                    bscan = Series(1, patient, eye, visit, SCANNER, shared_id, position)
                    contents[file] = bscan if is_bscan else Skipped("fundus photo")
    return contents


def _read_date(parent: Element, tag: str) -> str:
    parts = [parent.findtext(f"{tag}/Date/{part}", "") for part in ("Year", "Month", "Day")]
    return "-".join(part.zfill(2) for part in parts) if all(parts) else ""
