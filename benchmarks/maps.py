"""How often a map peaks on the lesion of a synthetic scan. It backs no claim of accuracy.

python benchmarks/maps.py [options of octlearn train]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from measure import OCTLEARN, measure_command, record_result
from PIL import Image

import octlearn
from octlearn.scans.synthetic import CLASSES, SCANNER_A, generate_scan, generate_scan_with_mask


def main(*options: str) -> None:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        for index, label in enumerate(CLASSES * 20):
            (directory / "scans" / label).mkdir(parents=True, exist_ok=True)
            Image.fromarray(generate_scan(label, rng)).save(directory / "scans" / label / f"{index}.png")
        measure_command(*OCTLEARN, "train", directory / "scans", "--out", directory / "model", *options)
        scans, masks = zip(
            *(generate_scan_with_mask(label, rng, SCANNER_A) for label in ("DME", "DRUSEN") * 50), strict=True
        )
        for kind in ("evidence", "grad-cam"):
            table = octlearn.explain(directory / "model", scans, directory / kind, raw=True, kind=kind)
            peaks = [np.load(Path(image).with_suffix(".npy")).argmax() for image in table.picture]
            is_correct = [mask.flat[peak] for mask, peak in zip(masks, peaks, strict=True)]
            record_result(
                "maps",
                run=" ".join(options),
                kind=kind,
                cysts=np.mean(is_correct[::2]),
                drusen=np.mean(is_correct[1::2]),
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
