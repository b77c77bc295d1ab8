import numpy as np
import pytest
import vendor_files as build
from hypothesis import given
from hypothesis import strategies as st
from pydicom import dcmread, encaps, uid
from samples import make_scan, read_pixels

import octlearn
from octlearn.errors import OctlearnError
from octlearn.scans.loading import load_scans

CUBE = np.stack([make_scan("DME", key) for key in range(3)])
CIRRUS = "P001_Macular Cube 192x3_1-2-2020_9-30-0_OD_sn1234_cube_z.img"


def write_cirrus(path):
    np.pad(CUBE, ((0, 0), (0, 1024 - CUBE.shape[1]), (0, 0)))[:, ::-1, ::-1].tofile(path)
    return path


# name: how to build it, and its patient and eye
VOLUMES = {
    "plain.dcm": (lambda path: build.write_dicom(path, CUBE), "0042", "OS"),
    "IM0001": (lambda path: build.write_dicom(path, CUBE, uid.JPEG2000Lossless), "0042", "OS"),
    "1.2.840.7": (lambda path: build.write_dicom(path, CUBE.astype("u2") << 4, uid.RLELossless, bits=12), "0042", "OS"),
    "inverted.DCM": (
        lambda path: build.write_dicom(path, 255 - CUBE, PhotometricInterpretation="MONOCHROME1"),
        "0042",
        "OS",
    ),
    "a.vol": (lambda path: build.write_vol(path, build.linearize_pixels(CUBE)), "V7", "OS"),
    "radial.vol": (lambda path: build.write_vol(path, build.linearize_pixels(CUBE), pattern=5), "V7", "OS"),
    "a.E2E": (lambda path: build.write_e2e(path, [("", "R", []), ("E9", "L", CUBE)]), "E9", "OS"),
    "export": (lambda path: build.write_xml_export(path, CUBE), "X1", "OD"),
    CIRRUS: (write_cirrus, "P001", "OD"),
    "a.fda": (lambda path: build.write_topcon(path, CUBE), "T5", "OS"),
    "a.fds": (lambda path: build.write_topcon(path, CUBE), "T5", "OS"),
    "a_OD_1.OCT": (lambda path: build.write_bioptigen(path, CUBE), "", "OD"),
    "a_2020-01-02_09.30.00.oct": (lambda path: build.write_optovue(path, [CUBE]), "", "OS"),
}
FILES = [name for name in VOLUMES if name != "export"]


@pytest.mark.parametrize("name", VOLUMES)
def test_volume_pixels_and_metadata(tmp_path, name):
    make, patient, eye = VOLUMES[name]
    make(tmp_path / name)
    table = load_scans(tmp_path).table
    assert table[["patient", "eye", "visit"]].drop_duplicates().values.tolist() == [[patient, eye, "2020-01-02"]]
    assert list(table.slice) == [1, 2, 3][:: -1 if name == "export" else 1]
    assert table.volume.nunique() == 1
    np.testing.assert_array_equal(read_pixels(tmp_path)[np.argsort(table.slice), : CUBE.shape[1]], CUBE)


@pytest.mark.parametrize("name", FILES)
def test_truncated_volume_is_refused(tmp_path, name):
    path = VOLUMES[name][0](tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(OctlearnError, match="export"):
        read_pixels(path)


@pytest.mark.parametrize("name", ["plain.dcm", "a.vol", "a.E2E", "a.fda", "a.fds", "a_OD_1.OCT"])
@given(overrides=st.lists(st.tuples(st.integers(0, 600), st.integers(0, 255)), min_size=1, max_size=6))
def test_damaged_header_is_read_or_refused(tmp_path_factory, name, overrides):
    directory = tmp_path_factory.getbasetemp()
    if not (directory / name).exists():
        VOLUMES[name][0](directory / name)
    content = bytearray((directory / name).read_bytes())
    for offset, value in overrides:
        content[offset] = value
    (directory / f"damaged-{name}").write_bytes(content)
    try:
        assert read_pixels(directory / f"damaged-{name}").dtype == np.uint8
    except OctlearnError as error:
        assert build.LAST not in str(error)


def test_no_name_or_birth_date_reaches_an_output(tmp_path, model, capsys):
    (scans := tmp_path / "scans").mkdir()
    for name, (make, *_) in VOLUMES.items():
        make(scans / name)
    build.write_dicom(scans / "named.dcm", CUBE, PatientID=f"{build.LAST.upper()}_7")
    build.write_dicom(scans / "dated.dcm", CUBE, PatientID=f"7-{build.BORN}")
    # The other files hold the same scans, so `split` keeps them together.
    build.write_dicom(scans / "other.dcm", [make_scan("NORMAL", 99)], PatientID="99")
    model.predict(scans, tmp_path / "p.csv")
    octlearn.split(scans, tmp_path / "split")
    written = "".join(path.read_text() for path in tmp_path.rglob("*.csv"))
    everything = (written + str(octlearn.audit(scans).to_dict()) + "".join(capsys.readouterr())).lower()
    assert "id-" in written
    assert not [secret for secret in ("quixote", "john", build.BORN, "1957-03") if secret in everything]


def test_single_frame_dicom_series(tmp_path):
    for name, index in (("c", 1), ("a", 2), ("b", 10)):
        build.write_dicom(tmp_path / name, CUBE[:1], SeriesInstanceUID="1.2.3", InstanceNumber=index)
    build.write_dicom(
        tmp_path / "photo", CUBE[:1], SOPClassUID=uid.OphthalmicPhotography8BitImageStorage, Modality="OP"
    )
    build.write_dicom(tmp_path / "report", CUBE[:1], SOPClassUID=uid.EncapsulatedPDFStorage, Modality="DOC")
    scans = load_scans(tmp_path)
    assert list(scans.table.slice) == [2, 3, 1]
    assert scans.table.volume.nunique() == 1
    assert sum(scans.report.skipped_counts.values()) == 2
    assert "1 fundus photo" in scans.format_summary()


def test_dicom_from_0_to_100_keeps_its_contrast(tmp_path):
    values = (CUBE / 2.55).round().astype("u2")
    np.testing.assert_array_equal(read_pixels(build.write_dicom(tmp_path / "a.dcm", values, bits=16)), values)


def test_undecodable_dicom_is_explained(tmp_path):
    with pytest.raises(OctlearnError, match="every pixel is zero"):
        read_pixels(build.write_dicom(tmp_path / "zero.dcm", CUBE[:1] * 0))
    path = build.write_dicom(tmp_path / "z.dcm", CUBE[:1], uid.JPEG2000Lossless, Manufacturer="Carl Zeiss Meditec")
    header = dcmread(path)
    header.PixelData = encaps.encapsulate([bytes(range(200))])
    header.save_as(path)
    with pytest.raises(OctlearnError, match="scrambled"):
        read_pixels(path)


def test_e2e_with_several_series(tmp_path):
    path = build.write_e2e(tmp_path / "a.e2e", [("A", "R", CUBE[:2]), ("B", "L", CUBE[2:]), ("C", "L", [])])
    scans = load_scans(path)
    assert scans.table[["patient", "eye", "slice"]].values.tolist() == [["A", "OD", 1], ["A", "OD", 2], ["B", "OS", 1]]
    assert "skipped series 3" in scans.format_summary()
    np.testing.assert_array_equal(read_pixels(path), CUBE)


def test_optovue_series_follow_one_another(tmp_path):
    np.testing.assert_array_equal(read_pixels(build.write_optovue(tmp_path / "a.oct", [CUBE[:2], CUBE[2:]])), CUBE)


def test_invalid_heidelberg_pixels_are_black(tmp_path):
    raw = build.linearize_pixels(CUBE)
    raw[:, :, :5] = np.finfo("f4").max
    assert not read_pixels(build.write_vol(tmp_path / "a.vol", raw))[:, :, :5].any()


def test_cirrus_directory_lists_each_macular_cube_once(tmp_path):
    for name in (
        CIRRUS,
        CIRRUS.replace("_z", "_raw"),
        CIRRUS.replace("cube_z", "lslo"),
        CIRRUS.replace("Macular", "Optic Disc"),
    ):
        write_cirrus(tmp_path / name)
    scans = load_scans(tmp_path)
    assert set(scans.table.path) == {str(tmp_path / CIRRUS)}
    assert "not a scan of the macula" in scans.format_summary()


def test_cirrus_name_without_date_or_serial_number(tmp_path):
    protocol = CIRRUS.split("_")[1]
    for name in (f"case 7-{protocol}-OS-cube_z.img", f"case 7-{protocol.replace('Macular', 'Optic Disc')}-cube_z.img"):
        write_cirrus(tmp_path / name)
    scans = load_scans(tmp_path)
    assert scans.table[["patient", "eye"]].drop_duplicates().values.tolist() == [["case 7", "OS"]]
    assert "not a scan of the macula" in scans.format_summary()
