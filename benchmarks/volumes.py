"""Seconds to predict a volume of 128 slices in each vendor format: whole process, cold cache.

    PYTHONPATH=tests python benchmarks/volumes.py DATA

The files are the tests' fixtures, filled with Kermany scans at 496 x 512 pixels. They serve for timing only.
"""

import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import vendor_files
from measure import OCTLEARN, measure_command, record_result
from pydicom import uid

WRITERS = {
    "plain.dcm": vendor_files.write_dicom,
    "jpeg2000.dcm": lambda path, cube: vendor_files.write_dicom(path, cube, uid.JPEG2000Lossless),
    "a.vol": lambda path, cube: vendor_files.write_vol(path, vendor_files.linearize_pixels(cube)),
    "a.e2e": lambda path, cube: vendor_files.write_e2e(path, [("E9", "L", cube)]),
    "P1_Macular Cube 512x128_1-2-2020_9-30-0_OD_sn1_cube_z.img": lambda path, cube: np.pad(
        cube, ((0, 0), (0, 1024 - 496), (0, 0))
    )[:, ::-1, ::-1].tofile(path),
    "a.fda": vendor_files.write_topcon,
    "a.fds": vendor_files.write_topcon,
    "bioptigen.oct": vendor_files.write_bioptigen,
    "optovue.oct": lambda path, cube: vendor_files.write_optovue(path, [cube]),
}

if __name__ == "__main__":
    paths = sorted(Path(sys.argv[1]).glob("kermany/test/*/*"))[:128]
    cube = np.stack([cv2.resize(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE), (512, 496)) for path in paths])
    for name, write in WRITERS.items():
        with tempfile.TemporaryDirectory() as directory:
            scratch = Path(directory)
            write(scratch / name, cube)
            command = *OCTLEARN, "predict", "starter", scratch / name, "--out", scratch / "out.csv"
            run = measure_command(*command, cache=scratch / "cache")
            record_result("volumes", file=name, seconds=run.seconds, gigabytes=run.gigabytes)
