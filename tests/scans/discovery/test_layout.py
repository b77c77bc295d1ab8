import os
import re

import pytest
import vendor_files
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import make_scan

from octlearn.errors import OctlearnError
from octlearn.scans.discovery.pattern import compile_pattern
from octlearn.scans.loading import load_scans
from octlearn.scans.names import get_natural_sort_key, normalize_patient_id
from octlearn.scans.table import encode_patient_ids

# A TIFF header with one empty directory: enough to be listed, in any image format's name.
EMPTY_TIFF = b"II*\0\x08\0\0\0\0\0\0\0\0\0"


def list_tree(root, files, columns="label patient", **options):
    """Create `files`, and return the values of `columns` for each."""
    for name in files:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(EMPTY_TIFF)
    table = load_scans(root, **options).table
    rows = zip(table.path, table[columns.split()].values.tolist(), strict=True)
    return {os.path.relpath(path, root).replace(os.sep, "/"): tuple(values) for path, values in rows}


def create_class_tree(*names):
    return {f"{name}/a.png": (name, "") for name in names}


def get_printed_patterns(text):
    return re.findall(r"--pattern '([^']*)'", text)


LAYOUTS = {
    "kermany": {
        "OCT2017/train/CNV/CNV-1016042-1.jpeg": ("CNV", "1016042"),
        "OCT2017/test/DRUSEN/DRUSEN-1016042-2.jpeg": ("DRUSEN", "1016042"),
    },
    "duke": {
        "Publication_Dataset/AMD1/TIFFs/8bitTIFFs/01.tif": ("AMD", "AMD1"),
        "Publication_Dataset/NORMAL15/TIFFs/8bitTIFFs/010.tif": ("NORMAL", "NORMAL15"),
    },
    "noor": {
        "AMD/AMD (1)/Image (9).TIFF": ("AMD", "AMD (1)"),
        "Normal/Normal (1)/Image (9).TIFF": ("Normal", "Normal (1)"),
    },
    "older noor": {
        "AMD Part1/AMD (1).E2E/2- 25- 2017 9- 10- 42 PM/Image 9.jpg": ("AMD", "AMD (1)"),
        "DME/DME (12).E2E/2017-02-25/Image 9.jpg": ("DME", "DME (12)"),
    },
    "neh": {"CNV/1/OD/000_Drusen.jpg": ("DRUSEN", "CNV-1"), "NORMAL/1/000_Normal.jpg": ("NORMAL", "NORMAL-1")},
    "octdl": {"AMD/amd_1047099_1.jpg": ("AMD", "1047099"), "NO/no_1250592_2.jpg": ("NO", "1250592")},
    "octid": {"NORMAL1.jpeg": ("NORMAL", ""), "AMRD1.jpeg": ("AMRD", "")},
    "classes": {"sick/a.png": ("sick", ""), "well/a.png": ("well", ""), "unlabeled/a.png": ("", "")},
    "unknown classes": create_class_tree("foo", "bar"),
    "numbered classes": create_class_tree("stage 1", "stage 2"),
    "grades": create_class_tree("DR0", "DR1", "DR2"),
    "subtypes": create_class_tree("MNV1", "MNV2", "MNV3"),
    "indexed classes": create_class_tree("0_normal", "1_dme"),
    "classes with digits": create_class_tree("01 Normal", "Type 1 MNV", "MacTel2", "ABCA4", "MH stage 1"),
    "patients and controls": create_class_tree("patients", "controls"),
    "known and unknown classes": {"x/DME/a.png": ("DME", ""), "x/Pucker/a.png": ("Pucker", "")},
    "sites": {"north/DME/a.png": ("DME", ""), "south/DME/a.png": ("DME", ""), "south/hole/a.png": ("hole", "")},
    "years above classes": {
        f"{year}/{label}/{patient}/a.jpg": (label, patient)
        for year in (2019, 2020)
        for label, patient in (("DME", "patient_01"), ("NORMAL", "patient_02"))
    },
    "clinics below classes": {"DME/clinic1/p01/a.png": ("DME", "p01"), "AMD/clinic2/p02/a.png": ("AMD", "p02")},
    "cities below classes": {"DME/Leeds/p01/a.png": ("DME", "p01"), "AMD/York/p02/a.png": ("AMD", "p02")},
    "initials": {f"NORMAL/{name}/a.png": ("NORMAL", name) for name in ("DR", "MH", "Rao")},
    "initials in two classes": {
        f"{label}/{name}/a.png": (label, name)
        for label, names in {"NORMAL": ("DR", "MH", "Rao"), "DME": ("GA", "Le", "JS")}.items()
        for name in names
    },
    "patients in classes": {
        "DME/patient_017/a.png": ("DME", "patient_017"),
        "AMD/patient_017/a.png": ("AMD", "patient_017"),
    },
    "surnames in classes": {
        "DME/smith/a.png": ("DME", "smith"),
        "AMD/smith/a.png": ("AMD", "smith"),
        "AMD/li/a.png": ("AMD", "li"),
    },
    "classes in surnames": {"Smith/DME/a.png": ("DME", "Smith"), "Jones/NORMAL/a.png": ("NORMAL", "Jones")},
    "ids with eye and date": {
        "DME/P01_OD_2020-01-02/a.png": ("DME", "P01"),
        "DME/P01_OS_2020-03-04/a.png": ("DME", "P01"),
    },
    "unknown patient": {"DME/unknown/a.png": ("DME", ""), "DME/p1/a.png": ("DME", "p1"), "AMD/p2/a.png": ("AMD", "p2")},
    "patients only": {"patient_017/a.png": ("", "patient_017"), "0018/a.png": ("", "0018")},
    "splits only": {"train/a.png": ("", ""), "test/b.png": ("", "")},
    "flat": {"scan1.png": ("", ""), "P12_OD_3.png": ("", "P12")},
    "dated names are not kermany's": {"DME/DME-2020-01.png": ("DME", ""), "CNV/CNV-2021-02.png": ("CNV", "")},
    "unlabeled wins over names": {"unlabeled/CNV-1016042-1.jpeg": ("", "1016042"), "DME/a.png": ("DME", "")},
    "unlabeled patients": {"unlabeled/p3/a.png": ("", "p3"), "DME/p1/a.png": ("DME", "p1")},
}
AMBIGUOUS_LAYOUTS = {
    "subclasses": (["AMD/dry/a.png", "AMD/wet/a.png"], ["{label}/*/*", "*/{label}/*"]),
    "people or classes": (["Garcia/a.png", "Jones/a.png"], ["{label}/*", "{patient}/*"]),
    "indices": (["0/a.png", "1/a.png"], ["{label}/*", "{patient}/*"]),
    "flattened duke": (["AMD1/a.png", "NORMAL1/a.png", "NORMAL2/a.png"], ["{label}/*", "{label}{patient}/*"]),
    "site or surname": (
        ["DME/Leeds/1001/a.png", "AMD/York/1002/a.png"],
        ["{label}/{patient}/*/*", "{label}/*/{patient}/*"],
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_labels_and_patients(tmp_path, name):
    assert list_tree(tmp_path, LAYOUTS[name]) == LAYOUTS[name]


@pytest.mark.parametrize("name", AMBIGUOUS_LAYOUTS)
def test_ambiguous_layout_offers_patterns(tmp_path, name):
    files, patterns = AMBIGUOUS_LAYOUTS[name]
    with pytest.raises(OctlearnError) as error:
        list_tree(tmp_path, files)
    assert get_printed_patterns(str(error.value)) == patterns
    assert list_tree(tmp_path, files, pattern=patterns[0]) != list_tree(tmp_path, files, pattern=patterns[1])
    assert len(load_scans(tmp_path, labels=False, patients=False)) == len(files)


def test_sheet_resolves_ambiguous_layout(tmp_path):
    (tmp_path / "sheet.csv").write_text("patient,label\nGarcia,DME\nJones,AMD\n")
    expected = {"Garcia/a.png": ("DME", "Garcia"), "Jones/a.png": ("AMD", "Jones")}
    assert list_tree(tmp_path, expected) == expected


def test_system_files_are_ignored(tmp_path):
    files = ["DME/a.png", "DME/._a.png", ".DS_Store", "__MACOSX/DME/b.png", "DME/Thumbs.db", "MANIFEST.TXT", "a.pdf"]
    assert list_tree(tmp_path, files) == {"DME/a.png": ("DME", "")}
    assert "1 other file, 1 report" in load_scans(tmp_path).format_summary()


def test_numbered_files_of_a_patient_form_a_volume(tmp_path):
    files = [f"AMD1/TIFFs/0{index}.tif" for index in range(1, 12)]
    rows = list_tree(tmp_path, [*files, "DME1/TIFFs/01.tif"], "slice label_of")
    assert [rows[name] for name in files] == [(index, "volume") for index in range(1, 12)]
    assert rows["DME1/TIFFs/01.tif"] == (0, "slice")


def test_numbered_files_without_a_patient_are_separate_scans(tmp_path):
    assert set(list_tree(tmp_path, [f"DME/OD/{index}.jpg" for index in range(1, 31)], "volume").values()) == {("",)}


@pytest.mark.parametrize(("directory", "expected_slice"), [("patient_017", 3), ("volume 2", 3), ("scans", 0)])
def test_root_directory_as_volume(tmp_path, directory, expected_slice):
    rows = list_tree(tmp_path / directory, [f"B{index}.png" for index in range(8, 13)], "slice")
    assert rows["B10.png"] == (expected_slice,)


def test_eyes_visits_and_splits(tmp_path):
    files = {
        "val/p1/2020-01-02/OD/a.png": ("val", "2020-01-02", "OD"),
        "test/p2/visit 2/b_OS.png": ("test", "visit 2", "OS"),
    }
    assert list_tree(tmp_path, files, "split visit eye") == files


@pytest.mark.parametrize("name", ["test_data", "holdout", "Test Set", "held-out", "external validation"])
def test_test_split_names(tmp_path, name):
    files = {"train_data/DME/a.png": ("train", "DME"), f"{name}/DME/a.png": ("test", "DME")}
    assert list_tree(tmp_path, files, "split label") == files


def test_restarting_numbers_are_distinct_but_split_together(tmp_path):
    rows = list_tree(tmp_path, ["DME/1/OD/a.png", "DME/2/OD/a.png", "NORMAL/1/OD/a.png"], "patient")
    assert len(set(rows.values())) == 3
    assert list(encode_patient_ids(load_scans(tmp_path).table)) == [0, 1, 0]


def test_ungradable_directory_is_a_status(tmp_path):
    expected = {"DME/a.png": ("DME", ""), "ungradable/a.png": ("", "ungradable")}
    assert list_tree(tmp_path, expected, "label status") == expected


def write_dicoms(root, header_ids):
    for index, (directory, patient) in enumerate(header_ids):
        vendor_files.write_dicom(root / directory / f"{index}.dcm", [make_scan()], PatientID=patient)


@pytest.mark.parametrize(
    ("header_ids", "expected"),
    [
        ([("p1", "A"), ("p1", "B"), ("p2", "C"), ("p2", "D")], ["p1", "p1", "p2", "p2"]),
        ([("p1", "A"), ("p2", "A"), ("p3", "A")], ["p1", "p2", "p3"]),
        ([("p1", "A"), ("p1", "A"), ("p2", "B")], ["A", "A", "B"]),
        ([("Garcia", "A"), ("Jones", "B")], ["A", "B"]),
    ],
    ids=["new id per export", "constant id", "one to one", "headers show that names are patients"],
)
def test_header_ids_against_directories(tmp_path, header_ids, expected):
    write_dicoms(tmp_path, header_ids)
    table = load_scans(tmp_path).table
    assert list(table.patient) == expected
    assert not table.label.any()


def test_contradictory_header_ids_are_refused(tmp_path):
    write_dicoms(tmp_path, [("p1", "A"), ("p2", "A"), ("p3", "B")])
    with pytest.raises(OctlearnError, match="do not match p1, p2") as error:
        load_scans(tmp_path)
    by_path, by_header = get_printed_patterns(str(error.value))
    assert list(load_scans(tmp_path, by_path).table.patient) == ["p1", "p2", "p3"]
    assert list(load_scans(tmp_path, by_header).table.patient) == ["A", "A", "B"]


def test_patient_id_normalization():
    assert normalize_patient_id("Patient_017") == normalize_patient_id("P17") == normalize_patient_id("17")
    assert normalize_patient_id("1_23") == normalize_patient_id("1-23") != normalize_patient_id("12_3")


def test_symlink_loop_is_followed_once(tmp_path):
    (tmp_path / "loop").symlink_to(tmp_path)
    assert list(list_tree(tmp_path, ["a.png"])) == ["a.png"]


def test_pattern_reads_file_names(tmp_path):
    files = {"wet-007-left-b2.png": ("wet", "007", "OS", 2), "dry-008-R-b10.png": ("dry", "008", "OD", 10)}
    assert list_tree(tmp_path, files, "label patient eye slice", pattern="{label}-{patient}-{eye}-b{slice}") == files
    with pytest.raises(OctlearnError, match="matches no scan"):
        load_scans(tmp_path, "{patient}_x")


def test_patient_pattern_infers_no_class(tmp_path):
    expected = {"Garcia/a.png": ("", "Garcia"), "Jones/a.png": ("", "Jones")}
    assert list_tree(tmp_path, expected, pattern="{patient}/*") == expected


def test_label_pattern_infers_no_patient_or_volume(tmp_path):
    rows = list_tree(tmp_path, [f"0_normal/{n}.jpg" for n in range(1, 31)], "label patient volume", pattern="{label}/*")
    assert set(rows.values()) == {("0_normal", "", "")}


CLASS_NAMES = [["DME", "NORMAL"], ["0_normal", "1_cnv"], ["DR0", "DR1", "DR2"], ["sick", "well"], ["Type 1 MNV", "NO"]]
PATIENT_NAMES = [
    ["p01", "p02", "p03", "p04"],
    ["10231", "10877", "20455", "31002"],
    ["Smith", "Rao", "Le", "Garcia"],
    ["AB", "DR", "JS", "MH"],
    ["HX-104", "HX-233", "KT-104", "KT-871"],
]
EXTRA_LEVELS = {
    "eye": ["OD", "OS"],
    "visit": ["2020-01-02", "2021-03-04"],
    "year": ["2019", "2020"],
    "site": ["clinic1", "clinic2"],
    "wrapper": ["images", "images"],
}


@settings(max_examples=150)
@given(
    classes=st.sampled_from(CLASS_NAMES),
    patients=st.sampled_from(PATIENT_NAMES),
    levels=st.sets(st.sampled_from(sorted(EXTRA_LEVELS)), max_size=2).flatmap(
        lambda extra: st.permutations(["label", "patient", *sorted(extra)])
    ),
    file_count=st.sampled_from([1, 6]),
)
def test_generated_tree_gives_its_truth_or_an_error(tmp_path_factory, classes, patients, levels, file_count):
    root, expected = tmp_path_factory.mktemp("tree"), {}
    for index, patient in enumerate(patients):
        for variant in (0, 1):
            names = {level: values[variant] for level, values in EXTRA_LEVELS.items()}
            names |= {"label": classes[index % len(classes)], "patient": patient}
            for number in range(file_count):
                path = "/".join(names[level] for level in levels) + f"/b{number + 1}.png"
                expected[path] = (names["label"], patient, names["eye"] if "eye" in levels else "")
    try:
        assert list_tree(root, expected, "label patient eye") == expected
    except OctlearnError as error:
        assert len(get_printed_patterns(str(error))) == 2
        return
    inferred = load_scans(root)
    (pattern,) = get_printed_patterns(inferred.format_summary())
    columns = ["label", "patient", "eye", "visit", "split", "slice", "label_of"]
    assert load_scans(root, pattern).table[columns].equals(inferred.table[columns])


@given(st.lists(st.sampled_from(["{label}", "{patient}", "{oops}", "{", "*", "(", "[", "\\", "_", "|"])).map("".join))
def test_any_pattern_compiles_or_is_explained(pattern):
    try:
        assert len(compile_pattern(pattern)) == pattern.count("|") + 1
    except OctlearnError as error:
        assert "{patient}" in str(error)


@given(st.lists(st.integers(0, 10**6), unique=True), st.text("aB_ ", max_size=3))
def test_natural_sort_order(numbers, prefix):
    names = (f"{prefix}{index}.tif" for index in numbers)
    assert sorted(names, key=get_natural_sort_key) == [f"{prefix}{index}.tif" for index in sorted(numbers)]
