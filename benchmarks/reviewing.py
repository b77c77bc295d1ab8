"""How soon the review page shows its first result, and each next view, in Chromium, with a cold cache.

    PYTHONPATH=tests python benchmarks/reviewing.py DATA [SCREENSHOT.png]

It writes 200 DICOM volumes of 49 Kermany scans, two visits of each eye. They serve for timing only.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from measure import KEY_TIMER, OCTLEARN, record_result
from playwright.sync_api import sync_playwright
from vendor_files import write_dicom


def write_volumes(data: Path, directory: Path) -> None:
    rng, scans = np.random.default_rng(0), {}
    for name in ("NORMAL", "DME", "CNV"):
        paths = sorted((data / "kermany" / "test" / name).iterdir())
        scans[name] = np.stack([cv2.resize(cv2.imread(str(path), 0), (512, 496)) for path in paths])
    for index in range(200):
        volume = rng.choice(scans["NORMAL"], 49)
        volume[23:26] = rng.choice(scans[list(scans)[index % 3]], 3)
        tags = {"PatientID": f"P{index // 2:03}", "StudyDate": f"202{index % 2}0102"}
        write_dicom(directory / f"{index}.dcm", volume, **tags)


def main(data: Path, scratch: Path) -> None:
    write_volumes(data, scratch / "scans")
    command = [*OCTLEARN, "review", "starter", scratch / "scans", "--out", scratch / "reviewed.csv", "--no-browser"]
    environment = os.environ | {"OCTLEARN_CACHE": str(scratch / "cache")}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, started = browser.new_page(viewport={"width": 1366, "height": 768}), time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
            try:
                page.goto(server.stdout.readline().strip())
                page.wait_for_selector("#scan[data-id]")
                record_result("reviewing", step="first result", seconds=round(time.perf_counter() - started, 1))
                page.locator("#units button").nth(24).wait_for(state="attached", timeout=120_000)
                page.click("#units button")
                page.wait_for_timeout(500)
                page.evaluate(KEY_TIMER)
                for key in ("ArrowRight", "ArrowDown", "Enter", "h"):
                    for _ in range(15):
                        page.keyboard.press(key)
                        page.wait_for_timeout(400)
                    durations = page.evaluate("durations.splice(0)")
                    record_result(
                        "reviewing", key=key, median_ms=round(np.median(durations)), worst_ms=round(max(durations))
                    )
                for path in sys.argv[2:]:
                    page.screenshot(path=path)
            finally:
                server.kill()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch_directory:
        main(Path(sys.argv[1]), Path(scratch_directory))
