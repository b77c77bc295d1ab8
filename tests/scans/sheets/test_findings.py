import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import save_image

from octlearn.errors import OctlearnError
from octlearn.scans.findings import canonicalize_findings
from octlearn.scans.loading import load_scans

EXPECTED = ["CNV; ERM", "CNV", "ERM", "NORMAL"]


@pytest.fixture
def read_labels(tmp_path):
    for name in "abcd":
        save_image(tmp_path / f"{name}.png")

    def read(text, **columns):
        (tmp_path / "labels.csv").write_text(text, "utf-8")
        return list(load_scans(tmp_path / "labels.csv", columns=columns).table.label)

    return read


@pytest.mark.parametrize("cell", ["CNV; ERM", "erm;CNV;", '"ERM, CNV"', "CNV+ERM", "CNV / ERM", "ERM and CNV"])
def test_list_in_a_cell(read_labels, cell):
    assert read_labels(f"path,label\na.png,{cell}\nb.png,CNV\nc.png,ERM\nd.png,NORMAL\n") == EXPECTED


@pytest.mark.parametrize("labels", [["AMD, dry", "AMD, wet", "AMD"], ["1", "2", "1/2"], ["R&D", "DME"]])
def test_name_of_one_class_is_not_split(labels):
    assert canonicalize_findings(labels) == {label: label for label in labels}


@given(st.lists(st.lists(st.sampled_from(["CNV", "ERM", "macular hole"]), min_size=1), min_size=1))
def test_order_and_repeats_do_not_matter(lists):
    labels = canonicalize_findings([";".join(names) for names in lists])
    assert [labels[";".join(names)] for names in lists] == ["; ".join(sorted(set(names))) for names in lists]


def test_row_per_finding_must_be_stated(read_labels):
    sheet = "path,Dx\na.png,ERM\nb.png,CNV\na.png,CNV\nc.png,ERM\nd.png,NORMAL\n"
    with pytest.raises(OctlearnError, match="--column 'findings=Dx'"):
        read_labels(sheet)
    assert read_labels(sheet, findings="Dx") == EXPECTED
    with pytest.raises(OctlearnError, match="both healthy and diseased"):
        read_labels(sheet + "d.png,CNV\n", findings="Dx")


@pytest.mark.parametrize(("present", "absent"), [("1", "0"), ("Yes", "no"), ("TRUE", "FALSE"), ("1.0", "0.0")])
def test_indicator_columns(read_labels, present, absent):
    rows = "a.png,P,P,71\nb.png,P,A,64\nc.png,A,P,58\nd.png,A,A,80\n".translate({ord("P"): present, ord("A"): absent})
    assert read_labels(f"path,CNV,ERM,Age\n{rows}") == EXPECTED


def test_marks_leave_an_empty_row_unlabeled(read_labels):
    assert read_labels("path,CNV,ERM\na.png,x,x\nb.png,x,\nc.png,,x\nd.png,,\n") == [*EXPECTED[:3], ""]


def test_other_indicator_column_is_ambiguous(read_labels):
    sheet = "path,CNV,ERM,smoker\na.png,1,1,0\nb.png,1,0,1\nc.png,0,1,1\nd.png,0,0,1\n"
    with pytest.raises(OctlearnError, match="findings=CNV,ERM,smoker"):
        read_labels(sheet)
    assert read_labels(sheet, findings="CNV,ERM") == EXPECTED
    assert read_labels(sheet, findings="") == [""] * 4


@pytest.mark.parametrize("cell", ["", "maybe"])
def test_incomplete_row_is_an_error(read_labels, cell):
    with pytest.raises(OctlearnError, match="row 3: ERM"):
        read_labels(f"path,CNV,ERM\na.png,1,0\nb.png,1,{cell}\n")
