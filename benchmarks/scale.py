"""Time and memory of `train` with 80 labels and 80,000 unlabeled scans, which are altered copies for timing only.

python benchmarks/scale.py DATA
"""

import sys
import tempfile
from pathlib import Path

from measure import OCTLEARN, measure_command, record_result
from reading import write_altered_copies

COUNT = 80_000

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        data, scratch = Path(sys.argv[1]), Path(folder)
        write_altered_copies(data, scratch / "scans", COUNT)
        inputs = [data / "tasks" / "few80" / "1" / "train.csv", "--unlabeled", scratch / "scans"]
        run = measure_command(*OCTLEARN, "train", *inputs, "--out", scratch / "model", cache=scratch / "cache")
        record_result("scale", scans=COUNT, seconds=run.seconds, gigabytes=run.gigabytes)
