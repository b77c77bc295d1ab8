import pytest
from samples import FAST_TRAIN_OPTIONS, make_scan, save_image

import octlearn
from octlearn import OctlearnError

MARKUP = "<img src=x onerror=alert(1)>$\\x$"


def test_reports_are_escaped_and_self_contained(page, tmp_path):
    for name, labels in (("train", [MARKUP, "NORMAL"]), ("test", ["NORMAL", MARKUP])):
        rows = ["path,label,patient,site"]
        for index in range(12):
            path = save_image(
                tmp_path / f"{name}{index}&amp;.png", make_scan(("DME", "NORMAL")[index % 2], f"{name}{index}")
            )
            rows.append(f"{path.name},{labels[index % 2]},{name}{index},<b>{index // 6}")
        (tmp_path / f"{name}.csv").write_text("\n".join(rows))
    model = octlearn.train(tmp_path / "train.csv", tmp_path / "m", **FAST_TRAIN_OPTIONS | {"steps": 60})
    model.evaluate(tmp_path / "test.csv", by="site", sensitivity=0.9, report=tmp_path / "r.html")

    requested = []
    page.on("request", lambda request: requested.append(request.url))
    for report, title in (("m.report.html", "How far to trust it"), ("r.html", "The worst errors")):
        page.goto((tmp_path / report).as_uri())
        assert all(text in page.inner_text("body") for text in (MARKUP, title, "Reliability", "Limits"))
        assert page.evaluate("document.images.length > 3 && [...document.images].every(image => image.naturalWidth)")
    assert page.locator(".scans img").count() == 9 and "&amp;.png" in page.inner_text("body")
    assert not page.locator("b").count()
    assert [url.rpartition("/")[2] for url in requested if not url.startswith("data:")] == ["m.report.html", "r.html"]


def test_report_replaces_only_a_report(model, holdout_sheet, tmp_path):
    (tmp_path / "mine.html").write_text("<p>mine")
    with pytest.raises(OctlearnError, match="would be lost"):
        model.evaluate(holdout_sheet, report=tmp_path / "mine.html")
    for _ in range(2):
        model.evaluate(holdout_sheet, per="eye", report=tmp_path / "r.html")
    assert (tmp_path / "mine.html").read_text() == "<p>mine" and "Results" in (tmp_path / "r.html").read_text()
