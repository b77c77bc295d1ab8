import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import settings
from samples import FAST_TRAIN_OPTIONS, write_dataset

import octlearn

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OCTLEARN_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def target_sheet(tmp_path_factory):
    """A sheet of 60 synthetic scans, the first 30 of them labeled."""
    return write_dataset(tmp_path_factory.mktemp("clinic"), "own", 60, labeled=30)


@pytest.fixture(scope="session")
def holdout_sheet(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("new"), "new", 30)


@pytest.fixture(scope="session")
def source_sheet(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("public"), "pub", 30, other_scanner=True)


@pytest.fixture(scope="session")
def model(target_sheet, tmp_path_factory):
    return octlearn.train(
        target_sheet, tmp_path_factory.mktemp("models") / "model", **FAST_TRAIN_OPTIONS | {"steps": 250}
    )


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])
        page = browser.new_page(viewport={"width": 1280, "height": 760})
        page_errors = []
        page.on("pageerror", lambda error: page_errors.append(error))
        page.on("dialog", lambda dialog: (page_errors.append(dialog.message), dialog.dismiss()))
        yield page
        browser.close()
    assert not page_errors


@pytest.fixture
def start_command():
    """Start a command that serves a page, and return its process and address."""
    servers, executor = [], ThreadPoolExecutor()

    def start(*arguments):
        command = [sys.executable, "-m", "octlearn", *arguments, "--no-browser"]
        servers.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        return servers[-1], executor.submit(servers[-1].stdout.readline).result(timeout=60).strip()

    yield start
    for server in servers:
        server.kill()
        server.wait()
        server.stdout.close()
