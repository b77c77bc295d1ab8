"""Test and time training on a CUDA device. It needs no data and no download.

    python benchmarks/gpu.py

It trains every network method on synthetic scans, and then times the papers' steps beside a plain PyTorch loop.
"""

import statistics
import tempfile
from pathlib import Path

import numpy as np
import torch
from measure import record_result
from PIL import Image
from steps import time_plain_loop

import octlearn
from octlearn.methods.registry import METHODS
from octlearn.scans.synthetic import CLASSES, generate_scan


def write_scans(directory: Path, seed: int, has_unlabeled: bool = False) -> Path:
    rng = np.random.default_rng(seed)
    for index in range(120):
        label = CLASSES[index % len(CLASSES)]
        path = directory / ("unlabeled" if has_unlabeled and index >= 60 else label) / f"p{seed}{index:03}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(generate_scan(label, rng)).save(path)
    return directory


def main(scratch: Path) -> None:
    target, source, test = (write_scans(scratch / str(seed), seed, seed == 1) for seed in (1, 2, 3))
    options = {"source": source, "device": "cuda"}
    for method in (name for name, method in METHODS.items() if method.estimator == "network"):
        settings = {"backbone": "small-cnn", "backbone_rate": 1, "steps": 150}
        model, rerun = (octlearn.train(target, method=method, preset="default", set=settings, **options) for _ in "12")
        accuracy = model.evaluate(test).balanced_accuracy
        record_result("cuda", method=method, synthetic_accuracy=accuracy, repeats=model.card.files == rerun.card.files)
    for method in ("dsan-pl", "vat"):
        history = octlearn.train(target, method=method, set={"pretrained": False}, steps=30, **options).record.history
        seconds = statistics.median(step["seconds"] for step in history[10:])
        with torch.device("cuda"):
            plain_seconds = statistics.median(time_plain_loop(method, "")[1:])
        record_result("cuda", device=torch.cuda.get_device_name(), method=method, step=seconds, plain=plain_seconds)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory))
