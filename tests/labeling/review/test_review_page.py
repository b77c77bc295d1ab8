import numpy as np
import pandas as pd
import pytest
from pages import click_element, open_page, press_keys
from playwright.sync_api import expect
from samples import make_scan
from vendor_files import write_dicom

import octlearn
from octlearn.errors import OctlearnError

# By patient, eye and date.
EYES = {
    ("A1", "R", "20200102"): "NORMAL",
    ("A1", "R", "20210304"): "DME",
    ("B2", "L", "20200102"): "DRUSEN",
    ("C3", "L", "20200102"): "blank",
}


@pytest.fixture
def arguments(target_sheet, tmp_path):
    for (patient, eye, day), label in EYES.items():
        volume = np.stack(
            [
                make_scan(label if 1 < index < 5 and label != "blank" else "NORMAL", f"{patient}{day}{index}")
                for index in range(6)
            ]
        )
        volume[0] *= label != "blank"
        write_dicom(
            tmp_path / "scans" / f"{patient}-{day}.dcm", volume, PatientID=patient, ImageLaterality=eye, StudyDate=day
        )
    octlearn.train(target_sheet).save(tmp_path / "model")
    return "review", tmp_path / "model", tmp_path / "scans", "--out", tmp_path / "reviewed.csv"


def read_decisions(tmp_path):
    sheet = pd.read_csv(tmp_path / "reviewed.csv", keep_default_na=False)
    assert set(sheet.drawn) == {"prediction shown"}
    return sheet.groupby(["patient", "visit"]).label.agg(set).to_dict()


def search_list(page, text):
    page.click("#search", click_count=3)
    page.keyboard.type(text)
    press_keys(page, "Enter")


def test_review_survives_a_kill_and_retrains(page, start_command, arguments, tmp_path):
    server, address = start_command(*arguments)
    open_page(page, address)
    expect(page.locator("#units button")).to_have_count(4, timeout=30_000)
    click_element(page, "#units button:first-child")
    expect(page.locator("#units button").first).to_contain_text("review")

    search_list(page, "c3")
    expect(page.locator("#reason")).to_contain_text("1 of 6 slices: blank scan")
    press_keys(page, "Enter")
    assert read_decisions(tmp_path) == {("C3", "2020-01-02"): {"NORMAL"}}

    search_list(page, "2021")
    expect(page.locator("#result")).to_contain_text("Seen: DME (3 slices")
    expect(page.locator("#visits figcaption")).to_have_text(["2020-01-02: NORMAL"])
    expect(page.locator("#probabilities .present")).to_have_count(3)
    plain, first_id = page.locator("#scan").screenshot(), int(page.get_attribute("#scan", "data-id"))
    press_keys(page, "h")
    assert page.locator("#scan").screenshot() != plain
    press_keys(page, "ArrowRight")
    expect(page.locator("#scan")).to_have_attribute("data-id", str(first_id + 1))
    press_keys(page, "3", "u", "2")
    assert read_decisions(tmp_path)["A1", "2021-03-04"] == {"DRUSEN"}

    server.kill()
    server.wait()
    press_keys(page, "1")
    expect(page.locator("#saved")).to_contain_text("Not saved")
    open_page(page, start_command(*arguments)[1])
    expect(page.locator("#counts")).to_have_text("2 of 4 checked.", timeout=30_000)
    page.select_option("#filter", "corrected")
    expect(page.locator("#units button")).to_have_count(1)
    click_element(page, "#units button")
    expect(page.locator("#result")).to_contain_text("DRUSEN (was DME)")
    press_keys(page, "m", "1", "2", "Enter")
    assert read_decisions(tmp_path)["A1", "2021-03-04"] == {"DME; DRUSEN"}

    page.click("#train")
    expect(page.locator("h1")).to_have_text("Training of reviewed-model", timeout=120_000)
    retrained = octlearn.load(tmp_path / "reviewed-model")
    assert retrained.card.multilabel and retrained.card.recipe["scans"] == {"labeled": 30 + 12, "unlabeled": 12}
    with pytest.raises(OctlearnError, match="with a prediction in view"):
        octlearn.evaluate(tmp_path / "model", tmp_path / "reviewed.csv", map={"DRUSEN": "DME"})


def test_starter_is_retrained_with_all_its_classes(page, start_command, arguments, tmp_path):
    open_page(page, start_command("review", "starter", *arguments[2:])[1])
    press_keys(page, "Enter")
    page.click("#train")
    expect(page.locator("h1")).to_have_text("Training of reviewed-model", timeout=120_000)
    assert octlearn.load(tmp_path / "reviewed-model").classes == octlearn.load("starter").classes
