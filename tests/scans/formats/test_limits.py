"""Files that claim to be huge are refused from their headers, under a cap on memory and time."""

import struct
import zipfile
import zlib

import numpy as np
import pytest
import tifffile
import vendor_files
from samples import make_scan, run_command, save_image

pytest.importorskip("resource")

CAPPED = """
import resource, sys, octlearn
audit = octlearn.audit
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
for item in next(f for f in audit(sys.argv[1]).findings if f.kind == "broken").items:
    print(item["file"], item["cause"])
"""


def test_oversized_files_are_refused_quickly(tmp_path):
    for name, side in (("large.png", 9_000), ("huge.png", 200_000)):
        content = bytearray(save_image(tmp_path / name).read_bytes())
        content[16:24] = struct.pack(">2I", side, side)
        content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
        (tmp_path / name).write_bytes(content)
    vendor_files.write_dicom(tmp_path / "frames.dcm", [make_scan()] * 2, NumberOfFrames=2**30)
    vendor_files.write_dicom(tmp_path / "pixels.dcm", [make_scan()] * 2, Rows=60_000, Columns=60_000)
    tifffile.imwrite(tmp_path / "pages.tif", np.zeros((5_001, 8, 8), np.uint8))
    tifffile.imwrite(tmp_path / "pixels.tif", shape=(60_000, 60_000), dtype=np.uint8, bigtiff=True)
    with zipfile.ZipFile(tmp_path / "bomb.npz", "w") as archive, archive.open("a.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f8", "fortran_order": True, "shape": (4000,) * 3})
    with (tmp_path / "sparse.vol").open("wb") as stream:
        stream.truncate(9 * 2**30)
    with (tmp_path / "sparse.jpg").open("wb") as stream:
        stream.truncate(200 * 2**30)
    oversized = len(list(tmp_path.iterdir()))
    save_image(tmp_path / "fine.png")

    result = run_command(tmp_path, python=("-c", CAPPED))
    assert result.returncode == 0, result.stderr
    assert ["limit" in line.split(" ", 1)[1] for line in result.stdout.splitlines()] == [True] * oversized
