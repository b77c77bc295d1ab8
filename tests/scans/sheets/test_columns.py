import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import make_scan, run_command, save_image

import octlearn
from octlearn.errors import OctlearnError
from octlearn.scans.loading import load_scans

VISITS = ("2020-01-02", "2021-03-04")
SCANS = [(patient, visit, eye) for patient in ("p1", "p2") for visit in VISITS for eye in ("OD", "OS")]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("eyes")
    for index, parts in enumerate(SCANS):
        save_image(root.joinpath(*parts, "a.png"), make_scan(key=index))
    return root


@pytest.fixture
def flat_directory(tmp_path):
    for index in range(8):
        save_image(tmp_path / f"s{index}.png", make_scan(key=index))
    return tmp_path


def load_sheet(directory, text, columns=None):
    (directory / "sheet.csv").write_text(text)
    return load_scans(directory / "sheet.csv", columns=columns)


def get_labeled(scans):
    return {(row.patient, row.visit, row.eye): row.label for row in scans.table.itertuples() if row.label}


def format_flat_sheet(header, values):
    rows = (f"s{index}.png,{'DME' if index < 4 else 'NORMAL'},{value}" for index, value in enumerate(values))
    return "\n".join([f"path,label,{header}", *rows])


@pytest.mark.parametrize("header", ["Study eye", "Eye (OD/OS)"])
def test_eye_headers(directory, header):
    labeled = get_labeled(load_sheet(directory, f"patient,{header},label\np1,OS,DME\n"))
    assert set(labeled) == {("p1", visit, "OS") for visit in VISITS}


def test_visit_header(directory):
    labeled = get_labeled(load_sheet(directory, "patient,OCT date,label\np1,2020-01-02,DME\n"))
    assert set(labeled) == {("p1", VISITS[0], eye) for eye in ("OD", "OS")}


@pytest.mark.parametrize(("role", "header", "value"), [("eye", "Treated", "left"), ("visit", "Imaged on", VISITS[0])])
def test_unused_column_that_limits_a_label(directory, role, header, value):
    text = f"patient,{header},label\np1,{value},DME\n"
    with pytest.raises(OctlearnError, match=f"row 2.*--column '{role}={header}'"):
        load_sheet(directory, text)
    assert len(get_labeled(load_sheet(directory, text, {role: header}))) == 2
    assert len(get_labeled(load_sheet(directory, text, {role: ""}))) == 4


def test_birth_date_is_no_visit(directory):
    assert len(get_labeled(load_sheet(directory, "patient,Date of birth,label\np1,1950-01-02,DME\n"))) == 4


def test_label_column_per_eye(directory):
    labeled = get_labeled(load_sheet(directory, "ID,Diagnosis OD,Diagnosis OS\np1,DME,NORMAL\np2,,AMD\n"))
    expected = {("p1", "OD"): "DME", ("p1", "OS"): "NORMAL", ("p2", "OS"): "AMD"}
    assert labeled == {(patient, visit, eye): label for (patient, eye), label in expected.items() for visit in VISITS}


def test_hospital_number_is_the_patient(flat_directory):
    assert load_sheet(flat_directory, format_flat_sheet("Hospital No", "11223344")).table.patient.nunique() == 4


@pytest.mark.parametrize(("header", "prefix"), [("Study ID", ""), ("ID", ""), ("Kennung", "K0")])
def test_unused_column_that_looks_like_patient_ids(flat_directory, header, prefix):
    text = format_flat_sheet(header, [prefix + digit for digit in "11223344"])
    with pytest.raises(OctlearnError, match=f"--column 'patient={header}'"):
        load_sheet(flat_directory, text)
    assert load_sheet(flat_directory, text, {"patient": header}).table.patient.nunique() == 4
    assert not load_sheet(flat_directory, text, {"patient": ""}).table.patient.any()


@pytest.mark.parametrize(("header", "path"), [("Name", "s0.png"), ("Name", "s0"), ("Path (Trial/Arm/...)", "s0.png")])
def test_path_headers(flat_directory, header, path):
    assert list(load_sheet(flat_directory, f"{header},Diagnosis\n{path},DME\n").table.label) == ["DME"]
    assert list(load_scans(flat_directory).table.label) == ["DME"] + [""] * 7


def test_refusal_lists_the_headers(flat_directory):
    with pytest.raises(OctlearnError, match="Foo, Diagnosis.*--column path=HEADER"):
        load_sheet(flat_directory, "Foo,Diagnosis\nx,DME\n")


def test_summary_lists_roles_and_unused_columns(flat_directory):
    summary = load_sheet(flat_directory, "File,Diagnosis,Diagnosis 2,grade\ns0.png,DME,ERM,2\n").format_summary()
    assert "columns: path=File, label=Diagnosis; unused: Diagnosis 2, grade" in summary


@pytest.mark.parametrize(("columns", "message"), [({"colour": "a"}, "no such role"), ({"eye": "a"}, "no sheet has")])
def test_invalid_column_option(flat_directory, columns, message):
    with pytest.raises(OctlearnError, match=message):
        load_sheet(flat_directory, "path,label\ns0.png,DME\n", columns)


def test_split_and_status_values(flat_directory):
    text = "path,label,split,status\ns0.png,DME,holdout,\ns1.png,DME,External,ok\ns2.png,DME,train,Excluded\n"
    table = load_sheet(flat_directory, text + "s3.png,Ungradable,,\n").table
    assert table[["label", "split", "status"]].values.tolist() == [
        ["DME", "test", ""],
        ["DME", "test", ""],
        ["DME", "train", "excluded"],
        ["", "", "ungradable"],
    ]


@pytest.mark.parametrize(("header", "value"), [("split", "B"), ("status", "pending"), ("patient", "1.23457E+11")])
def test_unknown_value_is_refused(flat_directory, header, value):
    with pytest.raises(OctlearnError, match=f"row 2: {header}"):
        load_sheet(flat_directory, format_flat_sheet(header, [value]))


def test_unknown_patient_is_no_id(flat_directory):
    assert not load_sheet(flat_directory, format_flat_sheet("patient", ["unknown", "Unknown"])).table.patient.any()


def test_unreadable_sheet_in_a_directory(flat_directory):
    (flat_directory / "labels.csv").write_bytes("path,label\ns0.png,Ödem\n".encode("cp1252"))
    with pytest.raises(OctlearnError, match="labels.csv: it is not UTF-8"):
        load_scans(flat_directory)
    assert len(load_scans(flat_directory, labels=False, patients=False)) == 8


def test_several_sheets_in_a_directory(flat_directory):
    for name in ("a.csv", "b.csv"):
        (flat_directory / name).write_text("path,label\ns0.png,DME\n")
    with pytest.raises(OctlearnError, match="several label sheets"):
        load_scans(flat_directory)


def test_row_limit(flat_directory):
    with pytest.raises(OctlearnError, match="limit of 2,000,000"):
        load_sheet(flat_directory, "path,label\n" + "a,b\n" * 2_000_001)


def test_split_keeps_user_columns(flat_directory, model):
    values = [f"{50 + index},{'FM'[index % 2]},{index // 2}" for index in range(8)]
    (flat_directory / "sheet.csv").write_text(format_flat_sheet("Age,Sex,Code", values))
    options = ["--out", flat_directory / "out", "--test", 0.5, "--column", "patient=Code"]
    assert run_command("split", flat_directory / "sheet.csv", *options).returncode == 0
    test = pd.read_csv(flat_directory / "out" / "test.csv")
    assert list(test.Age) == [50 + int(path[4]) for path in test.path]
    assert set(octlearn.evaluate(model, flat_directory / "out" / "test.csv", by="Sex").groups) == {"F", "M"}


@settings(max_examples=120)
@given(
    patient_header=st.sampled_from(["patient", "Hospital No", "Study ID", "ID", "Case"]),
    eye_header=st.sampled_from(["eye", "Study eye", "Eye (OD/OS)", "Affected side", "Auge", "X"]),
    visit_header=st.sampled_from(["visit", "OCT date", "Seen on", "Untersuchungstag"]),
    eye_names=st.sampled_from([("OD", "OS"), ("R", "L"), ("right", "left")]),
    delimiter=st.sampled_from(",;\t"),
    labels=st.dictionaries(st.sampled_from(SCANS), st.sampled_from(["DME", "NORMAL"]), min_size=1),
    order=st.permutations(range(4)),
)
def test_generated_sheet_gives_its_truth_or_an_error(
    directory, patient_header, eye_header, visit_header, eye_names, delimiter, labels, order
):
    rows = [[patient, visit, eye_names[eye == "OS"], label] for (patient, visit, eye), label in labels.items()]
    lines = [[patient_header, visit_header, eye_header, "Diagnosis"], *rows]
    try:
        scans = load_sheet(directory, "\n".join(delimiter.join(line[index] for index in order) for line in lines))
    except OctlearnError as error:
        assert "--column" in str(error)
        return
    assert get_labeled(scans) == labels
