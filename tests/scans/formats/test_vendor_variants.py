import imagecodecs
import numpy as np
import pytest
import vendor_files as build
from pydicom import Dataset, dcmread, encaps, uid
from samples import make_scan, read_pixels

from octlearn.scans.loading import load_scans

CUBE = np.stack([make_scan("DME", key) for key in range(4)])
CIRRUS = "P1_{}_1-2-2020_9-30-0_OD_sn1_{}.img"
CODECS = {
    uid.JPEGBaseline8Bit: (8, 3, lambda frame: imagecodecs.jpeg8_encode(frame, 100)),
    uid.JPEGExtended12Bit: (12, 1, lambda frame: imagecodecs.jpeg8_encode(frame, 100, bitspersample=12)),
    uid.JPEGLosslessSV1: (8, 0, lambda frame: imagecodecs.jpeg8_encode(frame, lossless=True, predictor=1)),
    uid.JPEGLossless: (16, 0, lambda frame: imagecodecs.jpeg8_encode(frame, lossless=True, bitspersample=16)),
    uid.JPEGLSLossless: (16, 0, imagecodecs.jpegls_encode),
    uid.JPEG2000Lossless: (12, 0, lambda frame: imagecodecs.jpeg2k_encode(frame, codecformat="j2k")),
}


@pytest.mark.parametrize("syntax", CODECS, ids=lambda syntax: syntax.keyword)
def test_dicom_transfer_syntax(tmp_path, syntax):
    bits, tolerance, encode = CODECS[syntax]
    frames = CUBE if bits == 8 else CUBE.astype("u2") << bits - 8
    dataset = dcmread(build.write_dicom(tmp_path / "a.dcm", frames, bits=bits, Manufacturer="Carl Zeiss Meditec"))
    dataset.PixelData = encaps.encapsulate([bytes(encode(frame)) for frame in frames])
    dataset["PixelData"].VR, dataset.file_meta.TransferSyntaxUID = "OB", syntax
    dataset.save_as(tmp_path / "a.dcm")
    np.testing.assert_allclose(read_pixels(tmp_path).astype(int), CUBE, atol=tolerance)


def test_dicom_is_selected_by_sop_class(tmp_path):
    build.write_dicom(tmp_path / "structure.dcm", CUBE)
    build.write_dicom(tmp_path / "capture.dcm", CUBE, SOPClassUID="1.2.840.10008.5.1.4.1.1.7.2", Modality="OT")
    build.write_dicom(tmp_path / "enface.dcm", CUBE, SOPClassUID="1.2.840.10008.5.1.4.1.1.77.1.5.7")
    build.write_dicom(tmp_path / "flow.dcm", CUBE, SOPClassUID="1.2.840.10008.5.1.4.1.1.77.1.5.8")
    assert set(load_scans(tmp_path).table.path) == {str(tmp_path / name) for name in ("structure.dcm", "capture.dcm")}


def test_dicom_concatenation_with_frame_laterality(tmp_path):
    anatomy, group = Dataset(), Dataset()
    anatomy.FrameLaterality, group.FrameAnatomySequence = "R", [anatomy]
    tags = {"ConcatenationUID": "1.2.3", "ImageLaterality": "", "SharedFunctionalGroupsSequence": [group]}
    for name, offset in (("a.dcm", 2), ("b.dcm", 0)):
        build.write_dicom(tmp_path / name, CUBE[offset : offset + 2], ConcatenationFrameOffsetNumber=offset, **tags)
    table = load_scans(tmp_path).table
    assert (list(table.slice), table.volume.nunique(), set(table.eye)) == ([3, 4, 1, 2], 1, {"OD"})


@pytest.mark.parametrize(
    ("name", "edit", "patient"),
    [
        ("a.e2e", lambda content: b"E2EMultipleVolumeFile".ljust(64, b"\0") + content, "E9"),
        ("a.e2e", lambda content: content.replace(b"ME9", b"\xffE9").replace(b"John", b"J\x81\xf6n"), "E9"),
        ("a.e2e", lambda content: content.replace(b"ME9", bytes(3)).replace(b"John", bytes(4)), "heyex-1"),
        ("1.sdb", lambda content: content, "E9"),
    ],
    ids=["prefix", "odd bytes", "anonymized", "database"],
)
def test_e2e_variants(tmp_path, name, edit, patient):
    path = build.write_e2e(tmp_path / name, [("E9", "L", CUBE)])
    path.write_bytes(edit(path.read_bytes()))
    np.testing.assert_array_equal(read_pixels(tmp_path), CUBE)
    assert set(load_scans(tmp_path).table.patient) == {patient}


def test_topcon_label_with_an_accent(tmp_path):
    content = bytearray(build.write_topcon(tmp_path / "a.fda", CUBE).read_bytes())
    content[content.index(b"@CAPTURE_INFO_02") + 16 + 4 + 6] = 0xE9
    (tmp_path / "a.fda").write_bytes(content)
    assert load_scans(tmp_path).table[["eye", "visit"]].values.tolist() == [["OS", "2020-01-02"]] * 4


def test_optovue_keeps_only_macular_scans(tmp_path):
    cube = np.tile(CUBE, (26, 1, 1))
    text_path = build.write_optovue(tmp_path / "a_Retina.OCT", [cube, CUBE[:2]]).with_suffix(".txt")
    text_path.write_text(text_path.read_text().replace("= ", "="))
    build.write_optovue(tmp_path / "a_3D Disc.OCT", [CUBE])
    build.write_optovue(tmp_path / "a_Cornea Line.OCT", [CUBE])
    table = load_scans(tmp_path).table
    assert (len(table), set(table.path)) == (104, {str(tmp_path / "a_Retina.OCT")})


def test_cirrus_angiography_and_raster(tmp_path):
    for part in ("cube_z", "FlowCube_z"):
        with open(tmp_path / CIRRUS.format("Angiography 3x3 mm", part), "wb") as stream:
            stream.truncate(245 * 245 * 1024)
    (tmp_path / CIRRUS.format("Angiography 12x12 mm", "cube_z")).write_bytes(bytes(4096))
    (tmp_path / CIRRUS.format("HD 5 Line Raster", "lineEnhanced")).write_bytes(bytes(4096))
    scans = load_scans(tmp_path)
    assert len(scans) == 245
    assert sum("export it as DICOM" in note for note in scans.report.notes) == 2
