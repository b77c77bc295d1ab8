"""The page in Chromium, driven only by real keys and clicks."""

import numpy as np
import pandas as pd
import pytest
from pages import click_element, open_page, press_keys, wait_until_idle
from playwright.sync_api import expect
from samples import make_scan, save_image

from octlearn.scans.synthetic import CLASSES

MARKUP = "<img src=x onerror=alert(1)>"
CLASS_OPTION = ("--classes", ",".join(CLASSES))


@pytest.fixture
def start_server(start_command, tmp_path):
    def start(*options, sheet="labels.csv"):
        return start_command("label", tmp_path / "scans", "--out", tmp_path / sheet, *options)

    return start


@pytest.fixture
def scan_files(tmp_path):
    for index in range(18):
        save_image(tmp_path / "scans" / f"scan-{index:02}-x.png", make_scan(CLASSES[index % 3], index))


@pytest.fixture
def volume_page(page, start_server, tmp_path):
    (tmp_path / "scans").mkdir()
    np.save(tmp_path / "scans" / "cube.npy", np.stack([make_scan(key=key) for key in range(9)]))
    open_page(page, start_server("--random", *CLASS_OPTION)[1])
    return page


def get_shown_row(page):
    return int(page.get_attribute("#scan", "data-id"))


def read_labels(directory, name="labels.csv"):
    return list(pd.read_csv(directory / name, keep_default_na=False).label)


def test_readme_path_survives_a_kill(page, start_server, scan_files, tmp_path):
    broken = save_image(tmp_path / "scans" / "truncated.jpg")
    broken.write_bytes(broken.read_bytes()[:2000])
    requested, expected = [], {}
    page.on("request", lambda request: requested.append(request.url))

    def label_scans(count):
        for _ in range(count):
            row = get_shown_row(page)
            # One label is wrong on purpose, for the report to list.
            class_index = 2 if row == 3 else row % 3
            expected[f"scans/scan-{row:02}-x.png"] = CLASSES[class_index]
            press_keys(page, str(class_index + 1))

    server, address = start_server()
    open_page(page, address)
    for name in CLASSES:
        page.keyboard.type(name)
        press_keys(page, "Enter")
    expect(page.locator("#classes .class")).to_have_count(3)
    assert "scan-" not in page.content()
    label_scans(6)
    mistaken = get_shown_row(page)
    press_keys(page, "x", "u")
    page.reload()
    expect(page.locator("#scan")).to_have_attribute("data-id", str(mistaken))
    press_keys(page, "h")
    expect(page.locator("#hints")).to_contain_text(f"scan-{mistaken:02}-x.png")

    server.kill()
    server.wait()
    press_keys(page, "1")
    expect(page.locator("#saved")).to_contain_text("Not saved")
    server, address = start_server()
    open_page(page, address)
    label_scans(12)
    expect(page.locator("#empty")).to_be_visible()
    expect(page.locator("#problems")).to_contain_text("truncated.jpg")
    sheet = pd.read_csv(tmp_path / "labels.csv")
    assert dict(zip(sheet.path, sheet.label, strict=True)) == expected

    page.click("#train")
    expect(page.locator("#progress")).to_be_visible()
    expect(page.locator("h1")).to_have_text("Training of labels-model", timeout=120_000)
    assert "It is biased" in page.inner_text("body")
    assert all(url.startswith(("http://127.0.0.1:", "data:")) for url in requested)

    server.kill()
    server.wait()
    open_page(page, start_server()[1])
    page.click("#report")
    page.locator("figure", has_text="scan-03-x.png").get_by_text("Check this label").click()
    expect(page.locator("#scan")).to_have_attribute("data-id", "3")
    wait_until_idle(page)
    press_keys(page, "1")
    assert pd.read_csv(tmp_path / "labels.csv").set_index("path").label["scans/scan-03-x.png"] == CLASSES[0]


def test_volume_card_changes_the_whole_volume(volume_page, tmp_path):
    press_keys(volume_page, "v", "1", "g")
    expect(volume_page.locator("#cards button")).to_have_text(["DME (whole volume)"])
    click_element(volume_page, "#cards button")
    press_keys(volume_page, "3")
    sheet = pd.read_csv(tmp_path / "labels.csv")
    assert (list(sheet.label), set(sheet.label_of), set(sheet.drawn)) == (["NORMAL"] * 9, {"volume"}, {"random"})


def test_moving_to_a_slice_labels_only_that_slice(volume_page, tmp_path):
    press_keys(volume_page, "v", "1", "g")
    click_element(volume_page, "#cards button")
    press_keys(volume_page, "ArrowRight", "3")
    assert sorted(read_labels(tmp_path)) == ["DME"] * 8 + ["NORMAL"]


def test_volume_label_keeps_the_shown_slices_own(volume_page, tmp_path):
    press_keys(volume_page, "1", "g")
    click_element(volume_page, "#cards button")
    press_keys(volume_page, "v", "3")
    assert read_labels(tmp_path) == ["DME"] + ["NORMAL"] * 8


def test_navigation_changes_no_label(volume_page, tmp_path):
    first = get_shown_row(volume_page)
    press_keys(volume_page, "1")
    offered = get_shown_row(volume_page)
    click_element(volume_page, "#back")
    assert get_shown_row(volume_page) == first
    click_element(volume_page, "#next")
    assert get_shown_row(volume_page) == offered
    press_keys(volume_page, "g")
    click_element(volume_page, "#cards button")
    press_keys(volume_page, "s")
    assert (get_shown_row(volume_page), read_labels(tmp_path)) == (offered, ["DME"])


def test_double_click_labels_one_scan(volume_page, tmp_path):
    box = volume_page.locator("#classes .class").first.bounding_box()
    # The page's timers are stopped, so that exactly 250 ms pass on any machine.
    volume_page.clock.install(time=0)
    volume_page.clock.pause_at(60)
    volume_page.mouse.click(box["x"] + 20, box["y"] + 10)
    expect(volume_page.locator("#saved")).to_contain_text("Saved")
    volume_page.clock.run_for(250)
    volume_page.mouse.click(box["x"] + 20, box["y"] + 10)
    volume_page.clock.resume()
    wait_until_idle(volume_page)
    assert read_labels(tmp_path) == ["DME"]


def test_keys_go_to_the_focused_control(volume_page, tmp_path):
    press_keys(volume_page, "1", "g")
    for selector in ("#filter", "#search"):
        click_element(volume_page, selector)
        press_keys(volume_page, "u", "Escape")
    press_keys(volume_page, "g")
    row = get_shown_row(volume_page)
    click_element(volume_page, "#contrast")
    contrast = float(volume_page.input_value("#contrast"))
    press_keys(volume_page, "ArrowLeft")
    assert get_shown_row(volume_page) == row
    assert float(volume_page.input_value("#contrast")) < contrast
    # Shift+1 on a Swiss keyboard
    plus = {"type": "keyDown", "key": "+", "code": "Digit1", "text": "+", "modifiers": 8}
    volume_page.context.new_cdp_session(volume_page).send("Input.dispatchKeyEvent", plus)
    wait_until_idle(volume_page)
    assert float(volume_page.input_value("#zoom")) > 1
    assert read_labels(tmp_path) == ["DME"]


def test_rename_and_remove_a_class(volume_page, tmp_path):
    press_keys(volume_page, "1")
    volume_page.get_by_label("Edit class 1").click()
    volume_page.keyboard.type(MARKUP)
    press_keys(volume_page, "Enter")
    assert read_labels(tmp_path) == [MARKUP]
    volume_page.get_by_label("Edit class 1").click()
    click_element(volume_page, "#remove-class")
    expect(volume_page.locator("#class-error")).to_contain_text("has labels")
    press_keys(volume_page, "Escape")
    volume_page.get_by_label("Edit class 2").click()
    click_element(volume_page, "#remove-class")
    expect(volume_page.locator("#classes .class")).to_have_text([f"1{MARKUP}1", "2NORMAL0"])


def test_seven_classes_fit_a_small_window(page, start_server, scan_files):
    page.set_viewport_size({"width": 1366, "height": 620})
    open_page(page, start_server("--random", "--classes", "A,B,C,D,E,F,G")[1])
    press_keys(page, "1")
    for locator in (page.locator("#saved"), page.locator("#train"), page.locator("#classes .class").last):
        expect(locator).to_be_in_viewport(ratio=1)


def test_gallery_search(page, start_server, scan_files):
    open_page(page, start_server("--random", *CLASS_OPTION)[1])
    row = get_shown_row(page)
    press_keys(page, "1", "2", "3", "g")
    click_element(page, "#search")
    page.keyboard.type(f"scan-{row:02}-x")
    expect(page.locator("#cards button")).to_have_text(["DME"])


def test_random_test_set_for_a_model(page, start_server, tmp_path, model):
    for index in range(3):
        save_image(tmp_path / "scans" / f"trained-{index}.png", make_scan(CLASSES[index], f"own{index:03}"))
    save_image(tmp_path / "scans" / "unseen.png")
    (tmp_path / "labels.csv.journal").write_text('{"format": 1, "classes": ["NORMAL", "DRUSEN", "DME"]}')
    open_page(page, start_server("--random", "--model", model.path, sheet="test.csv")[1])
    expect(page.locator("#train")).to_be_hidden()
    press_keys(page, "1")
    expect(page.locator("#empty")).to_be_visible()
    assert pd.read_csv(tmp_path / "test.csv")[["path", "label"]].values.tolist() == [["scans/unseen.png", "NORMAL"]]


def test_several_findings_and_the_learning_curve(page, start_server, scan_files, tmp_path):
    open_page(page, start_server(*CLASS_OPTION)[1])
    expected = {}
    for _ in range(15):
        row = get_shown_row(page)
        expected[f"scans/scan-{row:02}-x.png"] = CLASSES[row % 3]
        press_keys(page, str(row % 3 + 1))
    expect(page.locator("#accuracy")).to_contain_text("Cross-validated:", timeout=30_000)
    expect(page.locator("#advice")).to_contain_text("needs more labels")
    expect(page.locator("#curve")).to_be_visible()

    row = get_shown_row(page)
    press_keys(page, "m", "3", "1", "Enter")
    expect(page.locator("#saved")).to_contain_text("can't be both")
    press_keys(page, "3", "2", "Enter")
    expect(page.locator("#several")).to_have_attribute("aria-pressed", "false")
    sheet = pd.read_csv(tmp_path / "labels.csv")
    assert dict(zip(sheet.path, sheet.label, strict=True)) == expected | {f"scans/scan-{row:02}-x.png": "DME; DRUSEN"}
