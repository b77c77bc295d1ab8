import csv

import numpy as np
import openpyxl
import pandas as pd
import pytest
import vendor_files
from hypothesis import given
from hypothesis import strategies as st
from samples import make_scan, save_image

from octlearn.errors import OctlearnError
from octlearn.scans.loading import load_scans
from octlearn.scans.sheets.io import iter_table_candidates, write_sheet
from octlearn.scans.sheets.parser import read_sheet

EXPECTED = [["DME", "007"], ["DME", "8"], ["", "9"]]


@pytest.fixture
def directory(tmp_path):
    for name in "abc":
        save_image(tmp_path / "NORMAL" / f"{name}.png")
    return tmp_path


def load_sheet(directory, text, columns="label patient"):
    (directory / "sheet.csv").write_bytes(text.encode())
    return load_scans(directory / "sheet.csv").table[columns.split()].values.tolist()


@pytest.mark.parametrize(
    "text",
    [
        "path,label,patient\nNORMAL/a.png,DME,007\nNORMAL/b.png,DME,8\nNORMAL/c.png,,9\n",
        "\ufeffOur study;;\r\n\r\nFile;Diagnosis;Patient ID\r\nNORMAL\\a.png;DME;007\r\n;;\r\nb.png;Dme ;8\r\nC;n/a;9",
        "patient\tnote\timage\tclass\n007\tx, y\tD:\\old\\NORMAL\\a.png\tDME\n8.0\t\t./NORMAL/b.png\tdme\n9\t\tc.PNG\n",
    ],
)
def test_sheet_dialects(directory, text):
    assert load_sheet(directory, text) == EXPECTED


def test_workbook(directory):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    for row in (
        [],
        ["Labels"],
        ["File", "Label", "Patient"],
        ["a.png", "DME", "007"],
        ["b.png", None, 8],
        ["c", None, 9],
    ):
        (book["labels"] if "labels" in book else book.create_sheet("labels")).append(row)
    book["labels"].merge_cells("B4:B5")
    book.save(directory / "labels.xlsx")
    assert load_scans(directory / "labels.xlsx").table[["label", "patient"]].values.tolist() == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label\na.png,DME\n\nb.png,AMD\nNORMAL/a.png,AMD\n", "rows 2 and 5 give one scan label DME and AMD"),
        ("path,label,label\na.png,DME,AMD\n", "two columns are named label"),
        ("path,label\na.png,DME,mild\n", "row 2: its cells don't fit"),
        ('path,label\na.png,"DME\nb.png,AMD\n', "row 2: its cells don't fit"),
        ("path,label,eye\na.png,DME,1\n", "row 2: eye '1'"),
        ("a.png,DME\n", "no header row"),
        ("path,label\n", "no rows"),
        ("path,label\nd.png,DME\n", "d.png: no such file"),
    ],
)
def test_invalid_sheet_is_explained(directory, text, message):
    with pytest.raises(OctlearnError, match=message):
        load_sheet(directory, text)


def test_ambiguous_file_name_is_refused(directory):
    save_image(directory / "DME" / "a.png")
    with pytest.raises(OctlearnError, match="could be any of"):
        load_sheet(directory, "path,label\na.png,DME\n")


def test_only_the_sheet_gives_labels_and_splits(tmp_path):
    save_image(tmp_path / "test" / "CNV" / "CNV-123456-1.jpeg")
    assert load_sheet(tmp_path, "path,label\ntest/CNV/CNV-123456-1.jpeg,\n", "label split patient") == [
        ["", "", "123456"]
    ]


def test_slice_row_overrides_volume_row(tmp_path):
    np.save(tmp_path / "cube.npy", [make_scan()] * 3)
    rows = load_sheet(tmp_path, "path,label,slice\ncube.npy,NORMAL,2\ncube.npy,DME,\n", "label label_of")
    assert rows == [["DME", "volume"], ["NORMAL", "slice"], ["DME", "volume"]]
    with pytest.raises(OctlearnError, match="count from 1"):
        load_sheet(tmp_path, "path,label,slice\ncube.npy,DME,0\n")


def test_join_by_patient_and_eye(tmp_path, capsys):
    for name, patient, eye in (("a", "0042", "R"), ("b", "0042", "L"), ("c", "0043", "L")):
        vendor_files.write_dicom(tmp_path / f"{name}.dcm", [make_scan()], PatientID=patient, ImageLaterality=eye)
    rows = load_sheet(tmp_path, "Patient ID,Eye,Diagnosis\n42,right,DME\n42,OS,AMD\n43,OD,AMD\n", "label patient eye")
    assert rows == [["DME", "0042", "OD"], ["AMD", "0042", "OS"], ["", "0043", "OS"]]
    stderr = capsys.readouterr().err
    assert "no scan for 1 row: 4" in stderr
    assert f"no row for 1 file: {tmp_path / 'c.dcm'}" in stderr


@pytest.mark.parametrize(
    "day", ["2020/01/31", "31/01/2020", "1/31/20", "31.1.2020", "31 Jan 2020", "43861", "2020-01-31T09:30:00"]
)
def test_visit_date_formats(tmp_path, day):
    for name in ("20200131", "20200201"):
        vendor_files.write_dicom(tmp_path / f"{name}.dcm", [make_scan()], StudyDate=name)
    assert load_sheet(tmp_path, f"patient,label,date\n42,DME,{day}\n", "label") == [["DME"], [""]]


def test_ambiguous_date_order(tmp_path):
    for name in ("20200102", "20200201"):
        vendor_files.write_dicom(tmp_path / f"{name}.dcm", [make_scan()], StudyDate=name)
    text = "patient,label,date\n42,DME,01/02/2020\n"
    with pytest.raises(OctlearnError, match="row 2.*YYYY-MM-DD"):
        load_sheet(tmp_path, text)
    assert load_sheet(tmp_path, text + "43,DME,25/02/2020\n", "label") == [[""], ["DME"]]


def test_octdl_sheet(tmp_path):
    save_image(tmp_path / "NO" / "no_1047099_1.jpg")
    (tmp_path / "OCTDL_labels.csv").write_text(
        "file_name,disease,subcategory,condition,patient_id,eye\nno_1047099_1,NO,x,x,55,0\namd_1_1,AMD,x,x,56,OD\n"
    )
    assert load_scans(tmp_path).table[["label", "patient", "eye"]].values.tolist() == [["NORMAL", "55", ""]]


def test_neh_sheet(tmp_path):
    lines = ["Patient ID,Class,Eye,B-scan,Label,Directory"]
    for group, label in (("CNV", "DRusen"), ("CNV", "DRusen"), ("NORMAL", "normal")):
        save_image(tmp_path / "NEH_UT" / group / "1" / f"000_{label}.jpg")
        lines.append(f"1,{group},OD,0,{label},{group}/1/000_{label}.jpg")
    (tmp_path / "data_information.csv").write_text("\n".join(lines))
    assert load_scans(tmp_path).table[["label", "patient"]].values.tolist() == [
        ["DRUSEN", "CNV-1"],
        ["NORMAL", "NORMAL-1"],
    ]


@given(st.text("=+-@'\",;a1é", min_size=1, max_size=6))
def test_formula_escaping_round_trip(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    write_sheet(pd.DataFrame({"path": ["x"], "label": [text]}), path)
    assert list(csv.reader(path.read_text("utf-8-sig").splitlines()))[1][1][0] not in "=+-@"
    assert list(next(iter_table_candidates(path))[1])[1] == ["x", text]


@given(st.binary(max_size=60) | st.text('path,label;"\n\r\0 eye slice1', max_size=60).map(str.encode))
def test_any_bytes_parse_or_raise(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(b"path,label,slice\n" + content)
    try:
        assert all(row.number > 1 for row in read_sheet(path).rows)
    except OctlearnError as error:
        assert "any.csv" in str(error)
