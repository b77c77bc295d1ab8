"""Vendor files with synthetic pixels, built from the definitions of their formats.

Every header names John Quixote, born 1957-03-09, which no output may repeat.
"""

import io
import struct
from datetime import datetime

import imagecodecs
import numpy as np
from PIL import Image
from pydicom import Dataset, FileMetaDataset, encaps, uid

FIRST, LAST, BORN = "John", "Quixote", "19570309"


def write_dicom(path, frames, syntax=None, bits=8, **tags):
    frames = np.asarray(frames)
    header = Dataset()
    header.file_meta = FileMetaDataset()
    header.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    header.set_pixel_data(frames[0] if len(frames) == 1 else frames, "MONOCHROME2", bits)
    header.update(
        {
            "SOPClassUID": uid.OphthalmicTomographyImageStorage,
            "SOPInstanceUID": uid.generate_uid(),
            "SeriesInstanceUID": uid.generate_uid(),
            "Modality": "OPT",
            "PatientID": "0042",
            "PatientName": f"{LAST}^{FIRST}",
            "PatientBirthDate": BORN,
            "ImageLaterality": "L",
            "StudyDate": "20200102",
        }
        | tags
    )
    if syntax == uid.JPEG2000Lossless:
        header.PixelData = encaps.encapsulate([imagecodecs.jpeg2k_encode(frame, codecformat="j2k") for frame in frames])
        header["PixelData"].VR, header.file_meta.TransferSyntaxUID = "OB", syntax
    elif syntax:
        header.compress(syntax)
    path.parent.mkdir(parents=True, exist_ok=True)
    header.save_as(path, enforce_file_format=True)
    return path


def linearize_pixels(pixels):
    return (np.exp(pixels / 255 * 8.285 - 8.3) - 2.44e-4).astype("<f4")


def _convert_to_ticks(day):
    return int((day - datetime(1601, 1, 1)).total_seconds() * 1e7)


def write_vol(path, frames, pattern=3):
    count, height, width = frames.shape
    start = struct.pack("<12s3I3d2I2dId", b"HSF-OCT-103", width, count, height, 1, 1, 1, 8, 8, 1, 1, 30, 0)
    exam = struct.pack(
        "<4sQiI32xI24sdI24sd",
        b"OS",
        _convert_to_ticks(datetime(2020, 1, 2)),
        pattern,
        256,
        7,
        b"V7",
        20888,
        1,
        b"",
        43832,
    )
    slices = [struct.pack("<12sI240x", b"HSF-BS-103", 256) + frame.tobytes() for frame in frames]
    path.write_bytes((start + exam).ljust(2048 + 64, b"\0") + b"".join(slices))
    return path


def encode_ufloat16(values):
    """The nearest code c with the value (1 + (c & 1023) / 1024) * 2 ** ((c >> 10) - 63)."""
    mantissa, exponent = np.frexp(values.clip(2.0**-63).astype(float))
    return ((exponent + 62) * 1024 + np.round((2 * mantissa - 1) * 1024)).astype("<u2")


def write_e2e(path, series):
    """`series` holds (patient id, "R" or "L", frames). With no frames, a series has only a photo."""
    records = []
    for series_id, (patient, eye, frames) in enumerate(series, 1):
        person = struct.pack("<31s66sIc25s", FIRST.encode(), LAST.encode(), 0, b"M", patient.encode())
        records += [
            ((series_id, -1, -1, -1), 9, person),
            ((series_id, 1, series_id, -1), 11, bytes(14) + eye.encode()),
            (
                (series_id, 1, series_id, -1),
                10005,
                struct.pack("<16xQ", _convert_to_ticks(datetime(2020, 1, series_id, 12))),
            ),
            ((series_id, 1, series_id, -1), 2**30, struct.pack("<5I", 64, 33620481, 64, 8, 8) + bytes(64)),
        ]
        for index, frame in reversed(list(enumerate(frames))):
            values = encode_ufloat16(linearize_pixels(frame))
            image = struct.pack("<5I", values.nbytes, 35652097, values.size, *values.shape) + values.tobytes()
            records.append(((series_id, 1, series_id, 2 * index), 2**30, image))
    directory = struct.pack("<12sI20x4I", b"MDbDir", 100, len(records), 88, 0, 0)
    index, body = b"", b""
    for ids, kind, content in records:
        start = 36 + 2 * 52 + 44 * len(records) + len(body)
        index += struct.pack("<4I4i2H2I", 0, start, len(content), 0, *ids, 0, 0, kind, 0)
        body += struct.pack("<12s5I4i2H2I", b"MDbData", 0, 0, start, len(content), 0, *ids, 0, 0, kind, 0) + content
    path.write_bytes(struct.pack("<12sI20x", b"CMDb", 100) + 2 * directory + index + body)
    return path


def write_xml_export(directory, frames):
    directory.mkdir()
    images = ""
    for name, kind, pixels in [("ir", "LOCALIZER", frames[0].T)] + [
        (f"{9 - i}f", "OCT", f) for i, f in enumerate(frames)
    ]:
        Image.fromarray(pixels).save(directory / f"{name}.tif")
        url = f"file:///C:\\exports\\{name}.tif"
        images += (
            f"<Image><ImageType><Type>{kind}</Type></ImageType><ImageData><ExamURL>{url}</ExamURL></ImageData></Image>"
        )
    (directory / "index.xml").write_text(
        f"<HEDX><BODY><Patient><PatientID>X1</PatientID><LastName>{LAST}</LastName><FirstNames>{FIRST}</FirstNames>"
        "<Study><StudyDate><Date><Year>2020</Year><Month>1</Month><Day>2</Day></Date></StudyDate>"
        f"<Series><Laterality>R</Laterality>{images}</Series></Study></Patient></BODY></HEDX>"
    )
    return directory


def write_topcon(path, frames):
    count, height, width = frames.shape
    if path.suffix == ".fda":
        name, pixels = b"@IMG_JPEG", struct.pack("<B6I", 2, 0, 0, width, height, count, 0)
        for frame in frames:
            Image.fromarray(frame).save(stream := io.BytesIO(), "JPEG2000", no_jp2=True)
            pixels += struct.pack("<I", stream.tell()) + stream.getvalue()
    else:
        name = b"@IMG_SCAN_03"
        pixels = struct.pack("<B4IBI", 2, width, height, 16, count, 0, 0) + (frames.astype("<u2") * 257).tobytes()
    chunks = {
        b"@PATIENT_INFO_02": struct.pack("<32s32s32s9x3H", b"T5", FIRST.encode(), LAST.encode() + b"\xe9", 1957, 3, 9),
        b"@CAPTURE_INFO_02": struct.pack("<2BI100x6H", 1, 2, 0, 2020, 1, 2, 9, 0, 0),
        name: pixels,
    }
    body = b"".join(bytes([len(key)]) + key + struct.pack("<I", len(value)) + value for key, value in chunks.items())
    path.write_bytes(struct.pack("<7s2I", b"FOCT" + path.suffix[1:].upper().encode(), 2, 1000) + body + b"\0")
    return path


def write_bioptigen(path, frames):
    count, height, width = frames.shape

    def field(key, value=b""):
        packed = struct.pack("<I", value) if isinstance(value, int) else value
        return struct.pack("<I", len(key)) + key.encode() + struct.pack("<I", len(packed)) + packed

    real = bytes(8)
    fields = {"FRAMEHEADER": b"", "FRAMECOUNT": count, "LINECOUNT": width, "LINELENGTH": height, "SAMPLEFORMAT": 2}
    fields |= {"DESCRIPTION": b"x", "XMIN": real, "XMAX": real, "XCAPTION": b"x", "YMIN": real, "YMAX": real}
    fields |= {"YCAPTION": b"y", "SCANTYPE": 1} | {f"LENGTH{n}": real for n in range(6)}
    fields |= {"SCANS": count, "FRAMES": 1, "DOPPLERFLAG": 0, "CONFIG": b"none"}
    content = bytes(6) + b"".join(field(*item) for item in fields.items()) + bytes(4)
    for frame in frames:
        content += field("FRAMEDATA") + field("FRAMEDATETIME", struct.pack("<8H", 2020, 1, 4, 2, 9, 0, 0, 0))
        content += field("FRAMETIMESTAMP", real) + field("FRAMELINES", width)
        content += field("FRAMESAMPLES", (frame.T.astype("<u2") * 257).tobytes()) + bytes(4)
    path.write_bytes(content)
    return path


def write_optovue(path, series):
    lines = ["Eye Scanned= OS", f"OCT Window Height= {series[0].shape[1]}"]
    for frames in series:
        lines += [f"XY Scan Length= {frames.shape[2]}", f"XY Scan Usage= {len(frames)}"]
    path.with_suffix(".txt").write_text("\n".join(lines) + "\n")
    path.write_bytes(b"".join(np.rot90(frame, -1).astype("<f4").tobytes() for frames in series for frame in frames))
    return path
