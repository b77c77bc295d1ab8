"""The speed of listing, of reading and preparing, and of `audit`, with a cold cache.

    python benchmarks/reading.py DATA

The large sets are warped copies of the JPEGs under DATA, each with noise of its own. They serve for timing only.
"""

import json
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from measure import OCTLEARN, measure_command, record_result

from octlearn.prepare.preprocessing import PreprocessingConfig
from octlearn.prepare.stream import iter_preprocessed_scans
from octlearn.scans.loading import load_scans

CLASSES = ("CNV", "DME", "DRUSEN", "NORMAL")


def create_scan_path(root: Path, index: int) -> Path:
    label = CLASSES[index % 4]
    (root / label).mkdir(parents=True, exist_ok=True)
    return root / label / f"{label}-{100_000 + index // 20}-{index}.jpeg"


def time_listing(scratch: Path) -> None:
    for index in range(100_000):
        create_scan_path(scratch, index).touch()
    started = time.perf_counter()
    count = len(load_scans(scratch))
    record_result("reading", step="listing", files=count, per_second=round(count / (time.perf_counter() - started)))


def time_preprocessing(data: Path, scratch: Path) -> None:
    os.environ["OCTLEARN_CACHE"] = str(scratch / "cache")
    for name in ("kermany", "octdl"):
        scans = load_scans(data / name)
        for cache in ("cold", "warm"):
            started = time.perf_counter()
            count = sum(1 for _ in iter_preprocessed_scans(scans, PreprocessingConfig()))
            record_result(
                "reading",
                step="preparing",
                data=name,
                cache=cache,
                per_second=round(count / (time.perf_counter() - started)),
            )


def write_altered_copies(data: Path, directory: Path, count: int) -> None:
    originals = [cv2.resize(cv2.imread(str(path), 0), (512, 496)) for path in sorted(data.glob("kermany/*/*/*.jpeg"))]
    noise = np.random.default_rng(0).integers(0, 30, (4096, 4096), np.uint8)
    across, down = np.meshgrid(np.arange(512, dtype=np.float32), np.arange(496, dtype=np.float32))

    def write(index: int) -> None:
        rng = np.random.default_rng(index)
        warp = cv2.resize(rng.normal(0, 6, (24, 24)).astype(np.float32), (512, 496), interpolation=cv2.INTER_CUBIC)
        scan = cv2.remap(cv2.blur(originals[index % len(originals)], (5, 3)), across + warp, down, cv2.INTER_LINEAR)
        top, left = rng.integers(0, 3500, 2)
        cv2.imwrite(str(create_scan_path(directory, index)), cv2.add(scan, noise[top : top + 496, left : left + 512]))

    with ThreadPoolExecutor() as executor:
        list(executor.map(write, range(count)))


def time_audit(data: Path, scratch: Path, count: int) -> None:
    write_altered_copies(data, scratch / "scans", count)
    run = measure_command(*OCTLEARN, "audit", scratch / "scans", "--json", cache=scratch / "cache")
    found = {finding["kind"]: finding["count"] for finding in json.loads(run.output)["findings"]}
    record_result("reading", step="audit", scans=count, seconds=run.seconds, gigabytes=run.gigabytes, findings=found)


if __name__ == "__main__":
    data = Path(sys.argv[1])
    steps = [partial(time_preprocessing, data), time_listing]
    for step in steps + [partial(time_audit, data, count=count) for count in (2_000, 20_000)]:
        with tempfile.TemporaryDirectory() as folder:
            step(Path(folder))
