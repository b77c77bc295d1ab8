"""DICOM Ophthalmic Tomography and Secondary Capture: multi-frame, concatenated, or with one file per slice."""

import logging
import warnings
from collections.abc import Iterator, Sequence

import imagecodecs
import numpy as np
import pydicom
from pydicom import uid
from pydicom.encaps import generate_frames
from pydicom.pixels import apply_color_lut, iter_pixels

from octlearn.errors import UnreadableScan
from octlearn.scans.formats.limits import check_shape
from octlearn.scans.formats.series import FileContents, Series, Skipped
from octlearn.scans.names import parse_eye, sanitize_patient_id

# pydicom's warnings quote the header values that it finds invalid, names among them.
warnings.filterwarnings("ignore", module="pydicom")
logging.getLogger("pydicom").setLevel(logging.CRITICAL)

_ZEISS_SCRAMBLED = "Zeiss's scrambled private DICOM can't be read; export the scan as IMG or standard DICOM"
_PHOTO_SOP_CLASSES = (uid.OphthalmicPhotography8BitImageStorage, uid.OphthalmicPhotography16BitImageStorage)
_CAPTURE_SOP_CLASSES = (
    uid.SecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage,
    uid.MultiFrameTrueColorSecondaryCaptureImageStorage,
)
_DERIVED_SOP_CLASSES = {
    uid.OphthalmicOpticalCoherenceTomographyEnFaceImageStorage: "en-face image",
    uid.OphthalmicOpticalCoherenceTomographyBscanVolumeAnalysisStorage: "angiography flow volume",
    uid.OphthalmicThicknessMapStorage: "thickness map",
    uid.SegmentationStorage: "segmentation mask",
}
# pydicom's own plugins for lossless and 12-bit JPEG are under the GPL, and some have no wheels for Arm.
_DECODERS = {
    **dict.fromkeys(uid.JPEGTransferSyntaxes, imagecodecs.jpeg_decode),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, imagecodecs.jpegls_decode),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, imagecodecs.jpeg2k_decode),
}


def read_metadata(path: str) -> FileContents:
    header = pydicom.dcmread(path, stop_before_pixels=True)
    sop_class = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
    modality = header.get("Modality")
    if sop_class == uid.RawDataStorage and _is_zeiss(header):
        return [Skipped(_ZEISS_SCRAMBLED, "its data")]
    if sop_class in _PHOTO_SOP_CLASSES or modality in ("OP", "XC"):
        return [Skipped("fundus photo")]
    if sop_class in _DERIVED_SOP_CLASSES:
        return [Skipped(_DERIVED_SOP_CLASSES[sop_class])]
    is_tomogram, is_capture = sop_class == uid.OphthalmicTomographyImageStorage, sop_class in _CAPTURE_SOP_CLASSES
    may_be_scan = modality in ("OPT", "OCT") or is_capture and modality in ("OT", "SC", "", None)
    if not is_tomogram and not (may_be_scan and "Rows" in header):
        return [Skipped("DICOM report or other record")]

    count = int(header.get("NumberOfFrames") or 1)
    check_shape(header.Rows, header.Columns, count)

    def get_text(*keywords: str) -> str:
        return next((str(header.get(keyword)) for keyword in keywords if header.get(keyword)), "")

    date = get_text("StudyDate", "AcquisitionDateTime", "AcquisitionDate", "ContentDate")
    concatenation_id = get_text("ConcatenationUID")
    return [
        Series(
            count,
            patient=sanitize_patient_id(get_text("PatientID"), get_text("PatientName"), get_text("PatientBirthDate")),
            eye=parse_eye(get_text("ImageLaterality", "Laterality") or _get_frame_laterality(header)),
            visit=f"{date[:4]}-{date[4:6]}-{date[6:8]}" if date else get_text("StudyInstanceUID"),
            scanner=f"{get_text('Manufacturer')} {get_text('ManufacturerModelName')}".strip(),
            # A series of captures may hold any screens, of either eye.
            shared_id=concatenation_id or (get_text("SeriesInstanceUID") if count == 1 and not is_capture else ""),
            position=float(get_text("ConcatenationFrameOffsetNumber" if concatenation_id else "InstanceNumber") or 0),
        )
    ]


def read_frames(path: str, frame_indices: Sequence[int]) -> Iterator[np.ndarray]:
    header = pydicom.dcmread(path, stop_before_pixels=True)
    syntax = header.file_meta.TransferSyntaxUID
    is_checked = False
    try:
        for pixels in _decode_frames(path, syntax, frame_indices):
            if not pixels.any() and not is_checked:
                if not any(frame.any() for frame in _decode_frames(path, syntax, None)):
                    raise UnreadableScan("every pixel is zero, as after a failed conversion; export it again")
                is_checked = True
            if header.PhotometricInterpretation == "MONOCHROME1":
                pixels = (2**header.BitsStored - 1) - pixels.astype(np.int64)
            elif header.PhotometricInterpretation == "PALETTE COLOR":
                pixels = apply_color_lut(pixels, header)
            yield pixels
    except (RuntimeError, NotImplementedError):
        if _is_zeiss(header) and syntax in uid.JPEG2000TransferSyntaxes:
            raise UnreadableScan(_ZEISS_SCRAMBLED) from None
        raise UnreadableScan(f"its pixels ({syntax.name}) can't be decoded; export it uncompressed") from None


def _decode_frames(path: str, syntax: uid.UID, frame_indices: Sequence[int] | None) -> Iterator[np.ndarray]:
    if syntax not in _DECODERS:
        yield from iter_pixels(pydicom.dcmread(path) if syntax.is_deflated else path, indices=frame_indices)
        return
    dataset = pydicom.dcmread(path)
    count = int(dataset.get("NumberOfFrames") or 1)
    frames = list(generate_frames(dataset.PixelData, number_of_frames=count))
    for index in range(count) if frame_indices is None else frame_indices:
        pixels = _DECODERS[syntax](frames[index])
        # Only JPEG 2000 records that its samples are signed. The others hold two's complement in BitsStored bits.
        if dataset.PixelRepresentation and pixels.dtype.kind == "u":
            sign_bit = 2 ** (dataset.BitsStored - 1)
            pixels = (pixels.astype(np.int32) + sign_bit) % (2 * sign_bit) - sign_bit
        yield pixels


def _get_frame_laterality(header: pydicom.Dataset) -> str:
    groups = [
        *header.get("SharedFunctionalGroupsSequence", []),
        *header.get("PerFrameFunctionalGroupsSequence", [])[:1],
    ]
    anatomies = (anatomy for group in groups for anatomy in group.get("FrameAnatomySequence", []))
    return next((str(anatomy.get("FrameLaterality", "")) for anatomy in anatomies), "")


def _is_zeiss(header: pydicom.Dataset) -> bool:
    return "zeiss" in str(header.get("Manufacturer", "")).lower()
