"""Research formats, each written byte by byte or by a library other than its reader's."""

import gzip
import struct
import zlib

import cv2
import numpy as np
import pytest
from samples import make_scan, read_pixels
from scipy.io import savemat

import octlearn
from octlearn.errors import OctlearnError
from octlearn.scans.loading import load_scans

CUBE = np.stack([make_scan("DME", key) for key in range(5)])


def write_nifti(path, array):
    header = bytearray(352)
    struct.pack_into("<i", header, 0, 348)
    struct.pack_into("<8h", header, 40, 3, *array.shape, 1, 1, 1, 1)
    struct.pack_into("<3h9f", header, 70, 2, 8, 0, *[1] * 8, 352)
    header[344:348] = b"n+1\0"
    content = header + array.tobytes("F")
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)


def write_metaimage(path, array):
    header = "NDims = 3\r\nDimSize = {} {} {}\r\nElementType = MET_USHORT\r\n".format(*array.shape)
    header += "BinaryDataByteOrderMSB = True\r\n"
    content = (array.astype("u2") << 4).astype(">u2").tobytes("F")
    if path.suffix == ".mha":
        path.write_bytes(f"{header}CompressedData = True\nElementDataFile = LOCAL\n".encode() + zlib.compress(content))
    else:
        path.write_text(f"{header}ElementDataFile = oct.raw\r\n")
        path.with_name("oct.raw").write_bytes(content)


def write_matlab(path, array):
    savemat(path, {"images": array, "manualFluid1": np.zeros(array.shape), "Age": 70})


WRITERS = {"a.nii": write_nifti, "a.nii.gz": write_nifti, "a.mhd": write_metaimage, "a.mha": write_metaimage}
WRITERS["a.mat"] = write_matlab


@pytest.mark.parametrize("axes", [(2, 1, 0), (1, 2, 0), (0, 1, 2), (2, 0, 1)])
@pytest.mark.parametrize("name", WRITERS)
def test_any_axis_order(tmp_path, name, axes):
    WRITERS[name](tmp_path / name, CUBE.transpose(axes))
    np.testing.assert_array_equal(read_pixels(tmp_path), CUBE)
    assert load_scans(tmp_path).table.volume.nunique() == 1


@pytest.mark.parametrize("name", WRITERS)
def test_truncated_volume_is_refused(tmp_path, name):
    WRITERS[name](tmp_path / name, CUBE.T)
    path = tmp_path / ("oct.raw" if name == "a.mhd" else name)
    path.write_bytes(path.read_bytes()[:20_000])
    with pytest.raises(OctlearnError, match="export it again"):
        octlearn.predict("starter", tmp_path)


def test_equal_headers_do_not_share_cache_entries(tmp_path):
    for label in ("DME", "NORMAL"):
        (tmp_path / label).mkdir()
        write_metaimage(tmp_path / label / "oct.mhd", np.stack([make_scan(label, key) for key in range(5)]).T)
    first, second = (octlearn.predict("starter", tmp_path / label / "oct.mhd") for label in ("DME", "NORMAL"))
    assert (first.p_DME != second.p_DME).all()


def test_segmentation_mask_is_skipped(tmp_path):
    write_nifti(tmp_path / "a.nii", CUBE.T)
    write_nifti(tmp_path / "b.nii", CUBE.T // 100)
    assert set(octlearn.predict("starter", tmp_path).path) == {str(tmp_path / "a.nii")}


def test_avi(tmp_path):
    writer = cv2.VideoWriter(str(tmp_path / "a.avi"), cv2.VideoWriter.fourcc(*"FFV1"), 5, CUBE.shape[:0:-1], False)
    for frame in CUBE:
        writer.write(frame)
    writer.release()
    np.testing.assert_array_equal(read_pixels(tmp_path), CUBE)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.avi", b"#EXTM3U\nother.avi\n", "not an AVI"),
        ("a.oct", b"PK\3\4" + bytes(40), "ThorImageOCT as TIFF"),
        ("a.mat", b"MATLAB 7.3".ljust(124) + b"\0\2IM" + bytes(400), "'-v7'"),
        ("a.mhd", b"DimSize = 99 99 5\nElementDataFile = gone.raw\n", "gone.raw, is not beside it"),
    ],
)
def test_unreadable_format_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(OctlearnError, match=message):
        octlearn.predict("starter", tmp_path)


def test_sheet_names_a_volume_without_its_double_suffix(tmp_path):
    write_nifti(tmp_path / "eye1.nii.gz", CUBE.T)
    (tmp_path / "old.zip").write_bytes(b"PK")
    (tmp_path / "labels.csv").write_text("path,label\neye1,DME\n")
    scans = load_scans(tmp_path)
    assert list(scans.table.label) == ["DME"] * 5
    assert any("old.zip" in note and "unpack it" in note for note in scans.report.notes)
