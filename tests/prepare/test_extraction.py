"""Exports of synthetic scans, composed by the benchmark's code, which the locator was not trained on."""

import base64
import html
import io
import re

import cv2
import exports
import numpy as np
import pytest
from PIL import Image
from samples import make_scan, save_image

import octlearn
from octlearn.errors import OctlearnError
from octlearn.prepare.extraction import extract_bscan
from octlearn.prepare.preprocessing import PreprocessingConfig, preprocess_scan
from octlearn.scans.formats.grayscale import validate_pixels
from octlearn.scans.synthetic import SCANNER_A

SCAN = cv2.resize(make_scan("DME", 1, SCANNER_A), (512, 496))
CONFIG = PreprocessingConfig()


def draw_fundus(size=496):
    rng, (y, x) = np.random.default_rng(0), np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    photo = (150 - 60 * (x * x + y * y) - 50 * np.exp(-30 * (x * x + y * y))).astype(np.uint8)
    for _ in range(9):
        points = np.cumsum(rng.normal(rng.normal(0, 20, 2), 9, (14, 2)), axis=0) + (0.8 * size, size / 2)
        cv2.polylines(photo, [points.astype(np.int32)], False, 55, 3, cv2.LINE_AA)
    return cv2.add(photo, rng.integers(0, 14, photo.shape, np.uint8))


def compose_export(name):
    return np.asarray(exports.EXPORTS[name](SCAN, np.random.default_rng(1), Image.fromarray(draw_fundus())))


@pytest.mark.parametrize("name", exports.EXPORTS)
def test_export_is_preprocessed_like_the_bare_scan(name):
    images = [preprocess_scan(pixels, CONFIG).image for pixels in (SCAN, validate_pixels(compose_export(name)))]
    assert np.corrcoef([cv2.blur(image, (5, 5)).ravel() for image in images])[0, 1] > 0.85


def test_bare_scan_is_left_as_it_is():
    located, assumed = (preprocess_scan(SCAN, PreprocessingConfig(locate=locate)) for locate in (True, False))
    np.testing.assert_equal(vars(located), vars(assumed))


def test_heatmap_lands_on_the_original():
    export = np.pad(255 - SCAN[::-1], ((40, 90), (130, 25)), constant_values=120)
    scan = preprocess_scan(export, CONFIG)
    np.testing.assert_allclose(scan.panel.box, (130, 40, 130 + 512, 40 + 496), atol=1)
    heatmap = scan.map_to_original(scan.image, CONFIG)
    assert heatmap.shape == export.shape
    assert np.corrcoef(heatmap[heatmap > 0], export[heatmap > 0])[0, 1] < -0.8


def test_two_bscans_go_to_review():
    export = np.hstack([SCAN, np.full((496, 12), 200, np.uint8), SCAN[:, ::-1]])
    assert extract_bscan(export).panel.count == 2
    assert octlearn.predict("starter", export).review[0].startswith("several B-scans")


def test_other_images_are_set_aside(tmp_path):
    save_image(tmp_path / "a.png", SCAN)
    save_image(tmp_path / "infrared.png", draw_fundus())
    save_image(tmp_path / "dark.png", (draw_fundus()[..., None] * (0.3, 0.2, 0.15)).astype(np.uint8))
    assert list(octlearn.predict("starter", tmp_path).path) == [str(tmp_path / "a.png")]
    assert octlearn.predict("starter", draw_fundus()).review[0] == "no retina found"


def test_audit_counts_corrections(tmp_path):
    for name in ("margins", "black on white", "upside down"):
        save_image(tmp_path / "scans" / f"{name}.png", compose_export(name))
    audit = octlearn.audit(tmp_path / "scans", contact_sheet=tmp_path / "sheet.png")
    items = {finding.kind: str(finding.items) for finding in audit.findings if finding.count == 1}
    assert "margins" in items["cropped"] and "black on" in items["inverted"] and "upside" in items["flipped"]
    assert np.asarray(Image.open(tmp_path / "sheet.png")).std() > 20
    with pytest.raises(OctlearnError, match="new file"):
        octlearn.audit(tmp_path / "scans", contact_sheet=tmp_path / "scans" / "margins.png")


def test_report_shows_only_the_panel(tmp_path):
    save_image(tmp_path / "DME" / "a.png", np.pad(make_scan("NORMAL", 5, SCANNER_A), 100, constant_values=170))
    octlearn.evaluate("starter", tmp_path, report=tmp_path / "r.html", map={"DME": "CNV"})
    (content,) = re.findall(r"data:image/jpeg;base64,([^\"]+)", html.unescape((tmp_path / "r.html").read_text()))
    size = Image.open(io.BytesIO(base64.b64decode(content))).size
    np.testing.assert_allclose(size, (SCANNER_A.width, SCANNER_A.height), atol=2)
