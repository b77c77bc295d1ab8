"""`predict` beside a stock script, and `explain`: whole process, cold cache.

python benchmarks/predicting.py DATA MODEL
"""

import sys
import tempfile
from pathlib import Path

from measure import OCTLEARN, measure_command, record_result

STOCK = """
import pathlib, sys, timm, torch
from PIL import Image
network = timm.create_model("resnet50.tv_in1k", pretrained=True, num_classes=4).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
paths = sorted(pathlib.Path(sys.argv[1]).glob("*/*"))
with torch.inference_mode():
    for first in range(0, len(paths), 16):
        images = [transform(Image.open(path).convert("RGB")) for path in paths[first : first + 16]]
        print(network(torch.stack(images)).softmax(1).tolist())
"""


def main(data: Path, model: str, scratch: Path) -> None:
    scans = data / "kermany" / "test"
    commands = {
        "predict 1": [*OCTLEARN, "predict", model, min(scans.glob("*/*")), "--out", scratch / "out.csv"],
        "predict 1,000": [*OCTLEARN, "predict", model, scans, "--out", scratch / "out.csv"],
        "stock 1,000": [sys.executable, "-c", STOCK, scans],
        "explain 1,000": [*OCTLEARN, "explain", model, scans, "--out", scratch / "maps"],
    }
    for name, command in commands.items():
        run = measure_command(*command, cache=scratch / name)
        record_result("predicting", step=name, seconds=run.seconds, gigabytes=run.gigabytes)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), sys.argv[2], Path(folder))
