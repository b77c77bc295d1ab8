"""How soon the labeling page shows its first scan, and each next one, in Chromium.

    python benchmarks/labeling.py DATA [COUNT]

The scans are links to the JPEGs under DATA, many to each, and serve for timing only.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measure import KEY_TIMER, OCTLEARN, record_result
from playwright.sync_api import sync_playwright


def main(data: Path, count: int, scratch: Path) -> None:
    originals = sorted(data.resolve().glob("kermany/*/*/*.jpeg"))
    (scratch / "scans").mkdir()
    for index in range(count):
        (scratch / "scans" / f"CNV-{100_000 + index // 5}-{index}.jpeg").symlink_to(originals[index % len(originals)])
    command = [
        *OCTLEARN,
        "label",
        scratch / "scans",
        "--out",
        scratch / "l.csv",
        "--classes",
        "A,B,C,D",
        "--no-browser",
    ]
    environment = os.environ | {"OCTLEARN_CACHE": str(scratch / "cache")}
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"]).new_page()
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
            try:
                page.goto(server.stdout.readline().strip())
                page.wait_for_selector("body[aria-busy=false] #scan")
                first = time.perf_counter() - started
                page.evaluate(KEY_TIMER)
                for index in range(80):
                    time.sleep(0.6)
                    page.keyboard.press(str(index % 4 + 1))
                waits = page.evaluate("durations")
            finally:
                server.terminate()
    median, high, worst = np.percentile(waits, [50, 95, 100]).round().tolist()
    record_result("labeling", scans=count, first_seconds=round(first, 1), median_ms=median, p95_ms=high, worst_ms=worst)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch_directory:
        main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 20_000, Path(scratch_directory))
