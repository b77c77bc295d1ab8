"""No label is lost, and nobody else gets in: through the server's routes, with no browser."""

import errno
import json
import os
import shutil
import time
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st
from samples import FAST_TRAIN_OPTIONS, make_scan, save_image

from octlearn import OctlearnError
from octlearn.labeling.sampling.queue import SampleQueue
from octlearn.labeling.server.auth import TokenAuthenticator
from octlearn.labeling.server.routes import build_app
from octlearn.labeling.server.session import Session
from octlearn.labeling.server.training_job import TrainingJob
from octlearn.labeling.storage.label_index import LabelIndex
from octlearn.labeling.storage.sheet_store import SheetStore
from octlearn.scans.loading import load_scans


@pytest.fixture
def sheet(tmp_path):
    for index in range(5):
        save_image(tmp_path / "scans" / f"={index}.png", make_scan(key=index))
    np.save(tmp_path / "scans" / "cube.npy", np.stack([make_scan(key=key) for key in range(10, 16)]))
    return tmp_path / "labels.csv"


@contextmanager
def serve_sheet(sheet, directory_name="scans"):
    scans, authenticator = load_scans(sheet.parent / directory_name, labels=False), TokenAuthenticator()
    with closing(SheetStore(sheet)) as store:
        labels = LabelIndex(scans, store)
        labels.add_classes(["DME", "=Ödem, 1"])
        session = Session(scans, labels, SampleQueue(scans, True, None, 0), TrainingJob(sheet, {}), None)
        with TestClient(build_app(session, authenticator), "http://127.0.0.1:9") as client:
            client.params, client.authenticator = {"token": authenticator.token}, authenticator
            client.get("/state")
            yield client


def post_label(client, row, label="DME", **more):
    return client.post(f"/scans/{row}", json={"label": label, **more})


def read_labels(sheet):
    table = load_scans(sheet).table
    return {f"{Path(row.path).stem}:{row.slice}": row.label or row.status for row in table.itertuples()}


def test_session_resumes_after_restart(sheet):
    with serve_sheet(sheet) as client:
        first = client.get("/next").json()["scan"]["id"]
        assert client.get("/next").json()["scan"]["id"] == first
        post_label(client, 0, "=Ödem, 1")
        post_label(client, 1, "", status="ungradable")
        post_label(client, 2)
    with serve_sheet(sheet) as client:
        assert client.post("/undo").json()["scan"]["id"] == 2
        assert [card["id"] for card in client.get("/gallery").json()] == [1, 0]
    assert read_labels(sheet) == {"=0:0": "=Ödem, 1", "=1:0": "ungradable"}
    assert "'=Ödem" in sheet.read_text(encoding="utf-8-sig")


def test_volume_label_keeps_slice_labels(sheet):
    with serve_sheet(sheet) as client:
        post_label(client, 5, "=Ödem, 1")
        post_label(client, 6, "=Ödem, 1")
        assert set(load_scans(sheet).table.label_of) == {"slice"}
        post_label(client, 8, whole_volume=True)
        assert list(load_scans(sheet).table.label_of) == ["slice"] * 2 + ["volume"] * 4
        assert len(client.get("/gallery").json()) == 3
        client.post("/undo")
    assert list(read_labels(sheet)) == ["cube:1", "cube:2"]


def test_concurrent_writers_are_refused(sheet):
    with serve_sheet(sheet) as client:
        post_label(client, 0)
        assert post_label(client, 0, "=Ödem, 1").status_code == 409
        with pytest.raises(OctlearnError, match="another `octlearn label`"):
            SheetStore(sheet)
        assert read_labels(sheet) == {"=0:0": "DME"}
        assert post_label(client, 0, "=Ödem, 1", was=["DME", ""]).status_code == 200


@pytest.mark.parametrize("while_running", [True, False])
def test_stale_copy_is_merged(sheet, while_running):
    with serve_sheet(sheet) as client:
        for row in range(3):
            post_label(client, row)
        opened = pd.read_csv(sheet).assign(label=["DME", "AMD", "DME"], Notes=["a", "", "c"])
        post_label(client, 2, "=Ödem, 1", was=["DME", ""])
        post_label(client, 3)
        opened.to_csv(sheet, sep=";", index=False, encoding="utf-8-sig")
        if while_running:
            post_label(client, 4)
    with serve_sheet(sheet) as client:
        post_label(client, 4)
        assert "AMD" in [each["name"] for each in client.get("/state").json()["classes"]]
    assert list(read_labels(sheet).values()) == ["DME", "AMD", "=Ödem, 1", "DME", "DME"]
    assert list(pd.read_csv(sheet).Notes.fillna("")) == ["a", "", "c", "", ""]


def test_write_failures_are_reported(sheet, monkeypatch):
    def raise_permission_error(*_):
        raise PermissionError(errno.EACCES, "Permission denied")

    with serve_sheet(sheet) as client:
        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", raise_permission_error)
            assert "Your labels are safe" in post_label(client, 0).json()["problems"][0]
            assert client.post("/train").status_code == 400
        assert client.get("/state").json()["problems"] == []
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", raise_permission_error)
            assert post_label(client, 1).status_code == 400
        assert client.get("/scans/1").json()["label"] == ""
    assert read_labels(sheet) == {"=0:0": "DME"}


@given(st.integers(1, 150))
def test_truncated_journal_loses_only_the_last_event(tmp_path_factory, cut):
    sheet = tmp_path_factory.mktemp("kill") / "labels.csv"
    journal = sheet.with_name("labels.csv.journal")
    with closing(SheetStore(sheet)) as store:
        store.record_annotations([{"path": "a.png", "label": "A"}])
        store.record_annotations([{"path": "b" * 150, "label": "B"}])
    journal.write_bytes(journal.read_bytes()[:-cut])
    with closing(SheetStore(sheet)) as store:
        store.record_annotations([{"path": "c.png", "label": "C"}])
    with closing(SheetStore(sheet)) as store:
        assert [row["label"] for row in store.rows.values()] == ["A", "C"]


def test_user_sheet_is_continued(sheet):
    sheet.write_text("Path,Label,grader\nscans/=0.png,dme,kim\nscans/cube.npy,AMD,kim\nelsewhere.png,AMD,lee\n")
    with serve_sheet(sheet) as client:
        assert [client.get(f"/scans/{row}").json()["label"] for row in (0, 1, 7)] == ["dme", "", "AMD"]
        post_label(client, 7, "dme", was=["AMD", ""])
    table = pd.read_csv(sheet, keep_default_na=False)
    assert (list(table.label), list(table.grader)) == (["dme", "AMD", "AMD", "dme"], ["kim", "kim", "lee", ""])


def test_undo_restores_a_user_row(sheet):
    sheet.write_text("path,label,patient\nscans/=0.png,,kim\n")
    with serve_sheet(sheet) as client:
        post_label(client, 0)
        client.post("/undo")
        assert pd.read_csv(sheet, keep_default_na=False)[["label", "patient", "drawn"]].values.tolist() == [
            ["", "kim", ""]
        ]


def test_sheet_behind_a_symlink(sheet, tmp_path_factory):
    (link := tmp_path_factory.mktemp("links") / "link").symlink_to(sheet.parent)
    with serve_sheet(link / sheet.name) as client:
        post_label(client, 0)
    with serve_sheet(sheet) as client:
        assert client.get("/scans/0").json()["label"] == "DME"


@pytest.mark.parametrize(
    "content", [b"name,phone\nkim,1\n", b"path,label\n\xe9.png,A\n", b"path,label\na.png,A\na.png,B\n"]
)
def test_invalid_sheet_is_left_unchanged(sheet, content):
    sheet.write_bytes(content)
    with pytest.raises(OctlearnError, match="labels.csv"):
        SheetStore(sheet)
    assert sheet.read_bytes() == content


def test_stored_journal_format_1(tmp_path):
    directory = shutil.copytree(Path(__file__).parents[2] / "stored" / "journal-1", tmp_path / "stored")
    with closing(SheetStore(directory / "labels.csv")) as store:
        store.sync()
    assert (directory / "labels.csv").read_bytes() == (directory / "expected.csv").read_bytes()


def test_authentication(sheet):
    with serve_sheet(sheet) as client:
        for path in ("/", "/page.js", "/state", "/scans/0/picture", "/report"):
            assert client.get(path, params={"token": "wrong é"}).status_code == 403
        for headers in ({"host": "example.org"}, {"origin": "http://127.0.0.1:8"}, {"origin": "null"}):
            assert client.post("/scans/0", json={"label": "DME"}, headers=headers).status_code == 403
        assert client.get("/", headers={"host": "localhost:2222"}).status_code == 200
        ticket = {"token": "", "ticket": client.authenticator.one_time_token}
        assert [client.get("/", params=ticket, follow_redirects=False).status_code for _ in range(2)] == [307, 403]
        assert [client.get(f"/scans/{name}/picture").status_code for name in (-1, 99, "cube.npy")] == [404, 404, 422]
        assert ".png" not in json.dumps(client.get("/next").json())
    assert not sheet.exists()


def test_edit_that_is_changed_back(sheet):
    with serve_sheet(sheet) as client:
        post_label(client, 0)
        open_copy = pd.read_csv(sheet)
        for label in ("AMD", "DME"):
            open_copy.assign(label=label).to_csv(sheet, index=False)
            client.get("/state")
            assert read_labels(sheet) == {"=0:0": label}


@pytest.mark.parametrize("corrects_paths", [False, True])
def test_labels_follow_a_renamed_directory(sheet, corrects_paths):
    with serve_sheet(sheet) as client:
        post_label(client, 0)
        post_label(client, 5, whole_volume=True)
    (sheet.parent / "scans").rename(sheet.parent / "renamed")
    if corrects_paths:
        sheet.write_text(sheet.read_text().replace("scans/", "renamed/"))
    for _ in range(2):
        with serve_sheet(sheet, "renamed") as client:
            assert client.get("/state").json()["classes"][0]["count"] == 7
        assert "scans/" not in sheet.read_text()
        assert len(read_labels(sheet)) == 7


def test_labels_do_not_follow_another_file_of_the_same_name(sheet):
    with serve_sheet(sheet) as client:
        post_label(client, 0)
    shutil.rmtree(sheet.parent / "scans")
    save_image(sheet.parent / "other" / "=0.png", make_scan(key=99))
    with serve_sheet(sheet, "other") as client:
        assert client.get("/scans/0").json()["label"] == ""


def test_training_job_reports_progress_and_warnings(target_sheet, tmp_path):
    shutil.copytree(target_sheet.parent, tmp_path, dirs_exist_ok=True)
    (tmp_path / "own059.png").write_bytes(b"truncated")
    job, fractions = TrainingJob(tmp_path / "labels.csv", FAST_TRAIN_OPTIONS | {"steps": 60}), set()
    job.start()
    deadline = time.monotonic() + 120
    while (status := job.status)["state"] == "running" and time.monotonic() < deadline:
        if status["text"] == "Training":
            fractions.add(status["fraction"])
        time.sleep(0.005)
    assert job.status["state"] == "done"
    assert "own059.png" in job.status["warnings"][0]
    assert any(0 < fraction < 1 for fraction in fractions)
